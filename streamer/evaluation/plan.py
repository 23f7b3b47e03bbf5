"""Divides an evaluation into jobs, and describes what they cover."""

import re
import shlex
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from functools import cache
from itertools import batched
from pathlib import Path

from streamer.attacks.registry import ATTACKS
from streamer.datasets.dataset import Dataset, Recording
from streamer.evaluation.cache_keys import CacheKeyBuilder
from streamer.evaluation.clips import count_blocks, select_frames, split_into_clips
from streamer.evaluation.dataset_loading import VIDEO_DATASETS, open_dataset
from streamer.evaluation.grid import Condition, list_conditions, list_varied_settings
from streamer.evaluation.jobs import Job, Task
from streamer.evaluation.judge import parse_judge_command
from streamer.evaluation.options import DEFAULT_SETTINGS, EvaluationOptions
from streamer.evaluation.output_directory import RUNS_DIRECTORY
from streamer.evaluation.pairing import check_baseline
from streamer.evaluation.published import PublishedKey, get_published_values
from streamer.evaluation.report.cells import format_setting
from streamer.evaluation.result import BASELINE_ATTACKS
from streamer.evaluation.text import redact_secrets

DEFAULT_FRAME_COUNTS = {"demo": 8, "videos": 100}  # by data set; the others are scored in full
MIN_FRAMES_PER_VIDEO = 20  # without --frames
LEAD_IN = 30  # frames in which an attack that carries its perturbation between frames converges
PER_FRAME_LEAD_IN = 10  # for an attack that restarts on each frame, only the codec and the trackers must converge
# Each of these gets jobs of its own, so that the peak memory is its own.
PER_FRAME_ATTACKS = ATTACKS.keys() - {*BASELINE_ATTACKS, "stream"}
MAX_TASKS_PER_JOB = 32
SMPLER_X_3DPW_CROP_SCALE = 1.2 / 1.25  # its authors crop this data set more tightly
ALWAYS_NOTED_SETTINGS = ("goal", "psnr", "queries", "eta", "penalty", "vae_size", "bitrate", "seed")


