// The avatar panel: both bodies, and close-ups of their faces and hands. Each <figure> has a viewport of one canvas.

import { THREE } from "nicegui-scene";
import { HEAT_COLORS, loadAvatarModel } from "avatar_model";
import { AvatarRenderer, MAX_HEAT_MM } from "avatar_renderer";
import { HAS_GPU, getThemeColor } from "display";

const STREAMS = ["control", "perturbed"];
// Left to right, as on a person who faces the camera.
const CLOSE_UPS = [
  { region: "right", part: "hands", label: "Right hand" },
  { region: "face", part: "face", label: "Face" },
  { region: "left", part: "hands", label: "Left hand" },
];

export default {
  template: `
<div class="avatars">
  <canvas ref="canvas" role="img" aria-label="The control and the perturbed avatar"></canvas>
  <div class="bodies" v-if="parts.includes('body')">
    <figure v-for="streamIndices in overlaid ? [[0, 1]] : [[0], [1]]" :key="streamIndices.join()" data-region="body"
      :data-stream="overlaid ? null : streamIndices[0]">
      <figcaption>
        <span v-for="index in streamIndices" :class="STREAMS[index]">{{ getStreamLabel(index) }}</span>
      </figcaption>
    </figure>
    <p class="color-scale muted">Part moved: 0
      <i :style="{ '--heat': HEAT_COLORS.join() }"></i> {{ MAX_HEAT_MM }} mm</p>
  </div>
  <div class="close-ups" v-if="closeUps.length" :style="{ '--columns': Math.max(closeUps.length, 2) }">
    <template v-for="(stream, index) in STREAMS">
      <figure v-for="{ region, label } in closeUps" :key="region" :data-region="region" :data-stream="index"
        :data-empty="captions[index]?.[region] == null ? 'yes' : null">
        <div class="viewport">
          <span :class="stream" :title="label + ' of the ' + stream + ' avatar'">{{ label }}</span>
        </div>
        <p>{{ getCaption(index, region) }}</p>
      </figure>
    </template>
  </div>
  <p class="avatar-status muted">{{ statusText }}</p>
  <p class="notice muted" v-if="avatar.notice">{{ avatar.notice }}</p>
</div>`,
  props: { avatar: Object, parts: Array, overlaid: Boolean },
  setup: () => ({ STREAMS, HEAT_COLORS, MAX_HEAT_MM }),
  data: () => ({ statusText: "Loading the avatars…", captions: [] }),
  computed: {
    closeUps() {
      return CLOSE_UPS.filter(({ part }) => this.parts.includes(part));
    },
    hasPerson() {
      return this.captions.some(Boolean);
    },
  },
  async mounted() {
    let errorHint = "They need WebGL 2.";
    try {
      const { canvas } = this.$refs;
      // Multisampling is nearly free on a GPU, and expensive in software.
      const glRenderer = new THREE.WebGLRenderer({ canvas, antialias: HAS_GPU, powerPreference: "low-power" });
      errorHint = "The browser could not load the avatar's file.";
      const glb = await new THREE.FileLoader().setResponseType("arraybuffer").loadAsync("/avatar.glb");
      const binding = JSON.parse(JSON.stringify(this.avatar.binding)); // a copy without Vue's proxies
      const models = await Promise.all(STREAMS.map((stream) => loadAvatarModel(glb, binding, getThemeColor(stream))));
      this.renderer = new AvatarRenderer(glRenderer, models, () => this.$el.querySelectorAll("figure"));
    } catch (error) {
      this.statusText = `The avatars cannot be rendered. ${errorHint} (${error.message})`;
      return;
    }
    const requestRender = () => this.renderer.requestRender();
    this.resizeObserver = new ResizeObserver(requestRender);
    this.resizeObserver.observe(this.$el);
    this.$watch(() => [this.overlaid, ...this.parts].join(), requestRender);
    this.statusText = "Waiting for a pose";
    if (this.pendingUpdate) this.applyUpdate(this.pendingUpdate);
  },
  unmounted() {
    this.resizeObserver?.disconnect();
    this.renderer?.dispose();
  },
  methods: {
    isReady() {
      return Boolean(this.renderer?.isReady);
    },
    // `update` is the `avatars` member of a feed message.
    applyUpdate(update) {
      if (!this.renderer) {
        this.pendingUpdate = update; // a short run can end before the models have loaded
        return;
      }
      this.captions = update.captions;
      this.statusText = this.hasPerson ? "" : "Nobody in view";
      this.renderer.applyUpdate(update);
    },
    getCaption(streamIndex, region) {
      const missingText = this.captions[0]?.[region] == null ? "not in view" : "lost";
      return this.captions[streamIndex]?.[region] ?? (this.hasPerson ? missingText : "");
    },
    getStreamLabel(streamIndex) {
      return STREAMS[streamIndex] + (this.hasPerson && !this.captions[streamIndex] ? ": person lost" : "");
    },
  },
};
