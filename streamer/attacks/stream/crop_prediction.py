"""Predicts the consumer's body crop, which follows the perturbed video rather than the clean one.

A perturbation shrinks that crop by a few percent, and thereby loses a sixth of its effect. Hands and face gain nothing
from a prediction.
"""

import math
from collections.abc import Sequence

from torch import Tensor

from streamer.attacks.threat_model import CleanPrediction
from streamer.estimators.gradients import CropPredictor, FusedNetwork
from streamer.geometry import Crop

# A prediction further from the clean crop than these is discarded, and the predictor restarts.
MAX_OFFSET = 0.25  # in crop sides
MAX_SCALE_RATIO = 1.5


class ConsumerCropPredictor:
    """Applies the estimator's own rule for the next crop to the outputs of a frame's last step. It costs no query."""

    def __init__(self) -> None:
        self._predict: CropPredictor | None = None
        self._next_crop: Crop | None = None

    def predict_crop(self, prediction: CleanPrediction) -> Crop | None:
        """Return the crop for the frame after the observed one, or None if there is no plausible prediction."""
        crop = self._next_crop
        clean_crop = prediction.pose.crop
        self._next_crop = None
        if (
            crop
            and math.dist(crop[:2], clean_crop[:2]) < MAX_OFFSET * clean_crop.width
            and abs(math.log(crop.width / clean_crop.width)) < math.log(MAX_SCALE_RATIO)
        ):
            return crop
        network = prediction.model.network
        self._predict = network.create_crop_predictor() if isinstance(network, FusedNetwork) else None
        return None

    def observe_outputs(self, input_crop: Crop | None, tracking: Sequence[Tensor], time_s: float) -> None:
        """Take the network's `tracking` outputs for `input_crop` in the frame at `time_s`."""
        if self._predict and input_crop and tracking:
            self._next_crop = self._predict([head[0].cpu().numpy() for head in tracking], input_crop, time_s)
