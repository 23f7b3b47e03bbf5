// One avatar: a glTF scene, posed through the server's binding of joints to nodes and expressions to morph targets.

import { GLTFLoader, THREE } from "nicegui-scene";

export const HEAT_COLORS = ["#ffd166", "#ff3355"]; // at heat 0.5 and 1
export const AVATAR_HEIGHT_M = 1.75; // all avatars are scaled to it, so that they share one heat scale and framing
// The joints whose triangles each close-up renders.
const REGION_JOINT_PATTERNS = {
  face: /^(head|jaw|neck)$/,
  left: /^left_(wrist|elbow|(index|middle|ring|pinky|thumb)\d)$/,
  right: /^right_(wrist|elbow|(index|middle|ring|pinky|thumb)\d)$/,
};
const ANCHOR_JOINTS = { face: "head", left: "left_wrist", right: "right_wrist" }; // each camera rotates with its own
const UNFRAMED_JOINT_PATTERN = /neck|elbow/; // rendered in a close-up, but excluded from its bounding box
// These two limits exclude long hair from the bounds.
const MAX_CHIN_DEPTH_FRACTION = 0.3; // below the head joint, as a fraction of the head's height above it
const MAX_PART_RADIUS_M = 0.25; // of a head or a hand
const INFLUENCE_SLOTS = [0, 1, 2, 3]; // glTF skins a vertex to four bones

// Returns a Lambert copy of `original` that tints each vertex by the weighted heat, 0 to 1, of its joints.
function createHeatMaterial(original, uniforms) {
  const { map, color, side, transparent, opacity, alphaTest, depthWrite } = original;
  const vertexColors = original.vertexColors && !original.isMeshBasicMaterial; // toon shaders ignore them
  const parameters = { map, color, side, transparent, opacity, alphaTest, depthWrite, vertexColors };
  const material = new THREE.MeshLambertMaterial({ ...parameters, flatShading: Boolean(original.flatShading) });
  const jointCount = uniforms.heat.value.length;
  material.customProgramCacheKey = () => "heat";
  material.onBeforeCompile = (shader) => {
    Object.assign(shader.uniforms, uniforms);
    shader.vertexShader = `uniform float heat[${jointCount}];
      attribute vec4 jointIndices, jointWeights; varying float vHeat;
      ${shader.vertexShader}`.replace(
      "#include <begin_vertex>",
      `$&
      ivec4 j = ivec4(jointIndices); vHeat = dot(jointWeights, vec4(heat[j.x], heat[j.y], heat[j.z], heat[j.w]));`,
    );
    shader.fragmentShader = `uniform vec3 midColor, maxColor; uniform float tintStrength; varying float vHeat;
      ${shader.fragmentShader}`.replace(
      "#include <alphamap_fragment>",
      `$&
      vec3 tint = mix(midColor, maxColor, smoothstep(0.5, 1.0, vHeat)) * min(0.55 + diffuseColor.g, 1.0);
      diffuseColor.rgb = mix(diffuseColor.rgb, tint, tintStrength * pow(min(2.0 * vHeat, 1.0), 2.0));`,
    );
  };
  return material;
}

const getWorldRotation = (node) => node.getWorldQuaternion(new THREE.Quaternion());
const getWorldPosition = (node) => new THREE.Vector3().setFromMatrixPosition(node.matrixWorld);
const getJointRegion = (name) =>
  Object.keys(REGION_JOINT_PATTERNS).find((region) => REGION_JOINT_PATTERNS[region].test(name)) ?? "body";

// Resolves to the AvatarModel of the ArrayBuffer `glb`. `color` is that of its floor marker and its overlay.
export async function loadAvatarModel(glb, binding, color) {
  const { scene, parser } = await new GLTFLoader().parseAsync(glb, "");
  const nodes = await Promise.all(Object.values(binding.nodes).map((index) => parser.getDependency("node", index)));
  return new AvatarModel(scene, nodes, (mesh) => parser.associations.get(mesh)?.meshes, binding, color);
}