class Plan:
    """The conditions, clips and jobs of an evaluation.

    The constructor opens every data set and model, so that bad input fails before the work starts.

    Args:
        options: With `device` and `threads` resolved.
        vae_cache: The directory in which jobs share VAE results, if any.
    """

    def __init__(self, options: EvaluationOptions, vae_cache: Path | None) -> None:
        self.options = options
        self.conditions = list_conditions(options)
        self.varied = list_varied_settings(options)
        check_baseline((dict(condition.settings) for condition in self.conditions), options.baseline)
        self._vae_cache = vae_cache
        self._judge_command = parse_judge_command(options.judge) if options.judge else []
        self._datasets: dict[tuple[int, float | None], Dataset] = {}  # by (max_side, fps)
        self._selections: dict[int, list[Recording]] = {}  # the recordings with their selected frames, by data set id
        self._clips: dict[tuple[int, int, int], list[Recording]] = {}  # by (data set id, lead-in, maximum gap)
        for condition in self.conditions:
            self._get_or_open_dataset(condition)
        self.dataset = next(iter(self._datasets.values()))
        self.cache_keys = CacheKeyBuilder(options, self.conditions, self.dataset, self._judge_command)
        self._get_sorted_frames = cache(self._list_sorted_frames)
        self._sequence_count = len({recording.group for recording in self._selections[id(self.dataset)]})

    def list_clips(self, condition: Condition) -> list[Recording]:
        """Return the clips on which `condition` is scored."""
        dataset = self._get_or_open_dataset(condition)
        lead_in = self._get_lead_in(condition)
        max_gap = lead_in
        if condition.way == "paper":  # with annotations nothing is tracked, so no gap ends a clip
            max_gap = PER_FRAME_LEAD_IN if dataset.name == "videos" else sys.maxsize
        if (key := (id(dataset), lead_in, max_gap)) not in self._clips:
            self._clips[key] = [
                clip
                for recording in self._selections[id(dataset)]
                for clip in split_into_clips(recording, lead_in, max_gap, limit_length=not self.options.first)
            ]
        return self._clips[key]

    def compute_cache_key(self, condition: Condition, clip: Recording) -> str:
        """Return the key of the outcome of `condition` on `clip`."""
        return self.cache_keys.compute_key(condition, clip, self._get_lead_in(condition), self._is_judged(condition))

    def create_jobs(self, completed_keys: Container[str], output_directory: Path) -> Iterator[Job]:
        """Yield jobs for the outcomes that are not in `completed_keys`, or whose requested recording is missing."""
        groups: defaultdict[object, list[Condition]] = defaultdict(list)  # conditions that can share a job
        for condition in self.conditions:
            settings = condition.settings
            shared = settings.estimator, settings.max_side, settings.fps, settings.person, settings.seed
            exclusive_attack = settings.attack if settings.attack in PER_FRAME_ATTACKS else None
            groups[condition if condition.way == "paper" else (shared, exclusive_attack)].append(condition)
        for conditions in groups.values():
            conditions.sort(key=lambda condition: (condition.settings.bitrate, condition.settings.psnr))
            first = conditions[0]
            family = self.cache_keys.estimators[first.settings.estimator].family
            crop_scale = SMPLER_X_3DPW_CROP_SCALE if self.dataset.name == "3dpw" and family == "smpler-x" else 1.0
            lead_in = self._get_lead_in(first)
            for clip in self.list_clips(first):
                tasks = (self._create_task(condition, clip, output_directory) for condition in conditions)
                pending = (task for task in tasks if task.key not in completed_keys or task.is_recording_missing())
                for batch in batched(pending, MAX_TASKS_PER_JOB, strict=False):
                    yield Job(first.way, clip, batch, lead_in, crop_scale, self._judge_command, self.options)

    def create_group_function(self, condition: Condition, clip: Recording) -> Callable[[int], str]:
        """Return a function from frame index to jackknife group: the sequence, or with one sequence a block of it."""
        if self._sequence_count > 1:
            return lambda _: clip.group
        frames = self._get_sorted_frames(id(self._get_or_open_dataset(condition)))
        block_count = count_blocks(len(frames))
        return lambda index: str(bisect_left(frames, (clip.name, index)) * block_count // len(frames))

    def get_run_name(self, condition: Condition, clip: Recording) -> str:
        """Return the name of the directory in which `condition` on `clip` is recorded."""
        settings = condition.settings
        key = self.compute_cache_key(condition, clip)
        name = f"{Path(clip.name).stem:.40}-{settings.attack:.20}-{settings.goal:.20}-{key[:12]}"
        return re.sub(r"[^\w-]+", "_", name).lstrip("-")

    def is_recorded(self, condition: Condition) -> bool:
        """Return whether the runs of `condition` are kept under `RUNS_DIRECTORY`."""
        return self.options.record and condition.way == "received"

    def list_notes(self) -> list[str]:
        """Return sentences on the ground truth, the scored frames, the intervals and the common settings."""
        notes = [f"Ground truth: {self.dataset.truth}.", *self._describe_frames()]
        notes += [f"{info.name}: {info.notice}" for info in self.cache_keys.estimators.values() if info.notice]
        if self._judge_command:
            program = redact_secrets(shlex.join([Path(self._judge_command[0]).name, *self._judge_command[1:]]))
            notes.append(
                f"The judge is {program}. It scored the rows with no defence. Other figures are posedrift's own."
            )
        specs = {condition.settings.estimator for condition in self.conditions if condition.way == "paper"}
        names = (self.cache_keys.estimators[spec].name for spec in specs)
        if any(get_published_values(PublishedKey(self.dataset.name, name, "none")) for name in names):
            notes.append("Published figures (arXiv 2505.12009) are for the whole test set, and not at one PSNR.")
        return [*notes, *self.dataset.notes, self._describe_common_settings()]

    def get_provenance(self) -> dict[str, object]:
        """Return the options, versions, checksums and skipped annotations, as results.json stores them."""
        return {
            "options": self.options.to_stored_config(),
            **self.cache_keys.software,
            "checksums": {spec: info.checksums for spec, info in self.cache_keys.estimators.items()},
            "stride": self.dataset.stride,
            "skipped": self.dataset.skipped,
        }

    def _describe_frames(self) -> Iterator[str]:
        dataset = self.dataset
        first = self.options.first
        indices = [index for recording in self._selections[id(dataset)] for index in recording.scored_indices]
        if first:
            extent = f"The first {first} frames of each video, {len(indices)} in all"
        else:
            extent = (
                f"{len(indices)} of {sum(len(recording.scored_indices) for recording in dataset.recordings)} frames"
            )
        skipped = ", ".join(f"{count} {reason}" for reason, count in dataset.skipped.items()) or "none"
        yield f"{extent}, at stride {dataset.stride}. Skipped: {skipped}."
        if self._sequence_count > 1:
            yield f"Intervals treat each of the {self._sequence_count} sequences as one observation."
        else:
            block_count = count_blocks(len(indices))
            yield f"Intervals come from {block_count} blocks of one sequence, and say nothing of other footage."
        received = (condition for condition in self.conditions if condition.way == "received")
        if (lead_ins := sorted(set(map(self._get_lead_in, received)))) and not first:
            note = f"As received: x264, after {' or '.join(map(str, lead_ins))} unscored frames a clip."
            if early_count := sum(index < lead_ins[-1] for index in indices):
                note += f" {early_count} frames come too early for all of those, so an attack may still be gaining."
            yield note

    def _describe_common_settings(self) -> str:
        grid = self.options.grid | (self.options.rows[0] if self.options.rows else {})
        omitted = (*self.varied, "estimator", "attack", "access")
        settings = {name: DEFAULT_SETTINGS[name] for name in ALWAYS_NOTED_SETTINGS}
        settings |= {name: values[0] for name, values in grid.items() if name not in omitted}
        if "seed" in self.varied:  # every row's label then shows it
            del settings["seed"]
        labels = (format_setting(name, value) for name, value in settings.items())
        return f"Unless a row says otherwise: {', '.join(labels)}."

    def _list_sorted_frames(self, dataset_id: int) -> list[tuple[str, int]]:
        recordings = self._selections[dataset_id]
        return sorted((recording.name, index) for recording in recordings for index in recording.scored_indices)

    def _create_task(self, condition: Condition, clip: Recording, output_directory: Path) -> Task:
        source = getattr(clip.frame_reader, "source", clip.name)
        update = {"source": source, "device": self.options.device, "vae_cache": self._vae_cache}
        return Task(
            key=self.compute_cache_key(condition, clip),
            settings=condition.settings.model_copy(update=update),
            is_judged=self._is_judged(condition),
            run_name=self.get_run_name(condition, clip),
            runs_directory=(output_directory / RUNS_DIRECTORY).absolute() if self.is_recorded(condition) else None,
        )

    def _is_judged(self, condition: Condition) -> bool:
        """The judge reads the received videos itself, so it would bypass a defense."""
        way, settings = condition
        is_eligible = way == "received" and settings.attack != "none" and settings.defense == "none"
        return is_eligible and bool(self._judge_command)

    def _get_lead_in(self, condition: Condition) -> int:
        if condition.way == "paper":
            return 0
        if self.options.lead_in is not None:
            return self.options.lead_in
        return PER_FRAME_LEAD_IN if condition.settings.attack in PER_FRAME_ATTACKS else LEAD_IN

    def _get_or_open_dataset(self, condition: Condition) -> Dataset:
        options = self.options
        max_side = condition.settings.max_side
        fps = condition.settings.fps
        if (max_side, fps) not in self._datasets:
            # Only videos depend on `max_side`. `open_dataset` rejects `fps` for the others.
            reusable = (dataset for dataset in self._datasets.values() if dataset.name not in VIDEO_DATASETS)
            dataset = None if fps else next(reusable, None)
            dataset = dataset or open_dataset(options.dataset, options.stride, max_side, fps, options.first)
            self._datasets[max_side, fps] = dataset
            self._selections[id(dataset)] = self._select_frames(dataset)
        return self._datasets[max_side, fps]

    def _select_frames(self, dataset: Dataset) -> list[Recording]:
        is_user_video = dataset.name == "videos"
        default_count = DEFAULT_FRAME_COUNTS.get(dataset.name)
        if is_user_video:
            default_count = max(DEFAULT_FRAME_COUNTS["videos"], MIN_FRAMES_PER_VIDEO * len(dataset.recordings))
        frame_count = None if self.options.first else self.options.frames or default_count
        lead_in = LEAD_IN if self.options.lead_in is None else self.options.lead_in
        return select_frames(dataset.recordings, frame_count, lead_in, equal_counts=is_user_video)
