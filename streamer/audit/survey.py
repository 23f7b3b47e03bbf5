"""The first pass over a clip, with no attack: what is in view, the limits, the candidates, and the clean poses."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from streamer.arrays import Rgb
from streamer.audit.protocol import EOT_SAMPLE_COUNT, MAX_SURVEY_FRAME_COUNT, MAX_SURVEY_FRAME_RATIO, PRESETS
from streamer.audit.replay import Track, TrackName
from streamer.audit.system import MEDIAPIPE, System, load_cached_estimator
from streamer.config.plugins import wrap_plugin_errors
from streamer.defenses.base import Defense
from streamer.errors import UserError
from streamer.estimators.base import Estimator, Tracker
from streamer.estimators.crops import compute_full_frame_crop
from streamer.goals.drift import Drift
from streamer.goals.registry import POSE_GOALS
from streamer.metrics.accumulators import ScoreAccumulator
from streamer.metrics.checks import check_floor
from streamer.metrics.limits import (
    DEFAULT_LIMIT_MM,
    MIN_FRAME_COUNT,
    Limits,
    list_limited_parts,
    scale_limits_to_pixels,
)
from streamer.metrics.measures import FACE_LAYOUTS
from streamer.metrics.stretch_metrics import ScoreMetrics
from streamer.pipeline.lockstep import LockstepScheduler
from streamer.pipeline.provenance import compute_input_checksums
from streamer.pose import Part, Pose


class Candidate(NamedTuple):
    """A goal that the search tries."""

    goal: str  # a value of `--goal`
    min_query_count: int = 0  # in all, before it may be eliminated


@dataclass(frozen=True)
class Survey:
    """The result of `survey_clip`."""

    clip: str
    metrics: ScoreMetrics  # of the floor stream
    limits: Limits  # in the estimator's unit
    frame_indices: Mapping[Part, list[int]]  # in which each part that has a limit is in view
    candidates: Mapping[Part, list[Candidate]]  # of those parts that are in view for long enough
    tracks: Mapping[TrackName, Track]
    is_whole_clip: bool
    gradient_sample_count: int  # in each step of an attack
    has_gradients: bool
    reference_has_gradients: bool
    checksums: Mapping[str, str]  # of the clip, the plugins and the weights
    notice: str | None  # the estimator's

    @property
    def frame_count(self) -> int:
        return len(self.tracks["control"])

    @property
    def person_frame_count(self) -> int:
        """The largest number of frames in which one of the estimators clearly finds a person."""
        return max(map(self.count_person_frames, self.tracks))

    def count_person_frames(self, name: TrackName) -> int:
        """Return the number of frames in which the track `name` clearly has a person."""
        return sum(bool(pose and pose.sure) for pose in self.tracks[name].values())

    def find_floor_problem(self, part: Part) -> str | None:
        """Return why noise alone rules out a verdict on `part` in this clip, if it does."""
        return check_floor(self.metrics, [part], self.limits)

    def count_frames_until(self, part: Part, visible_count: int) -> int:
        """Return the length of the shortest run that has `part` in `visible_count` frames, or in all that show it."""
        return self.frame_indices[part][:visible_count][-1] + 1


def survey_clip(system: System, clip: str) -> Survey:
    """Run the control and floor streams, and each estimator that they are compared with, over the start of `clip`."""
    options = system.options
    given_limits = cast("Limits | None", options.max_drift)
    required_count = PRESETS[options.preset].frame_count
    settings = system.create_settings(clip, attack="noise", adaptive=False)
    components = system.load_components()
    accumulator = ScoreAccumulator()
    tracks: defaultdict[TrackName, Track] = defaultdict(dict)
    tracks["control"] = {}  # also for a clip without frames
    frame_indices: defaultdict[Part, list[int]] = defaultdict(list)
    poses_by_part: defaultdict[Part, list[Pose]] = defaultdict(list)
    person_frame_count = 0
    is_random = False
    with (
        system.open_clip(clip) as source,
        closing(LockstepScheduler(settings, source.fps, components, threads=system.thread_count)) as scheduler,
    ):
        estimator = scheduler.estimator
        originals = load_originals(system, estimator)
        trackers = {name: create_tracker(original, options.person) for name, original in originals.items()}
        track_source = create_tracker(estimator, options.person)
        parts = list_limited_parts(accumulator.compute_metrics(scheduler.stretch), given_limits or DEFAULT_LIMIT_MM)
        frames = source.frames()
        for index, frame in enumerate(islice(frames, MAX_SURVEY_FRAME_COUNT)):
            processed = scheduler.process_frame(frame)
            accumulator.add(processed.record)
            control = processed.poses.control
            is_random = is_random if index else is_defense_random(system.load_defense(), frame.rgb)
            tracks["control"][frame.time_s] = control
            tracks["floor"][frame.time_s] = processed.poses.floor
            if options.person is None:  # otherwise no track is replayed
                tracks["source"][frame.time_s] = track_source(frame.rgb, frame.time_s)
            for name, track in trackers.items():
                tracks[name][frame.time_s] = track(processed.received["control"], frame.time_s)
            for part, score in processed.record.parts.items():
                if control and score.found:
                    frame_indices[part].append(index)
                    poses_by_part[part].append(control)
            person_frame_count += bool(processed.record.parts)
            has_all_parts = all(len(frame_indices[part]) >= required_count for part in parts)
            if has_all_parts or person_frame_count >= MAX_SURVEY_FRAME_RATIO * required_count:
                break
        is_whole_clip = next(frames, None) is None
    metrics = accumulator.compute_metrics(scheduler.stretch)
    default_limits = scale_limits_to_pixels(DEFAULT_LIMIT_MM, metrics) if metrics.unit == "px" else DEFAULT_LIMIT_MM
    reference = originals.get("reference")
    reference_checksums = reference.checksums if reference else {}
    return Survey(
        clip=clip,
        metrics=metrics,
        limits=given_limits or default_limits,
        frame_indices={part: frame_indices[part] for part in parts},
        candidates={
            part: list(_list_candidates(estimator, part, poses_by_part[part]))
            for part in parts
            if len(frame_indices[part]) >= MIN_FRAME_COUNT
        },
        tracks=dict(tracks),
        is_whole_clip=is_whole_clip,
        gradient_sample_count=EOT_SAMPLE_COUNT if is_random else 1,
        has_gradients=estimator.has_gradients,
        reference_has_gradients=bool(reference and reference.has_gradients),
        checksums=compute_input_checksums(settings)
        | estimator.checksums
        | {f"reference/{name}": checksum for name, checksum in reference_checksums.items()},
        notice=estimator.notice,
    )


def load_originals(system: System, estimator: Estimator) -> dict[TrackName, Estimator]:
    """Return the estimators, other than the system itself, whose poses on the control stream are needed."""
    originals: dict[TrackName, Estimator] = {"undefended": estimator} if system.is_defended else {}
    if system.options.reference:
        reference = originals["reference"] = system.load_estimator("reference")
        if reference.unit != estimator.unit or not set(reference.parts) & set(estimator.parts):
            raise UserError(
                f"The reference gives {', '.join(reference.parts)} in {reference.unit}, and the estimator "
                f"{', '.join(estimator.parts)} in {estimator.unit}. Give --reference the estimator's own original."
            )
    elif system.options.estimator != MEDIAPIPE:
        originals["mediapipe"] = load_cached_estimator(MEDIAPIPE, system.options.device)
    return originals


def create_tracker(estimator: Estimator, person: str | None) -> Tracker:
    """Return a tracker of `person`, or of the first person detected if `estimator` cannot choose one."""
    return estimator.following(person if estimator.chooses_person else None).tracker()


def is_defense_random(defense: Defense, rgb: Rgb) -> bool:
    """Return whether two samples of what `defense` shows the estimator for the frame `rgb` (H, W, 3) differ."""
    crop = compute_full_frame_crop(rgb)
    random = np.random.default_rng(0)
    with wrap_plugin_errors(defense):
        return (
            not np.array_equal(defense.preprocess_frame(rgb, random), defense.preprocess_frame(rgb, random))
            or defense.sample_crop(crop, random) != defense.sample_crop(crop, random)
            or defense.sample_noise((rgb.shape[0], rgb.shape[1]), random) is not None
        )


def _list_candidates(estimator: Estimator, part: Part, poses: list[Pose]) -> Iterator[Candidate]:
    """Yield each subgoal that applies in any of `poses`, and each chosen pose of `part`."""
    subgoals = {subgoal.name: subgoal for pose in poses for subgoal in Drift(part).list_subgoals(part, pose)}
    for name, subgoal in subgoals.items():
        # The default surrogates of an estimator without gradients have heatmaps.
        if (
            not subgoal.goal.needs_heatmaps
            or getattr(estimator.networks().get(part), "has_heatmaps", None) is not False
        ):
            yield Candidate(str(name), subgoal.min_query_count)
    face = poses[0].face
    if part != "face" or (face is not None and len(face) in FACE_LAYOUTS):
        yield from (
            Candidate(name) for name, create in POSE_GOALS.items() if create().parts == (part,) and name not in subgoals
        )
