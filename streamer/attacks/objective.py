"""The function that a per-frame attack maximizes, under each access level."""

import numpy as np
import torch
from torch import Tensor

from streamer.attacks.budget import compute_rms_levels
from streamer.attacks.compositor import Compositor
from streamer.attacks.config import PerFrameConfig
from streamer.attacks.context import AttackContext
from streamer.attacks.frames import Observation
from streamer.attacks.grid import Grid, LumaPyramid, create_crop_over_box
from streamer.attacks.model_input import FilteredFrame, ModelInput, has_filter, sample_defended_crops
from streamer.attacks.threat_model import CleanPrediction
from streamer.estimators.base import Outputs
from streamer.goals.base import Keypoints
from streamer.pose import Part
from streamer.runtime.tensors import move_to_device, upload


class Objective[Config: PerFrameConfig]:
    """The goal's score, as a function of a perturbation (3, h, w) in 8-bit levels that is resized to the person box.

    Each call is one query, except under `transfer`. Under `query`, the value is the estimator's and the gradient is the
    surrogates'.

    Attributes:
        settings: The attack's options.
        rms: The RMS change, in 8-bit levels, that uses the whole budget.
        predictions: The clean predictions of each ensemble whose parts are in view.
    """

    def __init__(self, context: AttackContext[Config], observation: Observation) -> None:
        threat_model = context.threat_model
        self.context = context
        self.observation = observation
        self.settings = context.config
        self.device = threat_model.device
        self.rms = compute_rms_levels(self.settings.psnr)
        self.predictions = threat_model.predict_clean(observation) if threat_model.parts else {}
        self._frame = upload(observation.rgb, self.device)
        self._luma = LumaPyramid(observation.rgb)

    def noise(self) -> Tensor:
        """Return seeded standard normal values (3, h, w), at the resolution `vae_size`."""
        return upload(self.context.random.standard_normal((3, *self.settings.vae_shape), np.float32), self.device)

    def gradient(self, variable: Tensor, change: Tensor | None = None) -> Tensor | None:
        """Return the gradient with respect to `variable`, or None for a failed step: a zero or NaN gradient.

        Args:
            variable: The tensor to differentiate by.
            change: The perturbation (3, h, w), computed from `variable`. The default is `variable` itself.
        """
        if change is None:
            change = variable = variable.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(self(change), variable)
        return gradient if self.count_step(gradient) else None

    def count_step(self, gradient: Tensor) -> bool:
        """Count one step on the parts in view, and return whether `gradient` is usable."""
        parts = [part for predictions in self.predictions.values() for part in predictions[0].get_keypoints()]
        return self.context.threat_model.counter.count_step(parts, float(gradient.norm()))

    def create_grid(self, change: Tensor) -> Grid:
        """Return the grid that lays `change` (3, h, w) over the person box."""
        size = change.shape[1], change.shape[2]
        return Grid.from_crops([create_crop_over_box(self.observation.box, size)], size, self._luma)

    def __call__(self, change: Tensor) -> Tensor:
        threat_model = self.context.threat_model
        defense = threat_model.defense
        random = self.context.random
        grid = self.create_grid(change)
        threat_model.count_gradient_queries(1)
        filtered = None
        if defense and has_filter(defense):
            filtered = FilteredFrame.from_frame(self._composite_frame(change, grid), defense, random)
        responses = {}
        if threat_model.access == "query":
            rgb = self._composite_frame(change, grid).cpu().numpy()
            responses = threat_model.query_estimator(rgb, self.observation, random)
        total = 0 * change.sum()
        for predictions in self.predictions.values():
            ensemble: list[dict[Part, Keypoints]] = []
            for prediction in predictions:
                model = prediction.model
                crops = sample_defended_crops(model, model.get_crops(prediction.pose), defense, random)
                model_input = move_to_device(
                    ModelInput.from_crops(prediction, crops, grid, defense, random), self.device
                )
                outputs = model(model_input.compute_levels(self._frame, change[None], filtered))
                if (score := self.score_outputs(outputs, prediction)) is not None:
                    return score
                clean = move_to_device(prediction.get_keypoints(), self.device)
                ensemble.append(
                    {part: model.decode_keypoints(outputs, model_input.transform, clean[part]) for part in clean}
                )
            for part, model_clean in predictions[0].get_keypoints().items():
                members = [keypoints[part] for keypoints in ensemble if part in keypoints]
                total = total + self.score_keypoints(*self._combine_ensemble(model_clean, members, responses))
        return total

    def score_outputs(self, outputs: Outputs, prediction: CleanPrediction) -> Tensor | None:
        """Return the whole objective from a network's raw outputs, or None to sum `score_keypoints` over the parts."""
        return None

    def score_keypoints(self, perturbed: Keypoints, clean: Keypoints) -> Tensor:
        """Return one part's term. `perturbed` holds tensors, and `clean` arrays."""
        return self.context.goal.score(perturbed, move_to_device(clean, self.device))

    def _combine_ensemble(
        self, model_clean: Keypoints, members: list[Keypoints], responses: dict[Part, Keypoints]
    ) -> tuple[Keypoints, Keypoints]:
        """Return the ensemble's mean and its clean reference, with the estimator's values if the layouts match."""
        shape = model_clean.points.shape
        points = torch.stack([member.points for member in members if member.points.shape == shape]).mean(0)
        clean = self.context.threat_model.get_clean_keypoints(self.observation).get(model_clean.part)
        if clean is None or clean.points.shape != shape:
            clean = model_clean
        elif response := responses.get(clean.part):
            points = move_to_device(response.points, self.device) + (points - points.detach())
        return members[0]._replace(points=points), clean

    def _composite_frame(self, change: Tensor, grid: Grid) -> Tensor:
        compositor = Compositor.from_grids([grid], (self._frame.shape[0], self._frame.shape[1]), None, self.device)
        perturbed: Tensor = move_to_device(compositor, self.device).composite(self._frame, [change[None]])
        return perturbed
