"""Aggregates frame records into metrics, in bounded memory."""

import math
from collections import Counter, defaultdict

from streamer.metrics.fidelity import FidelityAccumulator
from streamer.metrics.frame_record import (
    ADDITIVE_LATENCY_STAGES,
    SCORED,
    FrameRecord,
    MeasureScore,
    PartScore,
    Readings,
    Stretch,
)
from streamer.metrics.histogram import Histogram
from streamer.metrics.measures import LIMITED_MEASURES, MEASURES
from streamer.metrics.stretch_metrics import (
    DriftStatistics,
    FloorStatistics,
    FrameCounts,
    FrameRates,
    GroundTruthErrors,
    LatencyBreakdown,
    LatencyPercentiles,
    MeanAndMinimum,
    MeasureMetrics,
    Minimum,
    PartMetrics,
    QueryCounts,
    ReadingMetrics,
    ScoreMetrics,
    StageLatency,
    StreamMetrics,
    StretchMetrics,
    TravelStatistics,
    get_field_values,
)
from streamer.metrics.windows import WorstWindow
from streamer.pose import PARTS, Part

PERCENTILE_STAGES = ("perturb", "relay", "estimate", "total", "avatar")
BREAKDOWN_STAGES = (*ADDITIVE_LATENCY_STAGES, "total", "avatar", "estimate", "model", "tracker")
MOTION_THRESHOLD = 0.002  # the person has moved if more than this fraction of the image differs from the first
MAX_BLENDSHAPE_COUNT = 256


class StretchAccumulator:
    """Aggregates the records of `stretch`. `change` describes how its settings differ from the previous stretch's."""

    def __init__(self, stretch: Stretch, change: str | None = None) -> None:
        self.stretch = stretch
        self._change = change
        self._stream = StreamAccumulator()
        self._scores = ScoreAccumulator()

    def add(self, record: FrameRecord) -> None:
        self._stream.add(record)
        self._scores.add(record)

    def compute_metrics(self) -> StretchMetrics:
        stretch = self.stretch
        return StretchMetrics(
            **get_field_values(self._stream.compute_metrics()),
            **get_field_values(self._scores.compute_metrics(stretch)),
            index=stretch.index,
            settings=dict(stretch.settings),
            aimed=stretch.aimed,
            access=stretch.access,
            guided=stretch.guided,
            surrogates=stretch.surrogates,
            surrogates_share_family=stretch.surrogates_share_family,
            live=stretch.live,
            attack=stretch.settings.get("attack"),
            change=self._change,
        )


class StreamAccumulator:
    """Aggregates counts, rates and times. Its records may span several stretches."""

    def __init__(self) -> None:
        self._status_counts: Counter[str] = Counter()
        self._changed_frame_count = 0
        self._query_count = 0
        self._clean_query_count = 0
        self._max_query_count = 0
        self._step_count = 0
        self._failed_step_count = 0
        self._vae_seed_count = 0
        self._estimate_cpu_ms = Histogram()
        self._window_psnr_db = Histogram()
        self._latency = _LatencyAccumulator()
        self._first: FrameRecord | None = None
        self._last: FrameRecord | None = None

    def add(self, record: FrameRecord) -> None:
        self._first = self._first or record
        self._last = record
        self._status_counts[record.status] += 1
        self._changed_frame_count += record.psnr_db is not None
        self._query_count += record.queries
        self._clean_query_count += record.clean_queries
        self._max_query_count = max(self._max_query_count, record.queries)
        self._step_count += record.steps
        self._failed_step_count += record.failed_steps
        self._vae_seed_count += record.vae_seeds
        self._estimate_cpu_ms.add(record.estimate_cpu_ms)
        self._window_psnr_db.add(record.window_psnr_db)
        self._latency.add(record)

    def compute_metrics(self) -> StreamMetrics:
        status = {name: self._status_counts[name] for name in SCORED}
        read_count = self._status_counts.total()
        dropped_count = self._status_counts["dropped"]
        frames = FrameCounts(read_count, read_count - dropped_count, sum(status.values()), dropped_count)
        return StreamMetrics(
            frames=frames,
            start_s=self._first.time_s if self._first else None,
            end_s=self._last.time_s if self._last else None,
            status=status,
            status_under_attack=status,
            fps=self._compute_rates(frames),
            window_psnr_db=Minimum(self._window_psnr_db.min),
            queries=QueryCounts(self._max_query_count, self._query_count, self._clean_query_count),
            changed_frames=self._changed_frame_count,
            steps=self._step_count,
            failed_steps=self._failed_step_count,
            vae_seeds=self._vae_seed_count,
            estimate_cpu_ms=self._estimate_cpu_ms.mean,
            latency_ms=self._latency.compute_percentiles(),
            latency=self._latency.compute_breakdown(),
        )

    def _compute_rates(self, frames: FrameCounts) -> FrameRates:
        if not (self._first and self._last):
            return FrameRates(None, None, None)

        def compute_rate(count: int, duration_s: float) -> float | None:
            # N frames span N - 1 intervals.
            return count * (frames.read - 1) / frames.read / duration_s if duration_s > 0 else None

        wall_duration_s = self._last.wall_s - self._first.wall_s
        return FrameRates(
            source=compute_rate(frames.read, self._last.time_s - self._first.time_s),
            relay=compute_rate(frames.received, wall_duration_s),
            scored=compute_rate(frames.scored, wall_duration_s),
        )


