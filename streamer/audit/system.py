"""The system under test, as a job describes it to a worker."""

import os
from collections.abc import Generator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from streamer.audit.options import AuditOptions
from streamer.config.settings import Settings
from streamer.defenses.base import Defense
from streamer.defenses.registry import load_defense
from streamer.estimators.base import Estimator
from streamer.estimators.registry import load_estimator, resolve_estimator
from streamer.pipeline.components import Components
from streamer.sources.base import Source
from streamer.sources.registry import open_source

MEDIAPIPE = "mediapipe"
load_cached_estimator = lru_cache(maxsize=3)(load_estimator)  # the estimator, its reference and MediaPipe


class System(NamedTuple):
    """An estimator with its defense and its reference."""

    options: AuditOptions  # with a resolved device
    objects: Mapping[str, object]  # by option name; each replaces the name in `options`
    working_directory: str  # that the clips' paths are relative to
    thread_count: int  # of torch, in one job

    @property
    def is_defended(self) -> bool:
        return "defense" in self.objects or self.options.defense != "none"

    def create_settings(self, clip: str, **values: Any) -> Settings:
        """Return the settings of a lockstep run on `clip`, with `values` added."""
        fixed = {
            "source": self._resolve_clip(clip),
            "every_frame": True,
            "start": "noise",
            "alarm": False,
            "adaptive": self.is_defended,
        }
        return Settings(**self.options.get_pipeline_options() | fixed | values)

    def load_estimator(self, option: str = "estimator") -> Estimator:
        """Return the estimator that `option`, `estimator` or `reference`, names."""
        if option in self.objects:
            return resolve_estimator(self.objects[option], self.options.device)
        return load_cached_estimator(getattr(self.options, option), self.options.device)

    def load_defense(self) -> Defense:
        """Return the defense with the seed of every trial."""
        return load_defense(self.load_components().defense or self.options.defense, seed=0)

    def load_components(self) -> Components:
        objects = {name: value for name, value in self.objects.items() if name == "defense"}
        return Components.from_objects(objects | {"estimator": self.load_estimator()}, self.options.device)

    @contextmanager
    def open_clip(self, clip: str) -> Generator[Source]:
        """Open `clip` at the audit's frame size and rate."""
        spec = self._resolve_clip(clip)
        with closing(open_source(spec, max_side=self.options.max_side, fps=self.options.fps)) as source:
            yield source

    def _resolve_clip(self, clip: str) -> str:
        """Return a file's absolute path, since a Ray worker has another working directory."""
        path = str(Path(self.working_directory, clip))
        return path if os.path.exists(path) else clip  # noqa: PTH110 (Path.exists raises on too long a name)
