// The verdicts of the current and the previous stretch. All verdict text comes from the server.

import { formatNumber, formatTime } from "format";

export default {
  template: `
<div class="panel stretches">
  <section id="current-stretch" class="verdict" :class="current?.verdict.level ?? 'unclear'">
    <p class="muted" v-if="current">Now · {{ current.change ?? 'as started' }} ·
      from {{ formatTime(current.start_s) }}</p>
    <h2>{{ current?.verdict.headline ?? 'No verdict yet' }}</h2>
    <div class="parts" v-if="current && Object.keys(current.verdict.parts).length">
      <template v-for="({ level, label, detail }, part) in current.verdict.parts">
        <span class="level" :class="level" :data-part="part">{{ label }}</span><span>{{ detail }}</span>
      </template>
    </div>
    <p v-else>{{ current?.verdict.detail }}</p>
  </section>
  <section id="previous-stretch" class="verdict" v-if="previous" :class="previous.verdict.level">
    <p class="muted">Before · {{ previous.change ?? 'as started' }} · to {{ formatTime(previous.end_s) }}</p>
    <h2>{{ previous.verdict.headline }}</h2>
    <div class="parts">
      <template v-for="({ level, label, detail }, part) in previous.verdict.parts">
        <span class="level" :class="level" :data-part="part">{{ label }}</span>
        <span :title="detail"><span class="capitalized">{{ part }}</span>
          {{ formatNumber(previous.parts[part].drift.mean) }} {{ previous.unit }},
          floor {{ formatNumber(previous.parts[part].floor.mean) }}</span>
      </template>
    </div>
  </section>
  <footer v-if="pendingChanges.length || current">
    <p id="pending" v-if="pendingChanges.length">Pending, until a frame carries it: {{ pendingChanges.join(', ') }}</p>
    <p id="defense-effect" v-if="current?.verdict.defense">{{ current.verdict.defense }}</p>
    <p class="earlier-defense-effect" v-for="{ text, start_s, end_s } in earlierDefenseResults">
      <span class="muted">Earlier, {{ formatTime(start_s) }} to {{ formatTime(end_s) }}:</span> {{ text }}</p>
    <button v-if="suggestedDefense && !pendingChanges.length" @click="$emit('compare', suggestedDefense)">
      Compare these settings with defense: {{ suggestedDefense }}</button>
    <p id="notes" class="muted">{{ current?.verdict.notes.join(' ') }}</p>
  </footer>
</div>`,
  props: {
    current: Object,
    previous: Object,
    pendingChanges: Array,
    earlierDefenseResults: Array,
    suggestedDefense: String,
  },
  emits: ["compare"],
  setup: () => ({ formatNumber, formatTime }),
};
