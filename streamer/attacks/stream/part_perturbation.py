"""One network's perturbation over time: the host's side of the loop."""

from typing import Any

import cv2
import numpy as np

from streamer.attacks.budget import Budget
from streamer.attacks.context import AttackContext
from streamer.attacks.frames import Observation
from streamer.attacks.grid import Grid, LumaPyramid
from streamer.attacks.model_input import ModelInput, sample_defended_crops
from streamer.attacks.stream.attack import StreamConfig
from streamer.attacks.stream.crop_prediction import ConsumerCropPredictor
from streamer.attacks.stream.initializer import PerturbationInitializer
from streamer.attacks.stream.placement import compute_limits, compute_window_side, place_grid
from streamer.attacks.stream.plan import PartPlan, PartResult, PerturbationState, StepPlan
from streamer.attacks.stream.subgoal_selector import SubgoalSelector
from streamer.attacks.threat_model import CleanPrediction
from streamer.geometry import Crop
from streamer.goals.base import Keypoints
from streamer.pose import Part
from streamer.runtime.tensors import move_to_device

# Standard deviations of the consumer's crop about the clean one: x and y in sides, log scale, and angle in radians.
CROP_JITTER = {
    "body": (0.005, 0.005, 0.015, 0.015),
    "hands": (0.01, 0.01, 0.03, 0.03),
    "face": (0.005, 0.005, 0.015, 0.015),
}
PREDICTED_CROP_JITTER_SCALE = 0.4
MIN_STEP_SIZE = {"body": 0.4, "hands": 0.6, "face": 0.4}  # as a fraction of the perturbation's norm
# A face-only estimator has so small a person box, and so budget, that the codec's error rivals the perturbation.
FACE_ONLY_MIN_STEP_SIZE = 0.8
CODEC_ERROR_LEVELS = 3.0  # the standard deviation of luma per cell
DISPLACEMENT_DECAY = {"white": 0.7, "transfer": 0.9, "query": 0.9}
SURROGATE_STEPS_PER_QUERY = 2
INITIAL_DISPLACEMENT_M = 1e-4  # a distance has no gradient at zero