class _LatencyAccumulator:
    def __init__(self) -> None:
        self._warm_up_count = 0
        self._all_frames = {stage: Histogram() for stage in PERCENTILE_STAGES}
        self._scored_frames = {stage: Histogram() for stage in BREAKDOWN_STAGES}

    def add(self, record: FrameRecord) -> None:
        if record.warm_up:
            self._warm_up_count += 1
            return
        for stage, histogram in self._all_frames.items():
            histogram.add(record.latency_ms.get(stage))
        if "estimate_all" in record.latency_ms:  # every additive stage covers the same frames, so the means add up
            for stage, histogram in self._scored_frames.items():
                histogram.add(record.latency_ms.get(stage, 0.0 if stage in ADDITIVE_LATENCY_STAGES else None))

    def compute_percentiles(self) -> dict[str, LatencyPercentiles]:
        return {
            stage: LatencyPercentiles(*histogram.compute_percentiles(50, 95, 99))
            for stage, histogram in self._all_frames.items()
        }

    def compute_breakdown(self) -> LatencyBreakdown:
        stages = {}
        for stage, histogram in self._scored_frames.items():
            if histogram.count:
                p50, p95 = histogram.compute_percentiles(50, 95)
                stages[stage] = StageLatency(histogram.mean, p50, p95, histogram.count)
        return LatencyBreakdown(self._warm_up_count, stages)


