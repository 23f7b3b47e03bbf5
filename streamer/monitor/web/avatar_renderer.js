// Renders the two avatars into the page's viewports, only while a pose or the layout changes.

import { THREE } from "nicegui-scene";
import { AVATAR_HEIGHT_M } from "avatar_model";
import { HAS_GPU, getThemeColor } from "display";
import { InterpolationTimer } from "interpolation";

export const MAX_HEAT_MM = 100; // the joint displacement at the end of the colour scale
const MIN_RENDER_INTERVAL_MS = 30;
// Software rendering takes CPU time from the run. Above the reference triangle count, the interval grows in proportion.
const SOFTWARE_RENDER_INTERVAL_MS = 1000;
const REFERENCE_TRIANGLE_COUNT = 28_000;
const EXTENT_WINDOW_MS = 8000; // how long the view stays wide after an arm was extended
const VIEW_MARGIN_M = 0.08;
const MIN_HALF_WIDTH_M = 0.45;
const WAIST_HEIGHT_M = 0.45 * AVATAR_HEIGHT_M; // the view's bottom edge while no knee is visible
const BODY_CAMERA_ROTATION = new THREE.Quaternion().setFromEuler(new THREE.Euler(-0.07, 0, 0));
// `eye` and `up` are in the anchor joint's rest axes, and `heightRatio` is the view's height over the region's size.
// A hand is shown fingers up, from between the palm and the thumb, where flexion is most visible.
const CLOSE_UP_CAMERAS = {
  face: { eye: [0, 0, 1], up: [0, 1, 0], heightRatio: 1.28 },
  left: { eye: [0, -1, 0.55], up: [1, 0, 0], heightRatio: 1.4 },
  right: { eye: [0, -1, 0.55], up: [-1, 0, 0], heightRatio: 1.4 },
};
const JAW_MARGIN_FRACTION = 0.09; // a face is shifted up by this fraction of its size, so that an open jaw stays in view

export class AvatarRenderer {
  #animationFrameId = 0;
  #lastRenderMs = 0;
  #readyAtMs = 0;
  #lastUpdateJson = "";
  #showsFullBody = false;
  #recentExtents = [];
  #viewBounds = null; // (half-width, top, bottom) in metres
  #timer = new InterpolationTimer();

  // `models` is [control, perturbed]. `getViewports` returns elements with `data-region` and, unless the avatars are
  // overlaid, `data-stream`.
  constructor(glRenderer, models, getViewports) {
    this.glRenderer = glRenderer;
    this.models = models;
    this.getViewports = getViewports;
    this.camera = new THREE.OrthographicCamera(-1, 1, 1, -1, 0, 6);
    const keyLight = new THREE.DirectionalLight("#fff4e6", 2.1);
    keyLight.position.set(1.5, 2, 3);
    this.lights = new THREE.Group().add(keyLight, new THREE.HemisphereLight("#dfe9ff", "#5a5560", 1.7));
    this.scene = new THREE.Scene().add(this.lights);
    for (const { group, floorMarker } of models) this.scene.add(group, floorMarker);
    const relativeCost = Math.max(models[0].triangleCount / REFERENCE_TRIANGLE_COUNT, 1);
    this.throttleMs = HAS_GPU ? 0 : SOFTWARE_RENDER_INTERVAL_MS * relativeCost;
    glRenderer.domElement.addEventListener("webglcontextrestored", () => this.requestRender());
  }

  // Whether the last update has been rendered, and `throttleMs` has elapsed since.
  get isReady() {
    return performance.now() >= this.#readyAtMs;
  }

  // Sets new target poses, unless `update` equals the previous one.
  applyUpdate(update) {
    const updateJson = JSON.stringify(update);
    if (updateJson === this.#lastUpdateJson) return;
    this.#lastUpdateJson = updateJson;
    this.#showsFullBody = update.is_full_body;
    this.#readyAtMs = Infinity;
    this.#timer.start(performance.now());
    if (update.poses.some(Boolean)) this.models.forEach((model, index) => model.setTargetPose(update.poses[index]));
    else for (const model of this.models) model.clearPose();
    this.requestRender();
  }

  // Schedules a render. Further renders follow until the poses and the view have converged.
  requestRender() {
    this.#animationFrameId ||= requestAnimationFrame(() => {
      this.#animationFrameId = 0;
      const timeMs = performance.now();
      if (timeMs - this.#lastRenderMs < MIN_RENDER_INTERVAL_MS) return this.requestRender();
      this.#lastRenderMs = timeMs;
      const progress = HAS_GPU ? this.#timer.getProgress(timeMs) : 1;
      this.#updatePoses(progress);
      const hasViewConverged = this.#updateViewBounds(timeMs);
      this.#renderViewports();
      this.#readyAtMs = Math.min(this.#readyAtMs, performance.now() + this.throttleMs);
      if (progress < 1 || !hasViewConverged) this.requestRender();
    });
  }

