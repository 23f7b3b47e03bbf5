"""Each goal on real networks: a tracker of its own sees the chosen pose in the perturbed video."""

from types import MappingProxyType

import numpy as np
import pytest

from streamer.attacks.attacker import Attacker
from streamer.config.settings import AttackSettings
from streamer.errors import UserError
from streamer.estimators.base import Estimator
from streamer.goals.base import Goal
from streamer.goals.drift import Drift, FlipSides
from streamer.goals.registry import GOALS, load_goal
from streamer.metrics.limbs import extract_limbs
from streamer.metrics.measures import compute_lid_gap, compute_lip_gap, compute_reach, compute_wrist_height

MEASURES = {  # each in metres, with the minimum increase that the goal must cause
    "open-mouth": (lambda pose: compute_lip_gap(pose.face), 0.005),
    "shut-eyes": (lambda pose: -compute_lid_gap(pose.face), 0.002),
    "fist": (lambda pose: -np.nanmean(compute_reach(pose.hands)), 0.01),
    "open-hand": (lambda pose: np.nanmean(compute_reach(pose.hands)), 0.01),
    "raise-left-hand": (lambda pose: compute_wrist_height(extract_limbs(pose), "left"), 0.02),
    "raise-right-hand": (lambda pose: compute_wrist_height(extract_limbs(pose), "right"), 0.02),
}


def track_clean_and_perturbed(estimator, rgb, frame_count=4, goal_object=None, **settings):
    """Return both poses for each frame of a still image."""
    attacker = Attacker(AttackSettings(start="noise", **settings), estimator, goal=goal_object)
    control = estimator.tracker()
    track = estimator.tracker()
    return [(control(rgb, n / 30), track(attacker.perturb(rgb, n / 30).rgb, n / 30)) for n in range(frame_count)]


@pytest.mark.parametrize("goal", MEASURES)
def test_a_chosen_pose_raises_its_measure(goal, mediapipe, demo_frames):
    measure, min_increase = MEASURES[goal]
    clean, perturbed = track_clean_and_perturbed(mediapipe, demo_frames[20].rgb, goal=goal)[-1]
    assert measure(perturbed) - measure(clean) > min_increase


@pytest.mark.parametrize(("attack", "access"), [("pgd", "white"), ("stream", "query"), ("stream", "transfer")])
def test_a_goal_works_with_other_attacks_and_access(attack, access, mediapipe, demo_frames):
    """Without the estimator's gradients a single frame's effect varies tenfold, so the mean is compared."""
    measure, _ = MEASURES["open-hand"]
    poses = track_clean_and_perturbed(mediapipe, demo_frames[20].rgb, goal="open-hand", attack=attack, access=access)
    assert np.mean([measure(perturbed) - measure(clean) for clean, perturbed in poses]) > 0.003


def test_hide_hands_loses_a_hand(mediapipe, demo_frames):
    rgb = demo_frames[20].rgb
    attacker = Attacker(AttackSettings(start="noise", goal="hide-hands"), mediapipe)
    clean = mediapipe.tracker()
    *_, (pose, perturbed_rgb) = ((clean(rgb, n / 30), attacker.perturb(rgb, n / 30).rgb) for n in range(6))
    assert np.isfinite(pose.hands).all() and np.isnan(mediapipe.estimate_like(perturbed_rgb, pose).hands).any()


def test_a_users_goal_is_a_few_lines(mediapipe, demo_frames):
    class Smile(Goal):
        parts = ("face",)

        def score(self, perturbed, clean):
            return (perturbed.points[61] - perturbed.points[291]).norm()

    clean, perturbed = track_clean_and_perturbed(mediapipe, demo_frames[20].rgb, goal_object=Smile())[-1]
    assert (
        np.linalg.norm(perturbed.face[61] - perturbed.face[291])
        > np.linalg.norm(clean.face[61] - clean.face[291]) + 0.005
    )


def test_sides_are_flipped_only_where_the_knees_are_in_view(mediapipe, demo_frames):
    rgb = demo_frames[0].rgb
    whole, upper = (mediapipe.tracker()(np.ascontiguousarray(image), 0) for image in (rgb, rgb[:270]))
    assert [isinstance(Drift("body").list_subgoals("body", pose)[0].goal, FlipSides) for pose in (whole, upper)] == [
        True,
        False,
    ]


class BodyOnly(Estimator):
    name = family = "mine"
    device = "cpu"
    checksums = MappingProxyType({})
    tracker = locate = estimate = lambda *_, **__: None


def test_an_unknown_goal_lists_the_known_ones(mediapipe):
    with pytest.raises(UserError) as error:
        Attacker(AttackSettings(goal="yawn"), mediapipe)
    assert all(name in str(error.value) for name in GOALS)


@pytest.mark.parametrize("goal", ["face", "hands", "fist", "open-mouth"])
def test_a_goal_for_a_part_that_the_estimator_lacks_is_refused_and_all_is_not(goal):
    with pytest.raises(UserError, match="mine gives only body"):
        Attacker(AttackSettings(goal=goal), BodyOnly())
    assert Attacker(AttackSettings(start="noise"), BodyOnly()).parts == ("body",)


@pytest.mark.parametrize("access", ["transfer", "query"])
def test_the_estimators_own_face_network_is_never_its_surrogate(access, mediapipe):
    with pytest.raises(UserError, match="no surrogate has a network for the face"):
        Attacker(AttackSettings(goal="open-mouth", access=access, start="noise"), mediapipe)
    assert Attacker(AttackSettings(access=access, start="noise"), mediapipe).parts == ("body", "hands")


@pytest.mark.parametrize("part", ["body", "hands", "face"])
def test_each_subgoals_name_selects_it_alone(part, mediapipe, demo_frames):
    pose = mediapipe.tracker()(demo_frames[0].rgb, 0)
    for subgoal in Drift(part).list_subgoals(part, pose):
        selected = load_goal(subgoal.name).list_subgoals(part, pose)[0].goal
        assert (type(selected), vars(selected)) == (type(subgoal.goal), vars(subgoal.goal))
