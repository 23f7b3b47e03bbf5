"""The base classes of all defenses."""

import copy
import secrets
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.config.plugins import wrap_plugin_errors
from streamer.errors import UserError
from streamer.estimators.base import Estimator, Tracker
from streamer.geometry import Crop, Size
from streamer.pose import Part, Pose


class BackwardApproximation(NamedTuple):
    """A filter's linearization for BPDA: it blurs a small perturbation, except where `passthrough_mask` is 1."""

    sigma: float  # of a Gaussian blur, in pixels
    passthrough_mask: Array | None = None  # (H, W, 3): 1 where the perturbation passes unblurred


class Defense:
    """The identity defense. Override `filter` to preprocess frames, or `tracker` to wrap the estimator.

    `with_landmarks`, `preprocess_frame`, `approximate_backward`, `sample_crop`, `sample_noise` and `estimate` describe
    the defense to an adaptive attack (BPDA and EOT), so that gradient masking is not mistaken for robustness.
    """

    seed: int | None = None  # None draws a secret seed

    def filter(self, rgb: Rgb) -> Rgb:
        """Return the filtered copy of `rgb`, (H, W, 3) uint8. It must be stateless."""
        return rgb

    def tracker(self, estimator: Estimator) -> Tracker:
        """Return a defended tracker of `estimator` with fresh state, for one stream."""
        track = estimator.tracker()
        return lambda rgb, time_s: track(self._apply_filter(rgb), time_s)

    def _apply_filter(self, rgb: Rgb) -> Rgb:
        with wrap_plugin_errors(self):
            filtered = self.filter(rgb)
        if not isinstance(filtered, np.ndarray) or (filtered.shape, filtered.dtype) != (rgb.shape, rgb.dtype):
            raise UserError(f"{type(self).__name__}.filter must return a uint8 array of the shape {rgb.shape}.")
        return filtered

    def with_seed(self, seed: int | None) -> Self:
        """Return a shallow copy that uses `seed`."""
        seeded_copy = copy.copy(self)
        seeded_copy.seed = seed
        return seeded_copy

    def with_landmarks(self, fields: Mapping[str, Any]) -> Self:
        """Return the defense as it filters the frame after an estimate, given as values by `Pose` field name."""
        return self

    def create_rng_factory(self) -> Callable[[float], np.random.Generator]:
        """Return a function from a frame's time in seconds to its RNG. With a seed, all streams get the same draws."""
        seed = secrets.randbits(128) if self.seed is None else self.seed
        return lambda time_s: np.random.default_rng([seed, abs(round(time_s * 1e6))])

    def preprocess_frame(self, rgb: Rgb, rng: np.random.Generator) -> Rgb:
        """Return one sample of the frame (H, W, 3) that the estimator receives for `rgb`."""
        return self.filter(rgb)

    def approximate_backward(self, rgb: Rgb) -> BackwardApproximation | None:
        """Return the linearization of `preprocess_frame` at `rgb`, or None if it is the identity on average."""
        return None

    def sample_crop(self, crop: Crop, rng: np.random.Generator, part: Part = "body") -> Crop:
        """Sample a crop that the estimator receives in place of `crop`. A negative width mirrors a body crop."""
        return crop

    def sample_noise(self, size: Size, rng: np.random.Generator) -> Array | None:
        """Sample the noise (*size, 3), in 8-bit levels, that is added to a crop; None if there is none."""
        return None

    def estimate(self, estimator: Estimator, rgb: Rgb, reference: Pose, rng: np.random.Generator) -> Pose | None:
        """Run one stateless defended estimate on `rgb`, in the crops of `reference`.

        Returns:
            A pose in which only joints, hands, face and blendshapes are valid, or None if no person is found.
        """
        return estimator.estimate_like(self.preprocess_frame(rgb, rng), reference)


class EstimatorWrapperDefense(Defense):
    """A defense that needs the estimator's outputs, and therefore cannot filter a frame on its own."""

    def filter(self, rgb: Rgb) -> Rgb:
        name = type(self).__name__.lower()
        raise UserError(f'{name} acts around the estimator, not on a frame. Use posedrift.defend(estimate, "{name}").')

    def preprocess_frame(self, rgb: Rgb, rng: np.random.Generator) -> Rgb:
        return rgb
