"""The key under which an outcome is stored: a digest of all that it depends on."""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

from streamer.config.parsing import COMPONENT_OPTIONS
from streamer.config.settings import Settings
from streamer.datasets.dataset import Dataset, Recording
from streamer.evaluation.dataset_loading import get_frame_range
from streamer.evaluation.grid import Condition
from streamer.evaluation.jobs import load_cached_estimator, load_components
from streamer.evaluation.options import EvaluationOptions
from streamer.metrics.perceptual import load_perceptual_networks
from streamer.pipeline.lockstep import LockstepScheduler
from streamer.pipeline.provenance import get_software_provenance
from streamer.runtime.weights import compute_sha256

# The settings that determine which code and weights a pipeline loads.
LOADING_SETTINGS = (*COMPONENT_OPTIONS, "access", "surrogates", "adaptive", "start", "diffusion_model", "person")


class EstimatorInfo(NamedTuple):
    """The attributes of an estimator that are needed after it has been unloaded."""

    name: str
    family: str
    checksums: dict[str, str]
    notice: str | None


class CacheKeyBuilder:
    """Builds each distinct pipeline once, which identifies its weights and rejects one that cannot run."""

    def __init__(
        self,
        options: EvaluationOptions,
        conditions: Sequence[Condition],
        dataset: Dataset,
        judge_command: Sequence[str],
    ) -> None:
        self.software = get_software_provenance()
        self.estimators: dict[str, EstimatorInfo] = {}  # by spec
        self._options = options
        self._get_checksums = cache(_compute_file_checksums)
        self._pipeline_digests: dict[tuple[object, ...], str] = {}
        self._clip_digests: dict[tuple[int, str], str] = {}
        device = "cpu" if options.ray else options.device  # the machine that submits the jobs may have no GPU
        if options.perceptual:
            load_perceptual_networks(device)
        load_cached_estimator.cache_clear()
        for _, settings in reversed(conditions):  # in reverse, so that the first estimator stays cached
            if (key := _get_pipeline_key(settings)) not in self._pipeline_digests:
                device_settings = settings.model_copy(update={"device": device})
                self._pipeline_digests[key] = self._compute_pipeline_digest(device_settings)
        ground_truth = dataset.name, [self._get_checksums(path) for path in dataset.model_files]
        self._common_digest = _compute_digest(
            self.software, options.device, options.threads, options.perceptual, ground_truth
        )
        judge_paths = [Path(argument) for argument in judge_command if not argument.startswith("-")]
        self._judge_digest = _compute_digest(judge_command, *map(self._get_checksums, judge_paths))

    def compute_key(self, condition: Condition, clip: Recording, lead_in: int, is_judged: bool) -> str:
        """Return the hexadecimal key of the outcome of `condition` on `clip`."""
        if (clip_key := (id(clip), condition.way)) not in self._clip_digests:
            indices = clip.scored_indices if condition.way == "paper" else get_frame_range(clip, lead_in)
            checksums = map(self._get_checksums, clip.frame_reader.list_files(indices))
            annotations = pickle.dumps(clip.annotations)
            self._clip_digests[clip_key] = _compute_digest(*checksums, clip.scored_indices, lead_in, annotations)
        return _compute_digest(
            self._common_digest,
            condition,
            self._pipeline_digests[_get_pipeline_key(condition.settings)],
            self._clip_digests[clip_key],
            is_judged and self._judge_digest,
        )

    def is_key_complete(self, settings: Settings) -> bool:
        """Return whether the key covers every input. A plugin may read any file, and a model may have no checksum."""
        specs = (settings.goal, settings.attack, settings.defense, settings.surrogates or "")
        uses_plugin = any(":" in spec for spec in specs)
        has_checksums = bool(self.estimators[settings.estimator].checksums)
        return has_checksums and not uses_plugin and not self._uses_objects(settings)

    def _uses_objects(self, settings: Settings) -> bool:
        return any(getattr(settings, name) in self._options.objects for name in COMPONENT_OPTIONS)

    def _compute_pipeline_digest(self, settings: Settings) -> str:
        components = load_components(settings, self._options.objects)
        with closing(
            LockstepScheduler(settings, 30, components, relay=False, threads=self._options.threads)
        ) as scheduler:
            estimator = scheduler.estimator
            provenance = scheduler.get_provenance()
        self.estimators[settings.estimator] = EstimatorInfo(
            estimator.name, estimator.family, dict(estimator.checksums), estimator.notice
        )
        if self._uses_objects(settings):  # an object's state cannot be hashed, so its key must never match
            return uuid.uuid4().hex
        source_files = (_find_plugin_file(getattr(settings, name)) for name in COMPONENT_OPTIONS)
        files = filter(None, [*source_files, settings.diffusion_model])
        paths = [Path(os.path.expanduser(file)) for file in files]  # noqa: PTH111
        return _compute_digest(provenance, *map(self._get_checksums, paths))


def _get_pipeline_key(settings: Settings) -> tuple[object, ...]:
    return tuple(getattr(settings, name) for name in LOADING_SETTINGS)


def _find_plugin_file(spec: str) -> str | None:
    """Return the source file of FILE.py:Name, or of a module:Name that has been imported."""
    location = spec.rpartition(":")[0]
    return location if location.lower().endswith(".py") else getattr(sys.modules.get(location), "__file__", None)


def _compute_file_checksums(path: Path) -> list[str]:
    """Return the checksum of a file, or those of a directory's files in order. Empty if `path` does not exist."""
    files = sorted(path.rglob("*")) if os.path.isdir(path) else [path]  # noqa: PTH112
    return [compute_sha256(file) for file in files if os.path.isfile(file) and os.access(file, os.R_OK)]  # noqa: PTH113


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
