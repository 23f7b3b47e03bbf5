// The monitor's root component. It requests the next feed message only after it has rendered the previous one.

import Avatars from "avatars";
import { sendCamera } from "camera";
import DriftChart from "charts";
import { HAS_GPU } from "display";
import { formatNumber } from "format";
import { drawFrame, drawSkeletons, getNormalizedClickPosition } from "skeletons";
import Stretches from "stretches";

const REQUEST_DELAY_MS = HAS_GPU ? 0 : 150;
const CHART_INTERVAL_MS = HAS_GPU ? 300 : 1000;
const RECONNECT_DELAY_MS = 2000;
const NEWLINE_BYTE = 10;
// `streams` lists the skeletons that are drawn over the frame, in order.
const PREVIEW_PANELS = {
  control: { label: "Control, as received", colorName: "control", streams: ["control"] },
  perturbed: { label: "Perturbed, as received", colorName: "perturbed", streams: ["control", "perturbed"] },
  difference: { label: "Difference, amplified", colorName: "muted", streams: [] },
};
const LATENCY_HINTS = {
  avatar: "From capture to the perturbed stream's pose: the delay that a viewer sees",
  total: "From capture until all three streams are scored",
};

export default {
  template: `
<div class="monitor">
  <header>
    <b class="brand">pose<span>drift</span></b>
    <span class="source" :title="sourceName"><span v-for="text in sourceNameParts">{{ text }}</span></span>
    <span class="status" :class="status.level" role="status">{{ status.text }}</span>
    <button v-if="hasCameraFailed && !status.has_ended" @click="startCamera">Send my camera</button>
    <span class="run-info" v-for="(value, name) in run.info"><span class="muted">{{ name }}</span> {{ value }}</span>
  </header>

  <section class="previews" :class="{ selectable: canSelectPerson }">
    <figure class="panel" v-for="(panel, name) in PREVIEW_PANELS">
      <figcaption class="key" :style="getKeyStyle(panel.colorName)">{{ panel.label }}</figcaption>
      <canvas :ref="name" :id="name" role="img" :aria-label="panel.label" @click="selectPerson"
        :title="canSelectPerson ? 'Click a person to follow them' : null"></canvas>
    </figure>
  </section>

  <main>
    <div id="result" class="panel verdict" v-if="status.has_ended && run.result" :class="run.result.verdict.level">
      <h2>The whole run: {{ run.result.verdict.headline }}</h2>
      <p v-if="run.result.gate">{{ run.result.gate }}</p>
      <p class="muted" v-for="note in resultNotes">{{ note }}</p>
      <p v-if="run.result.hint">{{ run.result.hint }}</p>
      <p><span class="muted">Run directory</span> <code>{{ run.result.run_directory }}</code></p>
    </div>
    <fieldset class="panel controls" v-else-if="controls.length" :disabled="!isRunning">
      <div v-for="{ name, unit, hint, value, choices, is_pending } in controls" :key="name" :title="hint"
        :class="{ pending: is_pending || name in submittedValues }">
        <label :for="'set-' + name">{{ name }}{{ unit && ', ' + unit }}</label>
        <select v-if="choices.length" :id="'set-' + name" :value="submittedValues[name] ?? value"
          @change="submitChange(name, $event.target.value)">
          <option v-for="choice in choices">{{ choice }}</option>
        </select>
        <input v-else :id="'set-' + name" :value="draftValues[name] ?? submittedValues[name] ?? value" maxlength="20"
          autocomplete="off" @input="draftValues[name] = $event.target.value"
          @change="submitChange(name, $event.target.value)" />
      </div>
    </fieldset>
    <div ref="errorBanner" class="error-banner panel" role="alert" v-if="errorMessage">
      {{ errorMessage }} <button @click="errorMessage = ''">Close</button>
    </div>
    <div id="preparation" class="panel verdict waiting" v-if="status.is_preparing">
      <h2>{{ status.text }}</h2>
      <p class="muted">The streams and the avatars appear with the first frame.</p>
    </div>
    <Stretches :current="run.current" :previous="run.previous" :pending-changes="pendingChanges"
      :earlier-defense-results="run.earlier_defense_results" :suggested-defense="suggestedDefense"
      @compare="submitChange('defense', $event)" />
    <DriftChart ref="chart" :parts="parts" :stretch="run.current" :changes="run.changes ?? []" />
  </main>

  <aside class="panel">
    <template v-if="run.current?.unit === 'px'">
      <div class="heading">
        <h2>Skeletons</h2>
        <span v-for="stream in ['control', 'perturbed']" class="key" :style="getKeyStyle(stream)">{{ stream }}</span>
      </div>
      <canvas ref="skeletons" id="skeletons" role="img" aria-label="The control and the perturbed skeleton"></canvas>
      <p class="notice muted">This estimator outputs no depth, so it cannot pose an avatar.</p>
    </template>
    <template v-else>
      <div class="heading">
        <h2>Avatars</h2>
        <label class="muted" v-if="parts.includes('body')"><input type="checkbox" v-model="overlaid" /> Overlay</label>
      </div>
      <Avatars ref="avatars" :avatar="avatar" :parts="parts" :overlaid="overlaid" />
    </template>
  </aside>

  <dl class="panel statistics">
    <template v-for="(value, label) in run.statistics">
      <div v-if="value"><dt>{{ label }}</dt><dd>{{ value }}</dd></div>
    </template>
    <div class="latency" v-if="run.current?.latency_ms.total.p50 != null">
      <dt>Latency in ms, median (p95):</dt>
      <template v-for="({ p50, p95 }, stage) in run.current.latency_ms">
        <dd v-if="p50 != null" :data-stage="stage" :title="LATENCY_HINTS[stage]">
          <span class="muted">{{ stage }}</span> {{ formatNumber(p50) }} ({{ formatNumber(p95) }})</dd>
      </template>
    </div>
  </dl>
</div>`,
  components: { Avatars, DriftChart, Stretches },
  props: { sourceName: String, usesCamera: Boolean, avatar: Object },
  emits: ["setting"],
  setup: () => ({ LATENCY_HINTS, PREVIEW_PANELS, formatNumber }),
  data: () => ({
    status: { level: "waiting", text: "Connecting" },
    isRunning: false,
    run: {},
    controls: [],
    draftValues: {}, // typed, but not yet submitted
    submittedValues: {}, // submitted, but not yet in the `controls` of a feed message
    errorMessage: "",
    hasCameraFailed: false,
    overlaid: false,
  }),
  watch: {
    "status.refusal"(refusal, previousRefusal) {
      if (refusal || this.errorMessage === previousRefusal) this.errorMessage = refusal ?? "";
    },
    async errorMessage() {
      await this.$nextTick();
      this.$refs.errorBanner?.scrollIntoView({ block: "nearest" });
    },
  },
  computed: {
    // [directory, file name]. The directory is truncated first.
    sourceNameParts() {
      return /^(.*[\\/](?=.))?(.*)$/s.exec(this.sourceName).slice(1);
    },
    suggestedDefense() {
      const choices = this.controls.find(({ name }) => name === "defense")?.choices;
      return this.isRunning && choices?.includes(this.run.suggested_defense) ? this.run.suggested_defense : null;
    },
    parts() {
      return this.run.current ? Object.keys(this.run.current.parts) : ["body", "hands", "face"];
    },
    pendingChanges() {
      return this.controls
        .filter(({ name, is_pending }) => this.isRunning && (is_pending || name in this.submittedValues))
        .map(({ name, value }) => `${name}: ${this.submittedValues[name] ?? value}`);
    },
    canSelectPerson() {
      return this.isRunning && this.controls.some(({ name }) => name === "person");
    },
    // The run's notes, except those that the current stretch already shows.
    resultNotes() {
      return this.run.result.verdict.notes.filter((note) => !this.run.current?.verdict.notes.includes(note));
    },
  },
  mounted() {
    this.lastChartDrawMs = -Infinity;
    this.acceptedChanges = []; // the [name, text] pairs that the server has accepted since the last request
    this.connectFeed();
  },
  methods: {
    getKeyStyle: (colorName) => ({ "--tone": `var(--${colorName})` }),

    connectFeed() {
      const socket = new WebSocket(`${location.origin.replace("http", "ws")}/feed`);
      let changesBeforeRequest = []; // the response is certain to include these
      const requestMessage = () => {
        changesBeforeRequest = this.acceptedChanges.splice(0);
        if (socket.readyState === WebSocket.OPEN) socket.send(this.$refs.avatars?.isReady() ? "poses" : "next");
      };
      // A hidden tab gets no animation frames, so it sends no requests and costs the run nothing.
      const scheduleRequest = () => setTimeout(() => requestAnimationFrame(requestMessage), REQUEST_DELAY_MS);
      socket.binaryType = "arraybuffer";
      socket.onopen = () => {
        this.$refs.chart.clearSamples();
        requestMessage();
      };
      socket.onmessage = ({ data }) => {
        for (const [name, text] of changesBeforeRequest.splice(0))
          if (this.submittedValues[name] === text) delete this.submittedValues[name];
        this.renderMessage(new Uint8Array(data)).finally(scheduleRequest);
      };
      socket.onclose = () => {
        this.stopCamera?.();
        this.stopCamera = undefined;
        this.hasRequestedCamera = false;
        this.isRunning = false;
        if (this.status.has_ended) return;
        this.status = { level: "lost", text: "The run has ended or is unreachable. Reconnecting" };
        setTimeout(this.connectFeed, RECONNECT_DELAY_MS);
      };
    },

    // `bytes` is one line of JSON, followed by the JPEGs whose lengths it lists.
    async renderMessage(bytes) {
      const jsonLength = bytes.indexOf(NEWLINE_BYTE) + 1;
      const json = new TextDecoder().decode(bytes.subarray(0, jsonLength));
      const { samples, status, controls, run, preview, avatars } = JSON.parse(json);
      Object.assign(this.status, status);
      this.isRunning = !status.has_ended;
      if (JSON.stringify(controls) !== JSON.stringify(this.controls)) this.controls = controls;
      const isNewStretch = run && run.current?.index !== this.run.current?.index;
      if (run) this.run = Object.freeze(run);
      if (this.usesCamera && !this.hasRequestedCamera && !status.is_receiving && !status.has_ended) this.startCamera();
      await this.$nextTick();
      this.$refs.chart.addSamples(samples);
      if (status.has_ended || isNewStretch || performance.now() - this.lastChartDrawMs > CHART_INTERVAL_MS) {
        this.lastChartDrawMs = performance.now();
        this.$refs.chart.drawChart();
      }
      if (avatars) this.$refs.avatars?.applyUpdate(avatars);
      if (preview) await this.drawPreviews(preview, bytes.subarray(jsonLength));
    },

    async drawPreviews(preview, jpegBytes) {
      if (this.$refs.skeletons) drawSkeletons(this.$refs.skeletons, preview);
      let offset = 0;
      await Promise.all(
        Object.entries(preview.jpeg_lengths).map(([name, length]) => {
          const jpeg = jpegBytes.subarray(offset, offset + length);
          offset += length;
          return drawFrame(this.$refs[name][0], jpeg, preview, PREVIEW_PANELS[name].streams);
        }),
      );
    },

    submitChange(name, text) {
      delete this.draftValues[name];
      this.submittedValues[name] = text;
      this.$emit("setting", name, text);
    },
    // Called by the server. `errorMessage` is empty if it accepted the change.
    handleChangeResult(name, text, errorMessage) {
      this.errorMessage = errorMessage;
      if (errorMessage) delete this.submittedValues[name];
      else this.acceptedChanges.push([name, text]);
    },
    selectPerson(event) {
      const position = this.canSelectPerson && getNormalizedClickPosition(event);
      if (position) this.submitChange("person", position.map((fraction) => fraction.toFixed(2)).join());
    },

    async startCamera() {
      const showError = (message) => {
        this.errorMessage = `${message} To try again, press "Send my camera" at the top.`;
        this.hasCameraFailed = true;
      };
      this.errorMessage = "";
      this.hasCameraFailed = false;
      this.hasRequestedCamera = true;
      this.stopCamera = await sendCamera(showError).catch((error) => showError(error.message));
    },
  },
};
