"""Divides each frame's budget and queries among the networks' perturbations."""

from functools import partial
from itertools import count

from streamer.attacks.context import AttackContext, FramePlan
from streamer.attacks.frames import Observation
from streamer.attacks.grid import LumaPyramid
from streamer.attacks.model_input import has_filter
from streamer.attacks.stream.attack import StreamConfig
from streamer.attacks.stream.initializer import PerturbationInitializer
from streamer.attacks.stream.loop import optimize_frame
from streamer.attacks.stream.part_perturbation import PartPerturbation
from streamer.attacks.stream.plan import PartResult
from streamer.attacks.threat_model import CleanPrediction, Parts
from streamer.estimators.gradients import is_capturable

BUDGET_WEIGHTS = {"body": 0.6, "hands": 0.12, "face": 0.12}  # per crop
HAND_STEP_PERIOD = 2  # keyframes; the hands' two passes cost the most, and gain the least from further steps


class StreamPlanner:
    """The `Planner` of the `stream` attack."""

    def __init__(self, context: AttackContext[StreamConfig]) -> None:
        threat_model = context.threat_model
        self._context = context
        self._perturbations: dict[Parts, PartPerturbation] = {}
        self._initializer = PerturbationInitializer(context)
        self._is_realtime_cpu = context.is_live and threat_model.device == "cpu"
        self._frame_indices = count()
        self._needs_host = threat_model.access == "query" or has_filter(threat_model.defense)
        self._is_capturable = not self._needs_host and all(
            is_capturable(model.network) for model in threat_model.models
        )
        self._optimize_frame = partial(optimize_frame, context)  # created once, because it is a CUDA graph's cache key

    def __call__(self, observation: Observation) -> FramePlan | None:
        threat_model = self._context.threat_model
        predictions = threat_model.predict_clean(observation)
        existing = {} if observation.is_restart else self._perturbations
        self._perturbations = {}
        if not predictions:
            return None
        self._initializer.advance_frame(observation)
        luma = LumaPyramid(observation.rgb)
        budget_fractions = _compute_budget_fractions(predictions)
        query_counts = self._allocate_queries(list(predictions), list(existing))
        plans = []
        for parts, ensemble in predictions.items():
            perturbation = existing.get(parts) or PartPerturbation(self._context, ensemble[0], observation, luma)
            self._perturbations[parts] = perturbation
            plans.append(
                perturbation.plan_frame(
                    ensemble, observation, luma, self._initializer, budget_fractions[parts], query_counts[parts]
                )
            )
        threat_model.count_gradient_queries(max(query_counts.values()) * self._context.config.sample_count)
        return FramePlan(
            grids=[perturbation.grid for perturbation in self._perturbations.values()],
            inputs=plans,
            compute=partial(self._optimize_frame, observation=observation)
            if self._needs_host
            else self._optimize_frame,
            store_result=partial(self._store_results, observation.time_s),
            is_capturable=self._is_capturable,
        )

    def _allocate_queries(self, visible: list[Parts], existing: list[Parts]) -> dict[Parts, int]:
        """Return the number of queries in which each network takes a step on this frame.

        In realtime CPU mode a step lasts longer than a frame, and is worth more on a newer frame. Only the first frame,
        which precedes the run's clock, then gets all its queries.
        """
        query_count = self._context.config.queries // self._context.config.sample_count
        frame_index = next(self._frame_indices)
        if not self._is_realtime_cpu or frame_index == 0:
            return dict.fromkeys(visible, query_count)
        query_counts = dict.fromkeys(visible, min(query_count, 1))
        if len(visible) > 1 and ("hands",) in visible and ("hands",) in existing and frame_index % HAND_STEP_PERIOD:
            query_counts["hands",] = 0
        return query_counts

    def _store_results(self, time_s: float, results: list[PartResult]) -> None:
        for perturbation, result in zip(self._perturbations.values(), results, strict=True):
            perturbation.store_result(result, time_s)
            self._initializer.observe_values(perturbation.grid, result.state.values)


def _compute_budget_fractions(predictions: dict[Parts, list[CleanPrediction]]) -> dict[Parts, float]:
    """Return each network's per-crop budget fraction, normalized over all visible crops."""
    total_weight = sum(
        BUDGET_WEIGHTS[parts[0]] * sum(map(bool, ensemble[0].model.get_crops(ensemble[0].pose)))
        for parts, ensemble in predictions.items()
    )
    return {parts: BUDGET_WEIGHTS[parts[0]] / total_weight for parts in predictions}
