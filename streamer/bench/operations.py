"""Counts the operations in a frame's CUDA graph, on meta tensors, which have shapes and no data."""

from collections.abc import Callable
from contextlib import suppress

from streamer.arrays import Rgb
from streamer.attacks.attacker import Attacker
from streamer.bench.measurement import Measurement
from streamer.config.settings import AttackSettings
from streamer.errors import UserError
from streamer.estimators.registry import load_estimator
from streamer.runtime.operation_counter import GRAPH_INTERCEPTOR, OperationCounter


class _GraphCounted(BaseException):
    """Ends the frame, because the host cannot read the graph's meta outputs."""


def count_frame_operations(rgb: Rgb) -> OperationCounter:
    """Return the counts for the default attack's graph on `rgb`, which must show a person."""
    counter = OperationCounter()

    def count_graph(run_graph: Callable[[], object]) -> None:
        run_graph()  # builds the networks, as the warm-up before a capture does
        counter.count_call(run_graph)
        raise _GraphCounted

    settings = AttackSettings(start="noise")
    observation = Attacker(settings, load_estimator("mediapipe", "cpu")).observe_frame(rgb, 0.0)
    if observation is None:
        raise UserError("The benchmark needs a person in the source's first frame. Give another source.")
    attacker = Attacker(settings, load_estimator("mediapipe", "meta"), device="meta")
    token = GRAPH_INTERCEPTOR.set(count_graph)
    try:
        with suppress(_GraphCounted):
            attacker.perturb_observation(observation)
    finally:
        GRAPH_INTERCEPTOR.reset(token)
    return counter


def measure_longest_path(rgb: Rgb) -> Measurement:
    """Return the benchmark row with the counts of `count_frame_operations`."""
    counter = count_frame_operations(rgb)
    note = (
        f"{counter.longest_path_count:,} of {counter.total_count:,} operations, "
        "counted on the CPU, before torch.compile fuses any"
    )
    return Measurement("GPU: the longest path of a frame's graph", "", "", note=note)
