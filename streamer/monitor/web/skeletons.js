// Draws 2D skeletons: over a received frame, or alone for an estimator without depth. Points are in frame pixels.

import { getThemeColor } from "display";

const BODY_CHAINS = [
  ["left_shoulder", "right_shoulder", "right_hip", "left_hip", "left_shoulder"],
  ...["left", "right"].flatMap((side) =>
    [["shoulder", "elbow", "wrist"], ["hip", "knee", "ankle", "foot_index"]].map((chain) =>
      chain.map((joint) => `${side}_${joint}`),
    ),
  ),
];
const HEAD_KEYPOINTS = ["nose", "left_eye", "right_eye", "left_ear", "right_ear"];
const FINGER_CHAINS = [1, 5, 9, 13, 17].map((base) => [0, base, base + 1, base + 2, base + 3]);
const PADDING_FACTOR = 1.15; // the canvas size over the skeletons' bounding box, when they are drawn alone

const isValidPoint = (point) => point?.[0] != null;
const listKeypoints = ({ body, hands, face }) =>
  [...Object.values(body), ...hands.flat(), ...face].filter(isValidPoint);
const drawPoint = (context, [x, y], size) => context.fillRect(x - size / 2, y - size / 2, size, size);

// An invalid point interrupts its polyline.
function drawPolylines(context, polylines, lineWidth) {
  context.beginPath();
  for (const polyline of polylines)
    polyline.forEach((point, index) => {
      if (!isValidPoint(point)) return;
      if (isValidPoint(polyline[index - 1])) context.lineTo(...point);
      else context.moveTo(...point);
    });
  context.lineWidth = lineWidth;
  context.stroke();
}

// `pixelSize` is the size of one screen pixel in frame pixels.
function drawPose(context, pose, colorName, pixelSize) {
  const color = getThemeColor(colorName);
  Object.assign(context, { strokeStyle: color, fillStyle: color, lineJoin: "round", lineCap: "round" });
  const limbs = BODY_CHAINS.map((chain) => chain.map((name) => pose.body[name]));
  const fingers = pose.hands.flatMap((hand) => FINGER_CHAINS.map((chain) => chain.map((index) => hand[index])));
  drawPolylines(context, limbs, 2 * pixelSize);
  drawPolylines(context, fingers, pixelSize);
  for (const name of HEAD_KEYPOINTS)
    if (isValidPoint(pose.body[name]) && !pose.face.length) drawPoint(context, pose.body[name], 2.5 * pixelSize);
  for (const point of pose.face) if (isValidPoint(point)) drawPoint(context, point, 0.9 * pixelSize);
  if (listKeypoints(pose).length) return;
  const [left, top, right, bottom] = pose.box; // for an estimator that outputs no pixel coordinates
  context.strokeRect(left, top, right - left, bottom - top);
}

// Draws `jpeg` scaled to fit `canvas`, then the poses of `streams` in order. `preview` is from a feed message.
export async function drawFrame(canvas, jpeg, preview, streams) {
  const image = await createImageBitmap(new Blob([jpeg], { type: "image/jpeg" }));
  const [frameHeight, frameWidth] = preview.size;
  const cssScale = Math.min(canvas.clientWidth / frameWidth, canvas.clientHeight / frameHeight);
  const scale = cssScale * devicePixelRatio;
  const [width, height] = [frameWidth, frameHeight].map((length) => Math.max(1, Math.round(length * scale)));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d", { alpha: false });
  context.setTransform(scale, 0, 0, scale, 0, 0);
  context.drawImage(image, 0, 0, frameWidth, frameHeight);
  image.close();
  for (const stream of streams) if (preview[stream]) drawPose(context, preview[stream], stream, 1 / cssScale);
}

// Returns a click's [x, y] as fractions of the frame's width and height, or null if it is in the letterbox.
export function getNormalizedClickPosition({ target, offsetX, offsetY }) {
  const scale = Math.min(target.clientWidth / target.width, target.clientHeight / target.height);
  const x = (offsetX - target.clientWidth / 2) / (scale * target.width) + 0.5;
  const y = (offsetY - target.clientHeight / 2) / (scale * target.height) + 0.5;
  return Math.min(x, y) >= 0 && Math.max(x, y) <= 1 ? [x, y] : null;
}

// Draws both skeletons scaled to fit `canvas`, with a line from each control joint to the perturbed one.
export function drawSkeletons(canvas, { control, perturbed }) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((length) => length * devicePixelRatio);
  const context = Object.assign(canvas, { width, height }).getContext("2d");
  if (!control) return;
  const points = [control.box.slice(0, 2), control.box.slice(2), ...(perturbed ? listKeypoints(perturbed) : [])];
  const [[left, right], [top, bottom]] = [0, 1].map((axis) => {
    const coordinates = points.map((point) => point[axis]);
    return [Math.min(...coordinates), Math.max(...coordinates)];
  });
  const scale = Math.min(width / (right - left), height / (bottom - top)) / PADDING_FACTOR;
  context.setTransform(scale, 0, 0, scale, (width - scale * (left + right)) / 2, (height - scale * (top + bottom)) / 2);
  const pixelSize = (2 * devicePixelRatio) / scale;
  drawPose(context, control, "control", pixelSize);
  if (!perturbed) return;
  context.strokeStyle = getThemeColor("muted");
  const displacements = Object.entries(control.body).map(([name, point]) => [point, perturbed.body[name]]);
  drawPolylines(context, displacements, pixelSize / 2);
  drawPose(context, perturbed, "perturbed", pixelSize);
}
