// The chart of the last minute: a subplot of drift and floor for each part, and one of the error against ground truth.

import { echarts } from "nicegui-echart";
import { getThemeColor } from "display";
import { formatNumber, formatPercent, formatTime } from "format";

const MAX_WINDOW_S = 60;
const MIN_WINDOW_S = 10;
const RECENT_WINDOW_S = 2; // of the large numbers beside the chart
const MAX_SAMPLE_COUNT = 3600;
const MARK_RESOLUTION = 200; // marked intervals merge if they are closer than the time range divided by this
const MARGINS_PX = { left: 40, right: 12, bottom: 20, gap: 9 };
const LEGEND_COLORS = { perturbed: "perturbed", floor: "floor", lost: "bad", nobody: "line" };
// Indices into a sample's pair of values. The baseline is the floor, or the control stream's error.
const PERTURBED = 0;
const BASELINE = 1;

// Returns the mean of the non-null values, or null if there are none.
function computeMean(values) {
  const validValues = values.filter((value) => value != null);
  return validValues.length ? validValues.reduce((sum, value) => sum + value, 0) / validValues.length : null;
}

// Splits `samples` at each change of stretch and at each outage. A line connects only the samples of one segment.
function splitIntoSegments(samples) {
  const intervalsS = samples.slice(1).map((sample, i) => sample.time_s - samples[i].time_s);
  const medianIntervalS = intervalsS.toSorted((a, b) => a - b)[intervalsS.length >> 1] ?? 0;
  const maxIntervalS = Math.max(1.5, 5 * medianIntervalS);
  const segments = [];
  samples.forEach((sample, i) => {
    const isContiguous = i > 0 && sample.stretch === samples[i - 1].stretch && intervalsS[i - 1] <= maxIntervalS;
    if (isContiguous) segments.at(-1).push(sample);
    else segments.push([sample]);
  });
  return segments;
}

// Returns [time, value] pairs. A missing value is null, which draws a gap and never a zero. A sample that lacks only
// its baseline is omitted instead, because the floor may be scored on a subset of the frames.
function buildSeriesData(segments, metric, valueIndex) {
  const lacksOnlyBaseline = ({ values }) =>
    valueIndex === BASELINE && values[metric] && values[metric][BASELINE] == null;
  return segments.flatMap((segment, i) => [
    ...(i ? [[segment[0].time_s, null]] : []),
    ...segment
      .filter((sample) => !lacksOnlyBaseline(sample))
      .map((sample) => [sample.time_s, sample.values[metric]?.[valueIndex] ?? null]),
  ]);
}

// Returns ECharts mark areas for the time intervals whose samples satisfy `predicate`.
function buildMarkAreas(segments, { min, max }, predicate, colorName, opacity, [topPx, bottomPx] = []) {
  const resolutionS = (max - min) / MARK_RESOLUTION;
  const intervals = [];
  for (const segment of segments)
    segment.forEach((sample, i) => {
      if (!predicate(sample)) return;
      const endS = Math.max(segment[i + 1]?.time_s ?? 0, sample.time_s + resolutionS / 2);
      if (sample.time_s <= intervals.at(-1)?.endS + resolutionS) intervals.at(-1).endS = endS;
      else intervals.push({ startS: sample.time_s, endS });
    });
  const itemStyle = { color: getThemeColor(colorName), opacity };
  return intervals.map(({ startS, endS }) => [{ xAxis: startS, y: topPx, itemStyle }, { xAxis: endS, y: bottomPx }]);
}

function buildChartOptions(samples, metrics, timeRange, changes, heightPx) {
  const segments = splitIntoSegments(samples);
  const subplotHeightPx = (heightPx - MARGINS_PX.bottom) / metrics.length;
  const axis = { type: "value", axisLine: { show: false }, axisTick: { show: false } };
  const axisLabel = { color: getThemeColor("muted"), fontSize: 11, hideOverlap: true };
  const timeLabel = { ...axisLabel, formatter: formatTime, showMinLabel: false, showMaxLabel: false };
  const buildLineSeries = (metric, subplotIndex, valueIndex, colorName, width) => ({
    id: valueIndex === BASELINE ? `${metric}-floor` : metric,
    type: "line",
    xAxisIndex: subplotIndex,
    yAxisIndex: subplotIndex,
    silent: true,
    symbol: "none",
    data: buildSeriesData(segments, metric, valueIndex),
    lineStyle: { color: getThemeColor(colorName), width },
  });
  const buildMarks = (metric, subplotIndex) => ({
    markArea: {
      data: [
        ...buildMarkAreas(segments, timeRange, (sample) => sample.lost_parts.includes(metric), "bad", 0.3),
        ...buildMarkAreas(segments, timeRange, (sample) => sample.has_no_person, "line", 0.8),
        ...(subplotIndex ? [] : buildMarkAreas(segments, timeRange, (sample) => sample.alarm, "alarm", 0.9, [1, 5])),
      ],
    },
    markLine: {
      symbol: "none",
      label: { show: false },
      lineStyle: { color: getThemeColor("muted"), type: "dashed" },
      data: changes.map(({ start_s }) => ({ xAxis: start_s })),
    },
  });
  return {
    animation: false,
    grid: metrics.map((_, i) => ({
      left: MARGINS_PX.left,
      right: MARGINS_PX.right,
      top: i * subplotHeightPx + MARGINS_PX.gap,
      height: subplotHeightPx - 1.7 * MARGINS_PX.gap,
      outerBoundsMode: "none",
    })),
    xAxis: metrics.map((_, i) => ({
      ...axis,
      ...timeRange,
      gridIndex: i,
      minInterval: 1,
      splitLine: { show: false },
      axisLabel: { ...timeLabel, show: i === metrics.length - 1 },
    })),
    yAxis: metrics.map((_, i) => ({
      ...axis,
      axisLabel,
      gridIndex: i,
      min: 0,
      splitNumber: Math.max(2, Math.round(subplotHeightPx / 60)),
      splitLine: { lineStyle: { color: getThemeColor("line") } },
    })),
    series: metrics.flatMap((metric, i) => [
      buildLineSeries(metric, i, BASELINE, metric === "error" ? "control" : "floor", 1.2),
      { ...buildLineSeries(metric, i, PERTURBED, "perturbed", 1.8), ...buildMarks(metric, i) },
    ]),
  };
}

