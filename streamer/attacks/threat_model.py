"""The threat model: hands out gradients and query results according to the access level, and counts them."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from streamer.arrays import Rgb
from streamer.attacks.executor import AttackSetup
from streamer.attacks.frames import Observation
from streamer.attacks.model import AttackModel, extract_keypoints, get_metres_per_unit
from streamer.attacks.stats import QueryCounter
from streamer.defenses.base import Defense
from streamer.errors import UserError
from streamer.estimators.base import Estimator, Network, Tracker
from streamer.estimators.gradients import FusedNetwork
from streamer.estimators.registry import load_estimator
from streamer.geometry import Box
from streamer.goals.base import Keypoints
from streamer.metrics.person_matching import MIN_SAME_PERSON_IOU
from streamer.pose import Part, Pose

DEFAULT_SURROGATES = ("mediapipe-lite", "mediapipe", "mediapipe-heavy")  # the fastest first
Parts = tuple[Part, ...]
TrackerKey = tuple[type, str]


class CleanPrediction(NamedTuple):
    """A model, with its own estimator's pose for the clean frame."""

    model: AttackModel
    pose: Pose

    def get_keypoints(self) -> dict[Part, Keypoints]:
        """Return the keypoints, as arrays, of the model's parts that are in view."""
        return _extract_parts(self.pose, self.model.parts, get_metres_per_unit(self.model.estimator, self.pose))


class ThreatModel:
    """What an attack may learn about the estimator.

    Args:
        setup: The estimator, the access level and the known defense.
        parts: The parts for which gradients are needed; empty for an unguided attack.

    Attributes:
        ensembles: For each set of parts that one network outputs, the models whose gradients may be used.
    """

    def __init__(self, setup: AttackSetup, parts: Parts) -> None:
        estimator = setup.estimator
        self.access = setup.access
        self.device = setup.device
        self.defense = setup.defense
        self.counter = QueryCounter(setup.config.queries if parts and self.access != "transfer" else 0)
        self.ensembles: dict[Parts, list[AttackModel]] = {}
        self._estimator = estimator
        self._surrogate_trackers: dict[TrackerKey, Tracker] = {}
        if not parts:
            return
        seen_checksums: set[object] = set()
        for source in [estimator] if self.access == "white" else _load_surrogates(setup):
            for model in _create_models(source, parts, self.device):
                checksum = getattr(model.network, "checksum", id(model.network))
                # A surrogate with the estimator's own weights would be white access under another name.
                is_related = source is not estimator and source.family == estimator.family
                if checksum in seen_checksums or (is_related and checksum in estimator.checksums.values()):
                    continue
                seen_checksums.add(checksum)
                if model.parts in self.ensembles or not set(model.parts) & set(self.parts):
                    self.ensembles.setdefault(model.parts, []).append(model)

    @property
    def parts(self) -> Parts:
        """The parts for which there are gradients."""
        return tuple(part for parts in self.ensembles for part in parts)

    @property
    def models(self) -> list[AttackModel]:
        return [model for models in self.ensembles.values() for model in models]

    @property
    def surrogates(self) -> list[Estimator]:
        return [] if self.access == "white" else list(dict.fromkeys(model.estimator for model in self.models))

    def predict_clean(self, observation: Observation) -> dict[Parts, list[CleanPrediction]]:
        """Return the clean predictions of each ensemble whose parts are in view.

        If no surrogate finds the person, that counts as a failed step.
        """
        if self.access == "white":
            poses = {_get_tracker_key(self._estimator): observation.pose}
        else:
            poses = self._track_with_surrogates(observation)
        if self.defense and (located_pose := next(filter(None, poses.values()), None)):
            self.defense = self.defense.with_landmarks(vars(located_pose))
        if not any(poses.values()):
            self.counter.count_step((), 0)
        in_view = {}
        for parts, models in self.ensembles.items():
            predictions = [
                CleanPrediction(model, pose) for model in models if (pose := poses[_get_tracker_key(model.estimator)])
            ]
            if predictions := [prediction for prediction in predictions if prediction.get_keypoints()]:
                in_view[parts] = predictions
        return in_view

    def count_gradient_queries(self, count: int) -> None:
        """Count `count` perturbed frames before the models see them. Those that only surrogates see are free."""
        if self.access == "white":
            self.counter.count_queries(count)

    def get_clean_keypoints(self, observation: Observation) -> dict[Part, Keypoints]:
        """Return the estimator's keypoints for the clean frame, or none if the access level withholds them."""
        pose = observation.pose
        return _extract_parts(pose, self.parts, get_metres_per_unit(self._estimator, pose)) if pose else {}

    def query_estimator(self, rgb: Rgb, observation: Observation, random: np.random.Generator) -> dict[Part, Keypoints]:
        """Spend one query: return the estimator's keypoints for `rgb` (H, W, 3) in the clean frame's crops."""
        self.counter.count_queries(1)
        clean_pose = observation.pose
        assert clean_pose
        if self.parts == ("body",):  # the other parts' networks need not run
            clean_pose = replace(clean_pose, hand_crops=(None, None), face_crop=None)
        pose = (self.defense or Defense()).estimate(self._estimator, rgb, clean_pose, random)
        return _extract_parts(pose, self.parts, get_metres_per_unit(self._estimator, clean_pose)) if pose else {}

    def _track_with_surrogates(self, observation: Observation) -> dict[TrackerKey, Pose | None]:
        """The first surrogate of each class and family chooses the crops for the others."""
        poses: dict[TrackerKey, Pose | None] = {}
        for surrogate in self.surrogates:
            if (key := _get_tracker_key(surrogate)) in poses:
                continue
            if observation.is_restart or key not in self._surrogate_trackers:
                follower = surrogate.following(self._estimator.person) if surrogate.chooses_person else surrogate
                self._surrogate_trackers[key] = follower.tracker(body_only=self.parts == ("body",))
            pose = self._surrogate_trackers[key](observation.rgb, observation.time_s)
            if "body" in surrogate.parts and not (pose and self._is_same_person(pose.box, observation.box)):
                crop = surrogate.locate(observation.rgb, observation.box)
                pose = surrogate.estimate(observation.rgb, crop) if crop else None
            poses[key] = pose
        return poses

    def _is_same_person(self, surrogate_box: Box, estimator_box: Box) -> bool:
        """The box of an estimator without a body bounds only a face or hands, so any overlap suffices there."""
        iou = surrogate_box.compute_iou(estimator_box)
        return iou >= MIN_SAME_PERSON_IOU if "body" in self._estimator.parts else iou > 0