class ScoreAccumulator:
    """Aggregates drifts, losses and visibility over records with equal settings."""

    def __init__(self) -> None:
        self._parts = {part: _PartAccumulator() for part in PARTS}
        self._measure = _ReadingAccumulator()
        self._blendshapes: defaultdict[str, _ReadingAccumulator] = defaultdict(_ReadingAccumulator)
        self._measures = {name: _ReadingAccumulator() for name in LIMITED_MEASURES}
        self._defense_cost = FidelityAccumulator()
        self._follower_fidelity = FidelityAccumulator()
        self._floor_flipped = Histogram()
        self._psnr_db = _PsnrAccumulator()
        self._link_psnr_db = _PsnrAccumulator()
        self._max_change = Histogram()
        self._ssim = Histogram()
        self._flicker = Histogram()
        self._flipped = Histogram()
        self._unflipped_drift = Histogram()
        self._alarm = Histogram()
        self._control_error_mm = Histogram()
        self._perturbed_error_mm = Histogram()

    def add(self, record: FrameRecord) -> None:
        self._psnr_db.add(record.psnr_db)
        self._link_psnr_db.add(record.link_psnr_db)
        self._max_change.add(record.max_change)
        self._ssim.add(record.ssim)
        self._flicker.add(record.flicker)
        self._flipped.add(record.flipped)
        self._floor_flipped.add(record.floor_flipped)
        self._defense_cost.add(record.defense_cost)
        self._follower_fidelity.add(record.follower_fidelity)
        self._unflipped_drift.add(record.unflipped_drift)
        for part, step_count in record.part_steps.items():
            self._parts[part].step_count += step_count
        for part, score in record.parts.items():
            self._parts[part].add(score, record)
        if record.status not in SCORED:
            return
        self._alarm.add(record.alarm)
        if record.error_control_mm is not None and record.error_perturbed_mm is not None:  # growth needs equal frames
            self._control_error_mm.add(record.error_control_mm)
            self._perturbed_error_mm.add(record.error_perturbed_mm)
        if record.measure:
            self._measure.add_readings(record.time_s, record.measure)
        for name, accumulator in self._measures.items():
            if name in record.measures:
                accumulator.add_score(record.time_s, record.measures[name])
        for name, readings in record.blendshapes.items():
            if name in self._blendshapes or len(self._blendshapes) < MAX_BLENDSHAPE_COUNT:
                self._blendshapes[name].add_readings(record.time_s, readings)

    def compute_metrics(self, stretch: Stretch) -> ScoreMetrics:
        """Return the metrics so far. `stretch` supplies the unit, the estimator's parts and the measure's name."""
        all_parts: dict[Part, PartMetrics] = {part: self._parts[part].compute_metrics() for part in PARTS}
        errors = GroundTruthErrors(self._control_error_mm.mean, self._perturbed_error_mm.mean)
        measures = {name: accumulator.compute_metrics() for name, accumulator in self._measures.items()}
        measure = None
        if stretch.measure in MEASURES:
            measure = MeasureMetrics(name=stretch.measure, **get_field_values(self._measure.compute_metrics()))
        return ScoreMetrics(
            unit=stretch.unit,
            parts={part: metrics for part, metrics in all_parts.items() if part in stretch.parts or metrics.frames},
            all_parts=all_parts,
            flipped_share=self._flipped.mean,
            unflipped_drift=self._unflipped_drift.mean,
            floor_flipped_share=self._floor_flipped.mean,
            measure=measure,
            measures={name: metrics for name, metrics in measures.items() if metrics.frames},
            defense_cost=self._defense_cost.compute_metrics(),
            follower_fidelity=self._follower_fidelity.compute_metrics(),
            blendshapes={name: accumulator.compute_metrics() for name, accumulator in self._blendshapes.items()},
            error_mm=errors,
            error_growth=(
                errors.perturbed / errors.control - 1 if errors.control and errors.perturbed is not None else None
            ),
            alarm_share=self._alarm.mean,
            psnr_db=self._psnr_db.compute_metrics(),
            ssim=MeanAndMinimum(self._ssim.mean, self._ssim.min),
            max_change=self._max_change.max,
            flicker=self._flicker.mean,
            link_psnr_db=self._link_psnr_db.compute_metrics().mean,
        )


class _PsnrAccumulator:
    """Its mean is the PSNR of the mean squared error, not the mean of the decibels."""

    def __init__(self) -> None:
        self._decibels = Histogram()
        self._squared_errors = Histogram()

    def add(self, psnr_db: float | None) -> None:
        if psnr_db is not None:
            self._decibels.add(psnr_db)
            self._squared_errors.add(10 ** (-psnr_db / 10))

    def compute_metrics(self) -> MeanAndMinimum:
        squared_error = self._squared_errors.mean
        return MeanAndMinimum(-10 * math.log10(squared_error) if squared_error else None, self._decibels.min)


