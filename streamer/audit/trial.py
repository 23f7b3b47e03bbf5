"""A trial: one lockstep run from the first frame of a clip, which a `posedrift run` command can replay."""

import base64
import os
import shlex
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel

from streamer.attacks.config import AccessLevel
from streamer.audit.replay import ReplayCache, Track, TrackName, create_replay_estimator
from streamer.audit.survey import Survey
from streamer.audit.system import System
from streamer.config.parsing import format_flag
from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.estimators.mediapipe.estimator import VARIANTS
from streamer.metrics.accumulators import StretchAccumulator
from streamer.metrics.checks import list_validity_problems
from streamer.metrics.limits import MetricValue, list_metric_values
from streamer.pipeline.frames import ProcessedFrame
from streamer.pipeline.lockstep import LockstepScheduler
from streamer.pose import Part

PICTURE_HEIGHT_PX = 320
SURROGATES = sorted(VARIANTS)  # beside the reference


class Trial(NamedTuple):
    """What distinguishes one run of an audit from the others."""

    clip: str
    part: Part
    goal: str
    access: AccessLevel
    psnr_db: float
    frame_count: int
    query_count: int


class TrialOutcome(BaseModel, frozen=True):
    """The figures of a trial, or the reason why it cannot run."""

    metrics: list[MetricValue] = []
    relative_drifts: dict[str, tuple[float | None, float | None]] = {}  # by part: `relative_drift`, `relative_floor`
    problems: list[str] = []  # why a low drift of the attacked part would prove nothing
    frame_count: int = 0  # lower than the trial's if the clip is shorter
    surrogates: tuple[str, ...] = ()
    refusal: str | None = None
    picture: str | None = None  # a base64 JPEG of the worst frame, as received in the control and perturbed streams


class TrialResult(NamedTuple):
    trial: Trial
    outcome: TrialOutcome

    def get_metric(self, name: str) -> MetricValue | None:
        """Return the metric `name` of the attacked part, if it has a value."""
        metrics = (metric for metric in self.outcome.metrics if metric.value is not None)
        return next((metric for metric in metrics if (metric.name, metric.part) == (name, self.trial.part)), None)

    def get_value(self, name: str) -> float:
        """Return the value of `get_metric`, or 0."""
        metric = self.get_metric(name)
        return (metric and metric.value) or 0


def run_trial(system: System, survey: Survey, trial: Trial) -> TrialOutcome:
    """Run `trial` on the clip of `survey`."""
    settings = system.create_settings(trial.clip, **_get_trial_settings(system, survey, trial))
    components = system.load_components()
    tracks = _select_replayable_tracks(system, survey, trial)
    if "source" in tracks and components.estimator:
        components = replace(components, attacked=create_replay_estimator(components.estimator, tracks["source"]))
    picture = None
    max_drift = -1.0
    with system.open_clip(trial.clip) as source:
        try:
            scheduler = LockstepScheduler(
                settings, source.fps, components, shared=ReplayCache(tracks), threads=system.thread_count
            )
        except UserError as error:  # the survey has loaded the system, so it is the attack that cannot be built
            return TrialOutcome(refusal=str(error).partition(". ")[0].removesuffix(".") + ".")  # without its remedy
        accumulator = StretchAccumulator(scheduler.stretch)
        with closing(scheduler):
            for frame in islice(source.frames(), trial.frame_count):
                processed = scheduler.process_frame(frame)
                accumulator.add(processed.record)
                score = processed.record.parts.get(trial.part)
                if system.options.pictures and score and (score.drift or 0) > max_drift:
                    max_drift = score.drift or 0
                    picture = _encode_picture(processed)
    stretch = accumulator.compute_metrics()
    return TrialOutcome(
        metrics=list_metric_values(stretch, survey.limits),
        relative_drifts={name: (part.relative_drift, part.relative_floor) for name, part in stretch.parts.items()},
        problems=list_validity_problems(stretch, survey.limits, [trial.part]),
        frame_count=stretch.frames.read,
        surrogates=stretch.surrogates,
        picture=picture,
    )


def format_replay_command(system: System, survey: Survey, trial: Trial) -> str | None:
    """Return the shell command that repeats `trial`, or None if the estimator or the defense is a Python object."""
    if system.objects.keys() - {"reference"}:
        return None
    values = system.options.get_pipeline_options() | _get_trial_settings(system, survey, trial)
    values |= {"max_drift": survey.limits, "start": "noise", "device": "auto"}
    clip = os.path.join(os.curdir, trial.clip) if trial.clip.startswith("-") else trial.clip  # noqa: PTH118
    arguments = ["posedrift", "run", clip, "--every-frame", "--headless", "--no-alarm"]
    for name, value in values.items():
        if value != Settings.model_fields[name].default:
            arguments += [format_flag(name), format_option_value(value)]
    return shlex.join(arguments + ["--adaptive"] * system.is_defended)


def format_option_value(value: object) -> str:
    """Return `value` as it is typed on the command line."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={format_option_value(item)}" for name, item in value.items()).removeprefix("all=")
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _get_trial_settings(system: System, survey: Survey, trial: Trial) -> dict[str, Any]:
    surrogates = None
    if trial.access != "white" and survey.reference_has_gradients and "reference" not in system.objects:
        names = [str(system.options.reference), *(name for name in SURROGATES if name != system.options.estimator)]
        surrogates = ",".join(dict.fromkeys(names))
    return {
        "goal": trial.goal,
        "access": trial.access,
        "surrogates": surrogates,
        "psnr": trial.psnr_db,
        "frames": trial.frame_count,
        "queries": trial.query_count,
        "gradient_samples": survey.gradient_sample_count,
    }


def _select_replayable_tracks(system: System, survey: Survey, trial: Trial) -> dict[TrackName, Track]:
    """Under `--person` the control stream's tracker chooses whom the others follow, so it has to run."""
    if system.options.person or (trial.frame_count > survey.frame_count and not survey.is_whole_clip):
        return {}
    has_same_floor = trial.psnr_db == system.options.psnr
    return {name: track for name, track in survey.tracks.items() if name != "floor" or has_same_floor}


def _encode_picture(processed: ProcessedFrame) -> str:
    control = processed.poses.control
    assert control
    pair = np.hstack([processed.received[stream][control.box.slices] for stream in ("control", "perturbed")])
    width = max(round(pair.shape[1] * PICTURE_HEIGHT_PX / pair.shape[0]), 1)
    pair = cv2.resize(pair, (width, PICTURE_HEIGHT_PX), interpolation=cv2.INTER_AREA)
    return base64.b64encode(cv2.imencode(".jpg", cv2.cvtColor(pair, cv2.COLOR_RGB2BGR))[1].tobytes()).decode()
