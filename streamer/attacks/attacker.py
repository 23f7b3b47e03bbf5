"""Runs any attack on one stream of frames, within the budget and the query limit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cv2

from streamer.arrays import Array, Rgb
from streamer.attacks.base import Attack
from streamer.attacks.budget import Budget
from streamer.attacks.config import AccessLevel, GuidedConfig
from streamer.attacks.executor import AttackExecutor, AttackSetup
from streamer.attacks.frames import Observation, PerturbedFrame
from streamer.attacks.keyframes import Keyframe
from streamer.attacks.registry import load_attack
from streamer.config.plugins import wrap_plugin_errors
from streamer.defenses.base import Defense
from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.estimators.following import FollowingEstimator
from streamer.geometry import Box, Crop
from streamer.goals.base import Goal
from streamer.goals.registry import load_goal
from streamer.metrics.person_matching import MIN_SAME_PERSON_IOU, match_ground_truth
from streamer.pose import PARTS, GroundTruth, Part, Pose

if TYPE_CHECKING:
    from streamer.attacks.vae import Vae

THUMBNAIL_SIZE = 32, 32
SCENE_CUT_LEVELS = 25  # a larger mean absolute change of the thumbnail is a scene cut


class Attacker:
    """Tracks the person and perturbs each frame. It shares no state with the consumer.

    Args:
        settings: The options of all attacks. The attack receives only those of its `config_type`.
        estimator: The estimator under attack.
        device: `cpu` or `cuda`. The default is the estimator's.
        goal: Replaces `settings.goal`.
        attack: Replaces `settings.attack`.
        defense: The consumer's defense, if the attack is adaptive.
        vae: Replaces the published VAE.
        live: Whether the video keeps playing while the attack works.

    Attributes:
        parts: The parts that are attacked.
        measure: The name of the measure that the goal changes, if any.
        access: The effective access level.
        preparation_notice: Tells the user what the first frame waits for, if that takes long.
    """

    def __init__(
        self,
        settings: GuidedConfig,
        estimator: Estimator,
        *,
        device: str | None = None,
        goal: Goal | None = None,
        attack: Attack | None = None,
        defense: Defense | None = None,
        vae: Vae | None = None,
        live: bool = False,
    ) -> None:
        if estimator.person.choice is None:
            estimator = estimator.following(settings.person)
        allows_subset = goal is None and settings.goal == "all"
        goal = goal or load_goal(settings.goal)
        attack = attack or load_attack(settings.attack)
        self.settings = settings
        self.estimator = estimator
        self.measure = goal.measure
        self.access: AccessLevel = settings.access
        if self.access == "white" and not estimator.has_gradients:
            self.access = "query"
        self._is_guided = attack.is_guided
        self._plugins = [plugin for plugin in (goal, attack, defense) if plugin]
        setup = AttackSetup(
            config=_select_config(settings, attack),
            estimator=estimator,
            access=self.access,
            device=device or estimator.device,
            goal=goal,
            parts=_select_goal_parts(goal, estimator, allows_subset),
            allows_subset=allows_subset,
            defense=defense,
            vae=vae,
            is_live=live,
        )
        self._executor = attack.create_executor(setup)
        self.parts = self._executor.parts
        self.preparation_notice = self._executor.preparation_notice
        self._borrows_tracker = isinstance(estimator, FollowingEstimator) and estimator.borrows_tracker
        needs_pose = attack.is_guided and self.access != "transfer"
        if isinstance(estimator, FollowingEstimator) and self._borrows_tracker and not needs_pose:
            self._tracker = estimator.create_follower()  # gives the same box without running the estimator
        else:
            self._tracker = estimator.tracker(body_only=not needs_pose or self.parts == ("body",))
        self._previous_thumbnail: Array | None = None
        self._previous_box: Box | None = None

    def get_provenance(self) -> dict[str, Any]:
        """Return the access level, the surrogates and the weights' checksums, as config.yaml stores them."""
        surrogates = self._executor.surrogates
        families = {self.estimator.family, *["mediapipe"] * self._borrows_tracker}
        return {
            "access": self.access,
            "guided": self._is_guided,
            "surrogates": [surrogate.name for surrogate in surrogates],
            "surrogates_share_family": any(surrogate.family in families for surrogate in surrogates),
            "checksums": self.estimator.checksums | self._executor.checksums,
        }

    def perturb(
        self,
        rgb: Rgb,
        time_s: float = 0.0,
        truth: Sequence[GroundTruth] = (),
        crop: Crop | None = None,
        box: Box | None = None,
    ) -> PerturbedFrame:
        """Perturb the next frame of the stream, or a single image as the paper does.

        Args:
            rgb: The clean frame (H, W, 3).
            time_s: Its time on the source's clock.
            truth: The annotated people in it.
            crop: If given, the image stands alone: it is estimated in this crop, and windows have no limit.
            box: With `crop`, it replaces the person box.
        """
        if crop is None:
            observation = self.observe_frame(rgb, time_s, truth)
        else:
            observation = self._observe_single_image(rgb, truth, crop, box)
        if observation is None:
            return PerturbedFrame(rgb, None, self._executor.counter.end_frame())
        return self.perturb_observation(observation, limit_windows=crop is None)

    def perturb_observation(self, observation: Observation, *, limit_windows: bool = True) -> PerturbedFrame:
        """Perturb a frame that `observe_frame` has tracked."""
        budget = Budget.from_psnr(self.settings.psnr, observation.box, limit_windows=limit_windows)
        with wrap_plugin_errors(*self._plugins):
            rgb, yuv = self._executor.perturb_frame(observation, budget)
        return PerturbedFrame(rgb, observation.box, self._executor.counter.end_frame(), yuv)

    def compute_keyframe(self, rgb: Rgb, time_s: float, truth: Sequence[GroundTruth] = ()) -> Keyframe:
        """Like `perturb`, but return the perturbation for `render_frame` to apply to this and neighbouring frames."""
        observation = self.observe_frame(rgb, time_s, truth, is_keyframe=True)
        if observation is None:
            return Keyframe(None, None, self._executor.counter.end_frame(), time_s)
        budget = Budget.from_psnr(self.settings.psnr, observation.box)
        with wrap_plugin_errors(*self._plugins):
            perturbation = self._executor.compute_perturbation(observation, budget)
        stats = self._executor.counter.end_frame()
        return Keyframe(observation.box, perturbation, stats, time_s, observation.is_restart)

    def close(self) -> None:
        """Release the attack's networks and threads."""
        self._executor = AttackExecutor()

    def observe_frame(
        self, rgb: Rgb, time_s: float, truth: Sequence[GroundTruth] = (), *, is_keyframe: bool = False
    ) -> Observation | None:
        """Track the person in the next clean frame. Return None if nobody is in view."""
        thumbnail = cv2.resize(rgb[::4, ::4], THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        previous_thumbnail = self._previous_thumbnail
        previous_box = self._previous_box
        self.estimator.person.annotate(time_s, truth)
        truth = self.estimator.person.filter_ground_truth(truth)
        pose = self._tracker(rgb, time_s)
        self._previous_thumbnail = thumbnail
        self._previous_box = pose.box if pose else None
        self._executor.counter.stats.clean_queries += 1
        if pose is None:
            return None
        if is_keyframe:  # the tracker's crops come from the previous keyframe; a consumer's are more recent
            pose = self.estimator.predict_crops(pose)
        is_restart = (
            previous_thumbnail is None
            or previous_box is None
            or float(cv2.absdiff(thumbnail, previous_thumbnail).mean()) > SCENE_CUT_LEVELS
            or previous_box.compute_iou(pose.box) < MIN_SAME_PERSON_IOU
        )
        return Observation(
            rgb, time_s, pose.box, self._disclose_pose(pose), match_ground_truth(pose, truth), is_restart
        )

    def _observe_single_image(
        self, rgb: Rgb, truth: Sequence[GroundTruth], crop: Crop, box: Box | None
    ) -> Observation | None:
        pose = self.estimator.estimate(rgb, crop)
        self._executor.counter.stats.clean_queries += 1
        if pose is None:
            return None
        box = (box or pose.box).clip_to_frame((rgb.shape[0], rgb.shape[1]))
        person = truth[0] if len(truth) == 1 else match_ground_truth(pose, truth)
        return Observation(rgb, 0.0, box, self._disclose_pose(pose), person) if box.area else None

    def _disclose_pose(self, pose: Pose) -> Pose | None:
        return None if self.access == "transfer" else pose


def _select_config(settings: GuidedConfig, attack: Attack) -> Any:
    """Return only the options that `attack` declares, so that it cannot read one that a sweep takes for unread."""
    if attack.config_type is None:
        return settings
    return attack.config_type(
        **{name: getattr(settings, name) for name in attack.config_type.model_fields if hasattr(settings, name)}
    )


def _select_goal_parts(goal: Goal, estimator: Estimator, allows_subset: bool) -> tuple[Part, ...]:
    goal_parts = getattr(goal, "parts", ())
    if isinstance(goal_parts, str) or not goal_parts or not set(goal_parts) <= set(PARTS):
        raise UserError(f"{type(goal).__name__}.parts must be a tuple with some of {', '.join(PARTS)}.")
    missing = [part for part in goal_parts if part not in estimator.parts]
    if missing and not allows_subset:
        available = " and ".join(estimator.parts)
        raise UserError(
            f"The goal aims at the {missing[0]}, and {estimator.name} gives only {available}. Use --goal all."
        )
    return tuple(part for part in PARTS if part in goal_parts and part not in missing)