class _PartAccumulator:
    def __init__(self) -> None:
        self.step_count = 0
        self._frame_count = 0
        self._found_count = 0
        self._lost_count = 0
        self._floor_found_count = 0
        self._floor_lost_count = 0
        self._drift = Histogram()
        self._floor = Histogram()
        self._travel = Histogram()
        self._drift_share = Histogram()
        self._floor_share = Histogram()
        self._relative_drift = Histogram()
        self._relative_floor = Histogram()
        self._size_px = Histogram()
        self._px_per_mm = Histogram()
        self._drift_window = WorstWindow()
        self._floor_window = WorstWindow()
        self._lost_window = WorstWindow()

    def add(self, score: PartScore, record: FrameRecord) -> None:
        self._drift.add(score.drift)
        self._floor.add(score.floor)
        self._relative_drift.add(score.relative_drift)
        self._relative_floor.add(score.relative_floor)
        self._size_px.add(score.size_px)
        self._px_per_mm.add(score.px_per_mm)
        self._drift_window.add(record.time_s, score.drift)
        self._floor_window.add(record.time_s, score.floor)
        self._lost_window.add(record.time_s, score.lost, score.found)
        if record.person_px and record.stretch.unit == "px":
            for histogram, pixels in ((self._drift_share, score.drift), (self._floor_share, score.floor)):
                histogram.add(None if pixels is None else pixels / record.person_px)
        if (record.motion or 0) > MOTION_THRESHOLD:
            self._travel.add(score.travel)
        self._frame_count += score.found > 0
        self._found_count += score.found
        self._lost_count += score.lost
        if score.floor_lost is not None:
            self._floor_found_count += score.found
            self._floor_lost_count += score.floor_lost

    def compute_metrics(self) -> PartMetrics:
        (drift_p95,) = self._drift.compute_percentiles(95)
        (floor_p95,) = self._floor.compute_percentiles(95)
        return PartMetrics(
            drift=DriftStatistics(self._drift.mean, drift_p95, self._drift.max, self._drift.count),
            floor=FloorStatistics(self._floor.mean, floor_p95, self._floor.count),
            drift_share=self._drift_share.mean,
            floor_share=self._floor_share.mean,
            relative_drift=self._relative_drift.mean,
            relative_floor=self._relative_floor.mean,
            size_px=self._size_px.mean,
            px_per_mm=self._px_per_mm.mean,
            worst_window=self._drift_window.get_worst_window(),
            floor_worst_window=self._floor_window.get_worst_window(),
            lost_worst_window=self._lost_window.get_worst_window(),
            floor_found=self._floor_found_count,
            floor_lost=self._floor_lost_count,
            frames=self._frame_count,
            found=self._found_count,
            lost=self._lost_count,
            steps=self.step_count,
            lost_share=_divide(self._lost_count, self._found_count),
            floor_lost_share=_divide(self._floor_lost_count, self._floor_found_count),
            travel=TravelStatistics(self._travel.mean, self._travel.count),
        )


class _ReadingAccumulator:
    """Aggregates one quantity in the three streams, over the frames in which the perturbed stream has it."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._control_sum = 0.0
        self._change_sum = 0.0
        self._drift_sum = 0.0
        self._floor_frame_count = 0
        self._floor_change_sum = 0.0
        self._floor_drift_sum = 0.0
        self._drift_window = WorstWindow()
        self._floor_window = WorstWindow()

    def add_readings(self, time_s: float, readings: Readings) -> None:
        control, floor, perturbed = readings
        if perturbed is not None:
            floor_drift = None if floor is None else abs(floor - control)
            self.add_score(time_s, MeasureScore(readings, abs(perturbed - control), floor_drift))

    def add_score(self, time_s: float, score: MeasureScore) -> None:
        control, floor, perturbed = score.readings
        if perturbed is None:
            return
        self._frame_count += 1
        self._control_sum += control
        self._change_sum += perturbed - control
        self._drift_sum += score.drift
        self._drift_window.add(time_s, score.drift)
        if floor is not None and score.floor_drift is not None:
            self._floor_frame_count += 1
            self._floor_change_sum += floor - control
            self._floor_drift_sum += score.floor_drift
            self._floor_window.add(time_s, score.floor_drift)

    def compute_metrics(self) -> ReadingMetrics:
        control = _divide(self._control_sum, self._frame_count)

        def add_to_control(change: float | None) -> float | None:
            return None if control is None or change is None else change + control

        return ReadingMetrics(
            control=control,
            # The control's mean plus the mean change stays comparable if the floor stream has fewer frames.
            floor=add_to_control(_divide(self._floor_change_sum, self._floor_frame_count)),
            perturbed=add_to_control(_divide(self._change_sum, self._frame_count)),
            drift=_divide(self._drift_sum, self._frame_count),
            floor_drift=_divide(self._floor_drift_sum, self._floor_frame_count),
            worst_window=self._drift_window.get_worst_window(),
            floor_worst_window=self._floor_window.get_worst_window(),
            frames=self._frame_count,
        )


def _divide(total: float, count: int) -> float | None:
    return total / count if count else None