def _get_tracker_key(estimator: Estimator) -> TrackerKey:
    return type(estimator), estimator.family


def _extract_parts(pose: Pose, parts: Parts, scale: float) -> dict[Part, Keypoints]:
    return {part: keypoints for part in parts if (keypoints := extract_keypoints(pose, part, scale))}


_load_cached_estimator = cache(load_estimator)


def _load_surrogates(setup: AttackSetup) -> list[Estimator]:
    if setup.config.surrogates is None:
        return [
            _load_cached_estimator(name, setup.device) for name in DEFAULT_SURROGATES if name != setup.estimator.name
        ]
    surrogates = [_load_cached_estimator(name.strip(), setup.device) for name in setup.config.surrogates.split(",")]
    if unusable := [surrogate.name for surrogate in surrogates if not surrogate.has_gradients]:
        raise UserError(f"{unusable[0]} has no gradients, so it cannot be a surrogate. Name another in --surrogates.")
    return surrogates


def _create_models(estimator: Estimator, parts: Parts, device: str) -> list[AttackModel]:
    """Return one model for each distinct network of `estimator` that outputs any of `parts`."""
    networks = estimator.networks()
    models = []
    for network in {id(network): network for part, network in networks.items() if part in parts}.values():
        network_parts = tuple(part for part in parts if networks.get(part) is network)
        if network_parts != ("body",) and not isinstance(network, FusedNetwork):
            network_parts = _probe_output_parts(network, network_parts, device)
        if network_parts:
            has_own_crops = network is not networks.get("body")
            models.append(AttackModel(estimator, network, network_parts, has_own_crops=has_own_crops))
    return models


@torch.no_grad()
def _probe_output_parts(network: Network, parts: Parts, device: str) -> Parts:
    """An estimator may give hands and a face, yet have gradients for the body alone."""
    outputs = network(torch.zeros(1, 3, *network.size, device=device))
    outputs_by_part = {"body": outputs.joints, "hands": outputs.hands, "face": outputs.face}
    return tuple(part for part in parts if outputs_by_part[part] is not None)