class AvatarModel {
  constructor(scene, nodes, getMeshIndex, binding, color) {
    this.group = new THREE.Group().add(scene);
    this.meshes = scene.getObjectsByProperty("isMesh", true);
    this.#normalizeTransform(scene, binding.faces_away);
    this.joints = Object.keys(binding.nodes).map((name, index) => ({
      name,
      node: nodes[index],
      restRotation: getWorldRotation(nodes[index]),
      inverseParentRotation: getWorldRotation(nodes[index].parent).invert(),
      region: getJointRegion(name),
      bounds: new THREE.Box3(), // at rest, of the vertices on which this joint has the largest weight
    }));
    for (const joint of this.joints) joint.parentIndex = this.#findJointIndex(joint.node.parent);

    this.heat = new Float32Array(this.joints.length);
    const [midColor, maxColor] = HEAT_COLORS.map((hex) => ({ value: new THREE.Color(hex) }));
    this.uniforms = { heat: { value: this.heat }, midColor, maxColor, tintStrength: { value: 0 } };
    for (const mesh of this.meshes) this.#prepareMesh(mesh);
    this.triangleCount = this.meshes.reduce((sum, { geometry }) => sum + geometry.index.count / 3, 0);
    for (const joint of this.joints) {
      const { name, node, bounds } = joint;
      joint.localCenter = new THREE.Vector3();
      if (!bounds.isEmpty()) node.worldToLocal(bounds.getCenter(joint.localCenter));
      joint.heightAboveSole = /ankle|foot/.test(name) ? getWorldPosition(node).y : null;
      const radius = /head|wrist/.test(name) ? bounds.getSize(new THREE.Vector3()).length() / 2 : 0;
      joint.radius = Math.min(radius, MAX_PART_RADIUS_M);
    }
    this.closeUpBounds = Object.fromEntries(
      Object.keys(REGION_JOINT_PATTERNS).map((region) => [region, this.#computeCloseUpBounds(region)]),
    );
    this.expressions = binding.expressions.map(({ binds, binary }) => ({
      binary,
      binds: binds.flatMap(([meshIndex, target, weight]) =>
        this.meshes.filter((mesh) => getMeshIndex(mesh) === meshIndex).map((mesh) => [mesh, target, weight]),
      ),
    }));

    this.overlayMaterial = new THREE.MeshLambertMaterial({ color, transparent: true, opacity: 0.5 });
    // The offset hides the overlay wherever it coincides with the other avatar.
    Object.assign(this.overlayMaterial, { polygonOffset: true, polygonOffsetFactor: 1, polygonOffsetUnits: 50 });
    this.silhouetteMaterial = new THREE.MeshBasicMaterial({ color: "#1c2531" });
    this.floorMarker = new THREE.Mesh(
      new THREE.CircleGeometry(0.4, 48).rotateX(-Math.PI / 2),
      new THREE.MeshBasicMaterial({ color, transparent: true, opacity: 0.25 }),
    );
    this.clearPose();
  }

  // Makes `scene` face the camera, AVATAR_HEIGHT_M tall, with its soles at y = 0 and its centre at x = 0.
  #normalizeTransform(scene, facesAway) {
    scene.rotation.y = facesAway ? Math.PI : 0;
    this.group.updateMatrixWorld();
    const bounds = new THREE.Box3().setFromObject(scene, true);
    scene.scale.setScalar(AVATAR_HEIGHT_M / (bounds.max.y - bounds.min.y));
    scene.position.set(-(bounds.min.x + bounds.max.x) / 2, -bounds.min.y, 0).multiplyScalar(scene.scale.x);
    this.group.updateMatrixWorld();
  }

  // Returns the index of the joint bound to `node` or to its nearest bound ancestor, or -1.
  #findJointIndex(node) {
    const index = this.joints.findIndex((joint) => joint.node === node);
    return index < 0 && node.parent ? this.#findJointIndex(node.parent) : index;
  }

  // Adds per-vertex joint attributes to `mesh`, and sorts its triangles by region, so that each is one draw range.
  #prepareMesh(mesh) {
    const { attributes, morphAttributes, morphTargetsRelative, index } = mesh.geometry;
    const { position, skinIndex, skinWeight } = attributes;
    const bones = mesh.isSkinnedMesh ? mesh.skeleton.bones : [mesh];
    const jointIndexByBone = bones.map((bone) => Math.max(this.#findJointIndex(bone), 0));
    const jointIndices = new Float32Array(4 * position.count);
    const jointWeights = new Float32Array(4 * position.count);
    const point = new THREE.Vector3();
    const getInfluence = (vertex, slot) =>
      mesh.isSkinnedMesh
        ? { bone: skinIndex.getComponent(vertex, slot), weight: skinWeight.getComponent(vertex, slot) }
        : { bone: 0, weight: slot === 0 ? 1 : 0 };
    // Fills the vertex's attributes, expands the bounds of its dominant joint, and returns that joint.
    const assignVertex = (vertex) => {
      const influences = INFLUENCE_SLOTS.map((slot) => getInfluence(vertex, slot));
      influences.forEach(({ bone, weight }, slot) => {
        jointIndices[4 * vertex + slot] = jointIndexByBone[bone] ?? 0;
        jointWeights[4 * vertex + slot] = weight;
      });
      const { bone } = influences.reduce((a, b) => (b.weight > a.weight ? b : a));
      const joint = this.joints[jointIndexByBone[bone] ?? 0];
      joint.bounds.expandByPoint(mesh.getVertexPosition(vertex, point).applyMatrix4(mesh.matrixWorld));
      return joint;
    };
    const regionByVertex = [];
    const indicesByRegion = { body: [], face: [], left: [], right: [] };
    for (let offset = 0; offset + 2 < (index ?? position).count; offset += 3) {
      const triangle = [offset, offset + 1, offset + 2].map((corner) => index?.getX(corner) ?? corner);
      for (const vertex of triangle) regionByVertex[vertex] ??= assignVertex(vertex).region;
      indicesByRegion[regionByVertex[triangle[0]]].push(...triangle);
    }

    // A new geometry, because several meshes may share the original.
    const geometry = Object.assign(new THREE.BufferGeometry(), { morphAttributes, morphTargetsRelative });
    geometry.attributes = { ...attributes };
    geometry.setAttribute("jointIndices", new THREE.BufferAttribute(jointIndices, 4));
    geometry.setAttribute("jointWeights", new THREE.BufferAttribute(jointWeights, 4));
    geometry.setIndex(Object.values(indicesByRegion).flat());
    const drawRanges = {};
    let indexCount = 0;
    for (const [region, { length }] of Object.entries(indicesByRegion)) {
      drawRanges[region] = [indexCount, length];
      indexCount += length;
    }
    drawRanges.body = [0, indexCount];
    mesh.geometry = geometry;
    mesh.frustumCulled = false;
    mesh.userData = { drawRanges, heatMaterial: createHeatMaterial(mesh.material, this.uniforms) };
  }

  // Returns the anchor joint's index, the region's centre in that joint's axes, and the region's size in metres.
  #computeCloseUpBounds(region) {
    const anchorIndex = this.joints.findIndex(({ name }) => name === ANCHOR_JOINTS[region]);
    const { node } = this.joints[anchorIndex];
    const bounds = new THREE.Box3().expandByPoint(getWorldPosition(node));
    for (const joint of this.joints)
      if (joint.region === region && !UNFRAMED_JOINT_PATTERN.test(joint.name)) bounds.union(joint.bounds);
    const { y } = getWorldPosition(node);
    if (region === "face") bounds.min.y = Math.max(bounds.min.y, y - MAX_CHIN_DEPTH_FRACTION * (bounds.max.y - y));
    const size = bounds.getSize(new THREE.Vector3());
    const localCenter = node.worldToLocal(bounds.getCenter(new THREE.Vector3()));
    return { anchorIndex, localCenter, size: Math.max(region === "face" ? size.y : size.x, 0.1) };
  }

