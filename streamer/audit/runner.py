"""Runs the protocol's steps on all clips."""

import hashlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from streamer.audit.conclusion import Evidence
from streamer.audit.executor import Executor
from streamer.audit.fidelity import check_clean_fidelity, select_frames_to_animate
from streamer.audit.journal import Journal
from streamer.audit.protocol import PRESETS
from streamer.audit.result import FidelityCheck
from streamer.audit.search import Search, search_part, trace_security_curve
from streamer.audit.survey import Survey, survey_clip
from streamer.audit.synthetic import track_synthetic_motion
from streamer.audit.system import System
from streamer.audit.terminal import ProgressCallback
from streamer.audit.trial import Trial, TrialResult, run_trial
from streamer.errors import UserError
from streamer.metrics.limits import MIN_FRAME_COUNT
from streamer.pose import PARTS

STEP_COSTS = {"body": 4, "hands": 6, "face": 1}  # relative; the longest trials of a batch start first


class AuditRunner:
    """Measures one system.

    Args:
        system: The system under test.
        executor: Runs the jobs.
        journal: Holds the trials that an interrupted audit has completed, and receives the others.
        software: The versions that the outcomes depend on.
        report_progress: Called before each batch of jobs, and after each job.
    """

    def __init__(
        self,
        system: System,
        executor: Executor,
        journal: Journal,
        software: Mapping[str, Any],
        report_progress: ProgressCallback,
    ) -> None:
        self._system = system
        self._executor = executor
        self._journal = journal
        self._report_progress = report_progress
        self._surveys: dict[str, Survey] = {}
        options = system.options.model_dump(exclude={"out", "ray", "workers"})
        # An object's state cannot be hashed, so its trials must never match.
        self._common_key = options, software, uuid.uuid4() if system.objects else None

    def collect_evidence(self, clips: Sequence[str]) -> Evidence:
        """Run all five steps.

        Raises:
            UserError: If nobody is in view in one of `clips`.
        """
        options = self._system.options
        preset = PRESETS[options.preset]
        surveys = self._run_jobs("Surveying the clips", [partial(survey_clip, self._system, clip) for clip in clips])
        _reject_empty_clips(surveys)
        self._surveys = {survey.clip: survey for survey in surveys}
        fidelity_checks = self._check_fidelity(surveys)
        searches = self._run_searches(
            "Search",
            [search_part(survey, part, preset, options.psnr) for survey in surveys for part in survey.candidates],
        )
        by_part = ([search for search in searches if search.part == part and search.results] for part in PARTS)
        curves = self._run_searches("Security curve", [trace_security_curve(each, preset) for each in by_part if each])
        return Evidence(self._surveys, searches, [point for curve in curves for point in curve], fidelity_checks)

    def _check_fidelity(self, surveys: Sequence[Survey]) -> list[FidelityCheck]:
        checks = check_clean_fidelity(surveys)
        frames = select_frames_to_animate(surveys, checks)
        jobs = [partial(track_synthetic_motion, self._system, *frame) for frame in frames]
        return check_clean_fidelity(surveys, self._run_jobs("Synthetic motion", jobs)) if jobs else checks

    def _run_searches[Result](self, label: str, searches: Sequence[Search[Result]]) -> list[Result]:
        """Advance all searches by one batch at a time, and return their results."""
        batches = {index: next(search) for index, search in enumerate(searches)}
        finished: dict[int, Result] = {}
        round_numbers = count(1)
        while batches:
            trials = [trial for batch in batches.values() for trial in batch]
            results = self._run_trials(label, round_numbers, trials)
            for index, batch in list(batches.items()):
                try:
                    batches[index] = searches[index].send([results[trial] for trial in batch])
                except StopIteration as stop:
                    finished[index] = stop.value
                    del batches[index]
        return [finished[index] for index in range(len(searches))]

    def _run_trials(
        self, label: str, round_numbers: Iterator[int], trials: Sequence[Trial]
    ) -> dict[Trial, TrialResult]:
        keys = {trial: self._compute_key(trial) for trial in trials}
        outcomes = {trial: outcome for trial, key in keys.items() if (outcome := self._journal.get_outcome(key))}
        pending = sorted(
            (trial for trial in keys if trial not in outcomes),
            key=lambda trial: -trial.frame_count * trial.query_count * STEP_COSTS[trial.part],
        )
        jobs = [partial(run_trial, self._system, self._surveys[trial.clip], trial) for trial in pending]
        for index, outcome in self._iterate_results(f"{label}, round {next(round_numbers)}", jobs) if jobs else ():
            outcomes[pending[index]] = outcome
            self._journal.add_outcome(keys[pending[index]], outcome)
        return {trial: TrialResult(trial, outcome) for trial, outcome in outcomes.items()}

    def _compute_key(self, trial: Trial) -> str:
        return hashlib.sha256(repr((self._common_key, self._surveys[trial.clip].checksums, trial)).encode()).hexdigest()

    def _run_jobs[Result](self, label: str, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        results = dict(self._iterate_results(label, jobs))
        return [results[index] for index in range(len(jobs))]

    def _iterate_results[Result](
        self, label: str, jobs: Sequence[Callable[[], Result]]
    ) -> Iterator[tuple[int, Result]]:
        self._report_progress(label, 0, len(jobs))
        for completed_count, indexed_result in enumerate(self._executor(jobs), 1):
            yield indexed_result
            self._report_progress(label, completed_count, len(jobs))


def _reject_empty_clips(surveys: Sequence[Survey]) -> None:
    causes = [
        f"{survey.clip} has only {survey.frame_count} frames"
        if survey.frame_count < MIN_FRAME_COUNT
        else f"nobody is in view in {survey.clip} (a person was found in {survey.person_frame_count} of "
        f"{'its' if survey.is_whole_clip else 'its first'} {survey.frame_count} frames)"
        for survey in surveys
        if survey.person_frame_count < MIN_FRAME_COUNT
    ]
    if causes:
        raise UserError(
            f"Cannot audit: {'; '.join(causes)}. Each clip must show a person in {MIN_FRAME_COUNT} frames. Remove or "
            "trim it, or point at a small person with --person X,Y."
        )
