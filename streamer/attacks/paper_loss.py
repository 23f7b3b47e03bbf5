"""The loss of the UBA paper (Eq. 19), which its method and its baselines maximize."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamer.attacks.objective import Objective
from streamer.attacks.threat_model import CleanPrediction
from streamer.estimators.base import Outputs
from streamer.goals.base import Keypoints
from streamer.metrics.limbs import extract_limbs, get_visible_limb_mask
from streamer.pose import PARTS
from streamer.runtime.tensors import move_to_device


class PaperLoss(Objective[Any]):
    """The squared distance from the ground truth or, without any, from the clean estimate.

    It is taken on SMPL-X parameters where the network outputs them, and else on keypoints. The paper has no targeted
    goals, so those keep their own score.
    """

    def score_outputs(self, outputs: Outputs, prediction: CleanPrediction) -> Tensor | None:
        if outputs.parameters is None:
            return None
        goal = self.context.goal
        defense = self.context.threat_model.defense
        crop = prediction.pose.crop
        target = (self.observation.truth or self.observation.pose or prediction.pose).smplx
        is_same_crop = (
            defense is None or defense.sample_crop(crop, self.context.random) == crop
        )  # parameters depend on it
        if not (target and goal.is_untargeted and goal.parts == PARTS and is_same_crop):
            return None
        parameters = np.concatenate([target.rotations.ravel(), target.betas, target.expression])
        return torch.sub(outputs.parameters[0], move_to_device(parameters, self.device)).square().sum()

    def score_keypoints(self, perturbed: Keypoints, clean: Keypoints) -> Tensor:
        if not self.context.goal.is_untargeted:
            return super().score_keypoints(perturbed, clean)
        target, visible = move_to_device(self._select_target(clean), self.device)
        distance: Tensor = ((perturbed.points - target).square().sum(-1) * visible).sum()
        return distance

    def _select_target(self, clean: Keypoints) -> tuple[Any, Any]:
        truth = self.observation.truth
        prediction = next(iter(self.predictions.values()))[0]
        if clean.part != "body" or not truth or prediction.model.estimator.unit == "px":
            return clean.points, clean.visible
        return extract_limbs(truth), get_visible_limb_mask(self.observation.pose or prediction.pose, truth)[:, 0]