export default {
  template: `
<div class="panel drift">
  <div class="heading">
    <h2>Drift from the control stream</h2>
    <span v-for="(colorName, label) in LEGEND_COLORS" class="key" :style="{ '--tone': 'var(--' + colorName + ')' }">
      {{ label }}</span>
    <span v-if="recentMeans.alarm != null || stretch?.alarm_share" id="alarm" class="key"
      :class="{ 'alarm-active': recentMeans.alarm >= 0.5 }" style="--tone: var(--alarm)"
      :title="'On ' + formatPercent(stretch?.alarm_share) + ' of frames with these settings'">
      alarm: {{ recentMeans.alarm >= 0.5 ? 'sounding' : 'inconclusive' }}</span>
  </div>
  <div class="subplots">
    <div class="changes" :style="{ margin: '0 ' + MARGINS_PX.right + 'px 0 ' + MARGINS_PX.left + 'px' }">
      <span v-for="{ change, name, value, style } in changeLabels" :style="style" :title="change">
        <i><small>{{ name }}</small><b>{{ value }}</b></i></span>
    </div>
    <div class="tiles" :style="{ marginBottom: MARGINS_PX.bottom + 'px' }">
      <div v-for="metric in metrics" :id="metric + '-tile'">
        <span class="muted">{{ metric === 'error' ? 'Error against truth' : metric }}</span>
        <strong>{{ formatNumber(recentMeans[metric]) }}<small>{{ stretch?.unit }}</small></strong>
        <span class="muted" v-if="metric === 'error'"><span class="control">control</span>
          {{ formatNumber(stretch?.error_mm.control) }} · growth {{ formatPercent(stretch?.error_growth) }}</span>
        <span class="muted" v-else>mean {{ formatNumber(stretch?.parts[metric]?.drift.mean) }}
          · floor {{ formatNumber(stretch?.parts[metric]?.floor.mean) }}</span>
      </div>
    </div>
    <div ref="chart" id="drift-chart"></div>
  </div>
</div>`,
  props: { parts: Array, stretch: Object, changes: Array },
  setup: () => ({ MARGINS_PX, LEGEND_COLORS, formatNumber, formatPercent }),
  data: () => ({ recentMeans: {}, timeRange: { min: 0, max: MIN_WINDOW_S }, hasGroundTruth: false }),
  computed: {
    metrics() {
      return this.hasGroundTruth ? [...this.parts, "error"] : this.parts;
    },
    // Each label spans its own stretch, and is clipped at the start of the next. The name is truncated first.
    changeLabels() {
      const { min, max } = this.timeRange;
      const toPercent = (timeS = max) => (100 * (Math.min(Math.max(timeS, min), max) - min)) / (max - min);
      return this.changes.flatMap(({ change, start_s }, i) => {
        const left = toPercent(start_s);
        const width = toPercent(this.changes[i + 1]?.start_s) - left;
        const [, name, value] = /^(\w+: )?(.*)$/s.exec(change);
        return width > 0 ? [{ change, name, value, style: { left: `${left}%`, width: `${width}%` } }] : [];
      });
    },
  },
  mounted() {
    this.samples = [];
    this.chart = echarts.init(this.$refs.chart);
    new ResizeObserver(() => {
      this.chart.resize();
      this.drawChart();
    }).observe(this.$refs.chart);
  },
  methods: {
    clearSamples() {
      this.samples = [];
    },
    addSamples(samples) {
      this.samples.push(...samples);
    },
    drawChart() {
      const endS = this.samples.at(-1)?.time_s ?? 0;
      this.samples = this.samples.filter(({ time_s }) => time_s >= endS - MAX_WINDOW_S).slice(-MAX_SAMPLE_COUNT);
      this.hasGroundTruth ||= this.samples.some(({ values }) => values.error);
      const recentSamples = this.samples.filter(
        ({ stretch, time_s }) => stretch === this.stretch?.index && time_s >= endS - RECENT_WINDOW_S,
      );
      this.recentMeans = { alarm: computeMean(recentSamples.map(({ alarm }) => alarm)) };
      for (const metric of this.metrics)
        this.recentMeans[metric] = computeMean(recentSamples.map(({ values }) => values[metric]?.[PERTURBED]));
      const max = Math.max(endS, MIN_WINDOW_S);
      const timeRange = { min: Math.max(max - MAX_WINDOW_S, 0), max };
      this.timeRange = timeRange;
      const options = buildChartOptions(this.samples, this.metrics, timeRange, this.changes, this.chart.getHeight());
      this.chart.setOption(options, { notMerge: this.drawnMetrics !== this.metrics.join() });
      this.drawnMetrics = this.metrics.join();
    },
  },
};