class PartPerturbation:
    """Prepares each frame's `PartPlan` for one network, and keeps its result for the next frame.

    Attributes:
        grid: The perturbation's position in the latest frame.
    """

    def __init__(
        self,
        context: AttackContext[StreamConfig],
        prediction: CleanPrediction,
        observation: Observation,
        luma: LumaPyramid,
    ) -> None:
        self._context = context
        self._threat_model = context.threat_model
        self.grid = place_grid(prediction, observation, luma, None)
        self._previous_grid: Grid | None = None
        self._window_side = compute_window_side(self.grid)
        self._state = PerturbationState(self._create_zeros(), self._create_zeros(), {})
        self._crop_predictor = ConsumerCropPredictor()
        self._selectors: dict[Part, SubgoalSelector] = {}
        self._step_counts = np.zeros(len(self.grid.crops))  # per crop, since its initialization or the last subgoal
        self._residual_count = 0  # the initializer's count when it was last used
        self._last_input_crop: Crop | None = None

    def plan_frame(
        self,
        ensemble: list[CleanPrediction],
        observation: Observation,
        luma: LumaPyramid,
        initializer: PerturbationInitializer,
        budget_fraction: float,
        query_count: int,
    ) -> PartPlan:
        """Move the grid to this frame, and draw the inputs of its steps.

        Args:
            ensemble: The first model takes every step, and the others join the first step of a frame.
            observation: The clean frame.
            luma: That frame's luma.
            initializer: Gives the values of new crops.
            budget_fraction: For each crop.
            query_count: With 0, the perturbation only follows the image.
        """
        primary = ensemble[0]
        previous_grid = self._previous_grid
        if previous_grid:
            self.grid = place_grid(primary, observation, luma, previous_grid)
            if previous_grid.size != self.grid.size:
                self._window_side = compute_window_side(self.grid)
                self._state = self._state._replace(gradient=self._create_zeros())
        grid = self._previous_grid = self.grid
        is_new = np.array(
            [bool(crop) and not (previous_grid and previous_grid.crops[index]) for index, crop in enumerate(grid.crops)]
        )
        self._step_counts[is_new] = 0
        initialization = None
        if is_new.any() or self._residual_count < initializer.residual_count:
            initialization = initializer.sample_values(grid, is_new)
        self._residual_count = initializer.residual_count
        clean = primary.get_keypoints()
        subgoals = {part: self._get_selector(part, primary, keypoints).goal for part, keypoints in clean.items()}
        needs_heatmaps = any(subgoal.needs_heatmaps for subgoal in subgoals.values())
        psnr_db = self._context.config.psnr
        budget = Budget.from_psnr(psnr_db, observation.box)
        queries = self._plan_queries(ensemble, query_count, needs_heatmaps)
        return PartPlan(
            state=self._state,
            source_positions=grid.compute_source_positions(previous_grid),
            initialization=initialization,
            is_new=is_new.reshape(-1, 1, 1, 1),
            limits=compute_limits(grid, budget_fraction, budget, psnr_db, self._window_side),
            clean=clean,
            subgoals=subgoals,
            displacement_decay=np.array(DISPLACEMENT_DECAY[self._threat_model.access]),
            queries=queries,
        )

    def store_result(self, result: PartResult, time_s: float) -> None:
        """Keep the state, count the steps, and switch subgoals where the scores call for it."""
        self._state = result.state
        self._crop_predictor.observe_outputs(self._last_input_crop, result.tracking, time_s)
        for gradient_norm in result.gradient_norms:
            self._threat_model.counter.count_step(result.scores, float(gradient_norm))
        for part, scores in result.scores.items():
            if any(self._selectors[part].observe_score(float(score)) for score in scores):
                self._step_counts[:] = 0
                self._reset_displacement(part, self._state.displacements[part].shape)

    def _get_selector(self, part: Part, prediction: CleanPrediction, clean: Keypoints) -> SubgoalSelector:
        if part not in self._selectors:
            subgoals = self._context.goal.list_subgoals(part, prediction.pose)
            self._selectors[part] = SubgoalSelector(
                [subgoal for subgoal in subgoals if prediction.model.has_heatmaps or not subgoal.goal.needs_heatmaps]
            )
            self._reset_displacement(part, clean.points.shape)
        return self._selectors[part]

    def _plan_queries(
        self, ensemble: list[CleanPrediction], query_count: int, needs_heatmaps: bool
    ) -> list[list[StepPlan]]:
        primary = ensemble[0]
        ensemble = [prediction for prediction in ensemble if prediction.model.has_heatmaps or not needs_heatmaps]
        is_white = self._threat_model.access == "white"
        # A surrogate's next crop says nothing about the estimator's, and a defense may choose its own crops.
        predicted_crop = None
        if is_white and not self._threat_model.defense:
            predicted_crop = self._crop_predictor.predict_crop(primary)
        return [
            [
                self._plan_step([primary] if query_index or step_index else ensemble, predicted_crop, needs_heatmaps)
                for step_index in range(1 if is_white else SURROGATE_STEPS_PER_QUERY)
            ]
            for query_index in range(query_count)
        ]

    def _plan_step(self, ensemble: list[CleanPrediction], predicted_crop: Crop | None, heatmaps: bool) -> StepPlan:
        """Draw a jittered input for each model. The first steps are larger, to leave the initialization quickly."""
        random = self._context.random
        defense = self._threat_model.defense
        part = ensemble[0].model.parts[0]
        is_crop_known = predicted_crop and not self._context.is_live  # a live consumer skips frames
        jitter = np.multiply(CROP_JITTER[part], PREDICTED_CROP_JITTER_SCALE if is_crop_known else 1)
        is_face_only = ensemble[0].model.estimator.parts == ("face",)
        inputs = []
        for prediction in [*ensemble, *ensemble[:1] * (self._context.config.sample_count - 1)]:
            model = prediction.model
            expected_crops = [predicted_crop] if predicted_crop else model.get_crops(prediction.pose)
            defended_crops = sample_defended_crops(model, expected_crops, defense, random)
            crops = [crop and crop.jitter(random.normal(scale=jitter)) for crop in defended_crops]
            model_input = ModelInput.from_crops(prediction, crops, self.grid, defense, random, heatmaps=heatmaps)
            inputs.append(self._add_codec_error(model_input) if is_face_only else model_input)
        self._step_counts = self._step_counts + 1
        self._last_input_crop = crops[0]
        size = np.maximum(FACE_ONLY_MIN_STEP_SIZE if is_face_only else MIN_STEP_SIZE[part], self._step_counts**-0.5)
        return StepPlan(size.reshape(-1, 1, 1, 1), inputs)

    def _add_codec_error(self, model_input: ModelInput) -> ModelInput:
        cell_errors = CODEC_ERROR_LEVELS * self._context.random.standard_normal(self.grid.size, np.float32)
        error = cv2.resize(cell_errors, model_input.model.size[::-1])[None, None]
        return model_input._replace(noise=error if model_input.noise is None else model_input.noise + error)

    def _reset_displacement(self, part: Part, shape: tuple[int, ...]) -> None:
        displacement = self._context.random.normal(scale=INITIAL_DISPLACEMENT_M, size=shape)
        self._state.displacements[part] = move_to_device(displacement, self._threat_model.device)

    def _create_zeros(self) -> Any:
        return move_to_device(np.zeros((len(self.grid.crops), 3, *self.grid.size)), self._threat_model.device)