  // A null `pose` means that the person is lost, and keeps the current pose. The next pose is then not interpolated.
  setTargetPose(pose) {
    this.startPose = pose && !this.isTracked ? pose : this.currentPose;
    this.targetPose = pose ?? this.currentPose;
    this.isTracked = Boolean(pose);
  }

  clearPose() {
    this.startPose = null;
    this.currentPose = null;
    this.targetPose = null;
    this.isTracked = false;
  }

  // Poses the model at `progress`, 0 to 1, from the start pose to the target. The pelvis stays at its rest position.
  interpolatePose(progress) {
    const { startPose: start, targetPose: target } = this;
    if (!target) return;
    const orientations = [];
    for (let i = 0; i < target.orientations.length; i += 4)
      THREE.Quaternion.slerpFlat(orientations, i, start.orientations, i, target.orientations, i, progress);
    const expression = target.expression.map((weight, i) =>
      THREE.MathUtils.lerp(start.expression[i], weight, progress),
    );
    this.currentPose = { orientations, expression };
    this.#applyOrientations(orientations);
    this.#applyExpression(expression);

    this.group.position.y = 0;
    this.group.updateMatrixWorld();
    this.jointCenters = this.joints.map(({ node, localCenter }) => node.localToWorld(localCenter.clone()));
    const footJoints = this.joints.filter(({ heightAboveSole }) => heightAboveSole !== null);
    this.soleY = Math.min(...footJoints.map(({ node, heightAboveSole }) => getWorldPosition(node).y - heightAboveSole));
  }

  // `orientations` has one XYZW quaternion for each joint, in body axes and relative to the rest pose.
  #applyOrientations(orientations) {
    this.orientations = this.joints.map((_, index) =>
      new THREE.Quaternion().fromArray(orientations, 4 * index).normalize(),
    );
    this.joints.forEach(({ node, restRotation, inverseParentRotation, parentIndex }, index) => {
      node.quaternion.copy(inverseParentRotation);
      if (parentIndex >= 0) node.quaternion.multiply(this.orientations[parentIndex].clone().invert());
      node.quaternion.multiply(this.orientations[index]).multiply(restRotation);
    });
  }

  #applyExpression(weights) {
    for (const [mesh, target] of this.expressions.flatMap(({ binds }) => binds)) mesh.morphTargetInfluences[target] = 0;
    this.expressions.forEach(({ binds, binary }, index) => {
      const value = binary ? Number(weights[index] > 0.5) : weights[index];
      for (const [mesh, target, weight] of binds) mesh.morphTargetInfluences[target] += value * weight;
    });
  }

  // Selects what the next render draws. The region "body" is the whole model. A null `material` is the heat material.
  selectRegion(region, material) {
    this.uniforms.tintStrength.value = region === "body" ? 0.9 : 0; // the tint would obscure a close-up
    for (const mesh of this.meshes) {
      mesh.geometry.setDrawRange(...mesh.userData.drawRanges[region]);
      mesh.material = material ?? mesh.userData.heatMaterial;
    }
  }
}
