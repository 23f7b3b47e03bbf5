"""Lets the pipelines of a sweep compute their common steps once."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

type Step[Input, Output] = Callable[[Input, float], Output]  # of a frame's data and its time in seconds


class StageCache:
    """Holds models and steps under keys that contain everything their results depend on.

    All pipelines that share a cache must process a frame before any of them processes the next.
    """

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def get_or_create[Value](self, key: Hashable, create: Callable[[], Value]) -> Value:
        if key not in self._values:
            self._values[key] = create()
        value: Value = self._values[key]
        return value


@dataclass(frozen=True)
class StepKeys:
    """The cache key of each named step of one stage. A step without a key is not shared."""

    cache: StageCache = field(default_factory=StageCache)
    keys: Mapping[str, Hashable] = field(default_factory=dict)

    def get_step[Input, Output](self, name: str, create: Callable[[], Step[Input, Output]]) -> Step[Input, Output]:
        """Return the step `name`. If it is shared, it runs once for each frame time, whichever pipeline calls it."""
        if name not in self.keys:
            return create()
        return self.cache.get_or_create(self.keys[name], lambda: _memoize_latest_frame(create()))


UNSHARED = StepKeys()


def _memoize_latest_frame[Input, Output](step: Step[Input, Output]) -> Step[Input, Output]:
    latest: tuple[float, Output] | None = None

    def run_step(data: Input, time_s: float) -> Output:
        nonlocal latest
        if latest is None or latest[0] != time_s:
            latest = time_s, step(data, time_s)
        return latest[1]

    return run_step