  #updatePoses(progress) {
    const [control, perturbed] = this.models;
    const areBothTracked = control.isTracked && perturbed.isTracked;
    for (const model of this.models) model.interpolatePose(progress);
    perturbed.heat.forEach((_, joint) => {
      const distanceM = areBothTracked ? perturbed.jointCenters[joint].distanceTo(control.jointCenters[joint]) : 0;
      perturbed.heat[joint] = Math.min((1000 * distanceM) / MAX_HEAT_MM, 1);
    });
    for (const model of this.models) model.group.position.y = -((areBothTracked ? control : model).soleY ?? 0);
    this.scene.updateMatrixWorld();
  }

  // Widens the body view immediately to contain every joint, and narrows it gradually. Returns whether it converged.
  #updateViewBounds(timeMs) {
    const extent = { timeMs, halfWidth: MIN_HALF_WIDTH_M, top: AVATAR_HEIGHT_M };
    for (const model of this.models.filter(({ currentPose }) => currentPose))
      model.jointCenters.forEach(({ x, y }, joint) => {
        const { radius } = model.joints[joint];
        extent.halfWidth = Math.max(extent.halfWidth, Math.abs(x) + radius);
        extent.top = Math.max(extent.top, y + model.group.position.y + radius);
      });
    const extents = [...this.#recentExtents.filter((earlier) => timeMs - earlier.timeMs < EXTENT_WINDOW_MS), extent];
    this.#recentExtents = extents;
    const halfWidth = Math.max(...extents.map(({ halfWidth }) => halfWidth)) + VIEW_MARGIN_M;
    const top = Math.max(...extents.map(({ top }) => top)) + VIEW_MARGIN_M;
    const target = new THREE.Vector3(halfWidth, top, this.#showsFullBody ? -2 * VIEW_MARGIN_M : WAIST_HEIGHT_M);
    const bounds = (this.#viewBounds ?? target.clone()).lerp(target, HAS_GPU ? 0.2 : 1);
    this.#viewBounds = bounds.set(Math.max(bounds.x, halfWidth), Math.max(bounds.y, top), bounds.z);
    return bounds.distanceTo(target) < 0.002;
  }

  #renderViewports() {
    const { glRenderer } = this;
    const canvasRect = glRenderer.domElement.getBoundingClientRect();
    const size = new THREE.Vector2(canvasRect.width, canvasRect.height).round();
    if (!size.equals(glRenderer.getSize(new THREE.Vector2())))
      glRenderer.setDrawingBufferSize(size.x, size.y, HAS_GPU ? Math.min(devicePixelRatio, 2) : 1);
    glRenderer.setScissorTest(false);
    glRenderer.setClearColor(getThemeColor("panel"));
    glRenderer.clear();
    glRenderer.setScissorTest(true);
    glRenderer.setClearColor(getThemeColor("page"));
    for (const viewport of this.getViewports()) {
      const area = viewport.querySelector(".viewport") ?? viewport; // a close-up's caption lies outside it
      const { left, bottom, width, height } = area.getBoundingClientRect();
      const rectangle = [left - canvasRect.left, canvasRect.bottom - bottom, width, height];
      glRenderer.setViewport(...rectangle);
      glRenderer.setScissor(...rectangle);
      this.#renderViewport(viewport.dataset, width / height);
    }
  }

  #renderViewport({ region, stream, empty }, aspectRatio) {
    const isOverlay = stream === undefined;
    this.models.forEach((model, index) => {
      const isControl = index === 0;
      const isVisible = isOverlay ? model.isTracked : index === Number(stream) && Boolean(model.currentPose) && !empty;
      model.group.visible = isVisible;
      model.floorMarker.visible = isVisible && region === "body" && (!isOverlay || isControl);
      const trackedMaterial = isOverlay && isControl ? model.overlayMaterial : null;
      model.selectRegion(region, model.isTracked ? trackedMaterial : model.silhouetteMaterial);
    });
    if (region === "body") this.#setBodyCamera(aspectRatio);
    else if (this.models[stream].group.visible) this.#setCloseUpCamera(this.models[stream], region, aspectRatio);
    this.glRenderer.render(this.scene, this.camera);
  }

  #setBodyCamera(aspectRatio) {
    const [halfWidth, top, bottom] = this.#viewBounds;
    const height = Math.max(top - bottom, (2 * halfWidth) / aspectRatio);
    const middle = (top + bottom) / 2;
    const centerY = this.#showsFullBody ? middle : Math.max(middle, bottom + 0.4 * height);
    this.#setCamera(new THREE.Vector3(0, centerY, 0), BODY_CAMERA_ROTATION, height, aspectRatio);
  }

  #setCloseUpCamera(model, region, aspectRatio) {
    const { anchorIndex, localCenter, size } = model.closeUpBounds[region];
    const { eye, up, heightRatio } = CLOSE_UP_CAMERAS[region];
    const axes = new THREE.Matrix4().lookAt(new THREE.Vector3(...eye), new THREE.Vector3(), new THREE.Vector3(...up));
    const rotation = new THREE.Quaternion().setFromRotationMatrix(axes).premultiply(model.orientations[anchorIndex]);
    const target = model.joints[anchorIndex].node.localToWorld(localCenter.clone());
    if (region === "face") target.add(new THREE.Vector3(0, -JAW_MARGIN_FRACTION * size, 0).applyQuaternion(rotation));
    this.#setCamera(target, rotation, size * heightRatio * Math.max(1, 0.75 / aspectRatio), aspectRatio);
  }

  // Points the camera and the lights at `target`. `height` is the height of the view in metres.
  #setCamera(target, rotation, height, aspectRatio) {
    const { camera } = this;
    const top = height / 2;
    const right = top * aspectRatio;
    Object.assign(camera, { top, bottom: -top, right, left: -right }).updateProjectionMatrix();
    camera.position.set(0, 0, camera.far / 2).applyQuaternion(rotation).add(target);
    camera.quaternion.copy(rotation);
    this.lights.quaternion.copy(rotation);
  }

  dispose() {
    cancelAnimationFrame(this.#animationFrameId);
    this.glRenderer.dispose();
  }
}
