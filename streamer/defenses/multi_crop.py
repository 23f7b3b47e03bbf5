"""Defenses that aggregate several estimates on random crops, which an attacker cannot predict."""

from dataclasses import replace

import numpy as np

from streamer.arrays import Array, Rgb
from streamer.defenses.base import EstimatorWrapperDefense
from streamer.defenses.crop_mosaic import CropMosaic
from streamer.defenses.temporal import Guard
from streamer.estimators.base import Estimator, Tracker
from streamer.geometry import Crop, Size
from streamer.pose import HIPS, Part, Pose


class Jitter(EstimatorWrapperDefense):
    """The mean estimate over `VIEW_COUNT` jittered crops."""

    VIEW_COUNT = 5

    def sample_crop(self, crop: Crop, rng: np.random.Generator, part: Part = "body") -> Crop:
        return crop.jitter(rng.normal(size=4) * (0.02, 0.02, 0.05, 0.05))

    def estimate(self, estimator: Estimator, rgb: Rgb, reference: Pose, rng: np.random.Generator) -> Pose | None:
        mosaic = CropMosaic(rgb, reference)
        return mosaic.estimate(estimator, self.sample_noise((mosaic.image.shape[0], mosaic.image.shape[1]), rng))

    def preprocess_for_tracker(self, rgb: Rgb, rng: np.random.Generator) -> Rgb:
        """Return the frame (H, W, 3) on which the tracker selects the crops."""
        return rgb

    def aggregate_views(self, views: Array) -> Array:
        """Reduce the views' estimates (V, ...) over the first axis."""
        return np.asarray(views.mean(0))

    def tracker(self, estimator: Estimator) -> Tracker:
        base_tracker = estimator.tracker()
        create_rng = self.create_rng_factory()

        def track(rgb: Rgb, time_s: float) -> Pose | None:
            rng = create_rng(time_s)
            pose = base_tracker(self.preprocess_for_tracker(rgb, rng), time_s)
            if pose is None:
                return None
            views = [self.estimate(estimator, rgb, self._sample_crops(pose, rng), rng) for _ in range(self.VIEW_COUNT)]
            return self._aggregate_poses(pose, [view for view in views if view], estimator.unit == "mm")

        return track

    def _sample_crops(self, pose: Pose, rng: np.random.Generator) -> Pose:
        """Return `pose` with sampled crops. Each has its own RNG, so a missing hand alters no other draw."""
        crops: list[tuple[Crop | None, Part]] = [(pose.crop, "body"), (pose.face_crop, "face")]
        crops += [(crop, "hands") for crop in pose.hand_crops]
        sampled = {
            crop: self.sample_crop(crop, crop_rng, part)
            for (crop, part), crop_rng in zip(crops, rng.spawn(4), strict=True)
            if crop
        }
        left, right, face = (sampled[crop] if crop else None for crop in (*pose.hand_crops, pose.face_crop))
        return replace(pose, crop=sampled[pose.crop], hand_crops=(left, right), face_crop=face)

    def _aggregate_poses(self, tracked: Pose, views: list[Pose], align_centers: bool) -> Pose:
        """Aggregate `views`. The tracker's estimate of a part is used only if no view found that part."""

        def aggregate(
            tracked: Array, views: list[Array | None], center_indices: list[int] | slice | None = None
        ) -> Array:
            valid = [view for view in views if view is not None and np.isfinite(view).any()]
            if not valid or not np.isfinite(tracked).any():
                return tracked
            if center_indices is not None and align_centers:
                valid = [view - view[center_indices].mean(0) + tracked[center_indices].mean(0) for view in valid]
            return self.aggregate_views(np.stack(valid))

        hips = [index for index, name in enumerate(tracked.joint_names) if name in HIPS]
        pose = replace(tracked, joints=aggregate(tracked.joints, [view.joints for view in views], hips), smplx=None)
        if tracked.hands is not None:
            pairs = [view.hands for view in views if view.hands is not None]
            hands = [
                aggregate(hand, [pair[side] for pair in pairs], slice(None)) for side, hand in enumerate(tracked.hands)
            ]
            pose = replace(pose, hands=np.stack(hands))
        if tracked.face is not None:
            pose = replace(pose, face=aggregate(tracked.face, [view.face for view in views], slice(None)))
        if tracked.blendshapes:
            weights = [np.array([*view.blendshapes.values()]) for view in (tracked, *views) if view.blendshapes]
            aggregated = aggregate(weights[0], [*weights[1:]]).tolist()
            pose = replace(pose, blendshapes=dict(zip(tracked.blendshapes, aggregated, strict=True)))
        return pose


class Best(Jitter):
    """Masks a perturbation with fresh noise in each of many views, and averages that noise out.

    A deterministic filter always passes some perturbation, which an adaptive attack will find. Random noise does not.
    """

    VIEW_COUNT = 12
    MIRROR_PROBABILITY = 0.75
    JITTER_RANGES = np.array([0.07, 0.07, 0.03, 0.1])  # see `Crop.jittered`
    CHROMA_NOISE_STD = 12  # 8-bit levels, independent for each channel
    LUMA_NOISE_STD = 9  # 8-bit levels, common to all channels

    def sample_crop(self, crop: Crop, rng: np.random.Generator, part: Part = "body") -> Crop:
        jittered = crop.jitter(rng.uniform(-self.JITTER_RANGES, self.JITTER_RANGES))
        return (
            jittered._replace(width=-jittered.width)
            if part == "body" and rng.random() < self.MIRROR_PROBABILITY
            else jittered
        )

    def sample_noise(self, size: Size, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((*size, 4), np.float32)
        return self.CHROMA_NOISE_STD * noise[..., :3] + self.LUMA_NOISE_STD * noise[..., 3:]

    def preprocess_for_tracker(self, rgb: Rgb, rng: np.random.Generator) -> Rgb:
        """Apply `Guard`'s preprocessing: an attacked tracker can swap the hand crops, which no view can correct."""
        return Guard().preprocess_frame(rgb, rng)

    def aggregate_views(self, views: Array) -> Array:
        """Return the interquartile mean over the first axis."""
        return np.asarray(np.sort(views, 0)[len(views) // 4 : len(views) - len(views) // 4].mean(0))
