from dataclasses import replace

import numpy as np
import pytest

from streamer.geometry import Box
from streamer.metrics.frame_record import Readings, StreamPoses
from streamer.metrics.frame_scorer import FrameScorer
from streamer.metrics.link_quality import compute_link_psnr_db, sample_luma
from streamer.pose import LIMBS, PARTS, GroundTruth, compute_flip_indices
from streamer.relay.local import LocalRelay
from tests.metrics.samples import (
    FACE,
    HANDS,
    compute_verdict,
    make_pose,
    make_record,
    make_stretch,
    make_whole_body_pose,
)

SIZE = 480, 640


def add_score(scorer, record, poses, *arguments, **options):
    return record.model_copy(update=dict(scorer.score_frame(record, poses, *arguments, **options)))


def score_poses(control, perturbed, floor=None, truth=(), with_floor=True, **fields):
    record = make_record(0, "skipped", stretch=make_stretch(**fields))
    poses = StreamPoses(SIZE, control, perturbed, floor=floor)
    return add_score(FrameScorer(), record, poses, truth, with_floor=with_floor)


def create_one_handed_pose(side):
    hands = HANDS.copy()
    hands[1 - side] = np.nan
    return make_whole_body_pose(hands=hands)


def test_each_part_has_a_drift_and_a_floor_about_its_own_centre():
    hands = HANDS.copy()
    hands[:, 1:, 0] += 0.005
    record = score_poses(
        make_whole_body_pose(), make_whole_body_pose(0.12, hands + 1, FACE + 1), make_whole_body_pose(0.012)
    )
    assert (record.status, record.flipped, record.parts["hands"].found) == ("ok", False, 2)
    assert [record.parts[part].drift for part in PARTS] == pytest.approx([10, 5, 0], abs=1e-4)
    assert [record.parts[part].floor for part in PARTS] == pytest.approx([1, 0, 0], abs=1e-4)
    assert (record.drift_mm, record.hands_drift_mm) == pytest.approx((10, 5))


def test_joints_that_the_control_does_not_see_do_not_count():
    unseen = replace(make_pose(), visible=np.array([name != "left_wrist" for name in LIMBS]))
    assert score_poses(unseen, make_pose(0.3)).drift_mm == 0


def test_a_flip_is_reported_with_the_drift_after_undoing_it():
    lifted = make_pose(0.12)
    record = score_poses(make_pose(), replace(lifted, joints=lifted.joints[compute_flip_indices(LIMBS)]))
    assert record.flipped and record.drift_mm > 300 and record.unflipped_drift == pytest.approx(10)


def test_an_erased_part_is_lost_and_never_a_drift_of_zero():
    record = score_poses(make_whole_body_pose(), replace(create_one_handed_pose(0), face=None), floor=make_pose())
    hands = record.parts["hands"]
    face = record.parts["face"]
    assert (hands.found, hands.lost, hands.floor_lost, hands.floor) == (2, 1, 2, None)
    assert (face.lost, face.floor_lost, face.drift) == (1, 1, None)


def test_a_hand_on_the_other_side_is_lost():
    both = make_whole_body_pose()
    exchanged = replace(both, hands=both.hands[::-1], hands_px=both.hands_px[::-1])
    assert score_poses(both, exchanged).parts["hands"].lost == 2
    assert score_poses(create_one_handed_pose(0), exchanged).parts["hands"].lost == 1
    assert score_poses(create_one_handed_pose(0), create_one_handed_pose(1)).parts["hands"].drift is None
    touching = replace(both, hands_px=both.hands_px[[0, 0]] + np.array([0, 2])[:, None, None])
    assert score_poses(touching, replace(touching, hands_px=touching.hands_px[::-1])).parts["hands"].lost == 0


def test_someone_else_or_nobody_loses_every_part():
    for other, status in [
        (None, "lost_perturbed"),
        (replace(make_whole_body_pose(), box=Box(0, 0, 50, 50)), "swapped"),
    ]:
        record = score_poses(make_whole_body_pose(), other, make_whole_body_pose())
        assert record.status == status
        assert [(score.lost, score.floor_lost, score.drift) for score in record.parts.values()] == [
            (n, 0, None) for n in (1, 2, 1)
        ]
    for control, status in [(None, "lost_control"), (make_pose(sure=False), "unsure")]:
        assert (score_poses(control, make_pose()).status, score_poses(control, make_pose()).parts) == (status, {})


def test_a_floor_that_was_not_estimated_is_no_loss():
    assert score_poses(make_pose(), make_pose(), with_floor=False).parts["body"].floor_lost is None


def test_an_estimator_with_no_body_has_its_face_and_blendshapes():
    def create_face_pose(jaw):
        mesh = FACE.copy()
        mesh[14] = mesh[13] + (0, jaw / 50, 0)
        bodiless = {"joint_names": (), "joints": np.empty((0, 3)), "visible": np.empty(0, bool), "pixels": None}
        return replace(make_pose(face=mesh, blendshapes={"jawOpen": jaw}), **bodiless)

    record = score_poses(
        create_face_pose(0.1), create_face_pose(0.6), create_face_pose(0.15), parts=("face",), measure="mouth"
    )
    assert (list(record.parts), record.flipped, record.drift_mm) == (["face"], None, None)
    assert record.blendshapes == {"jawOpen": Readings(0.1, 0.15, 0.6)}
    assert record.measure == pytest.approx((2, 3, 12))


@pytest.mark.parametrize(
    ("name", "perturbed", "change"),
    [
        ("left_wrist", make_whole_body_pose(0.1), 100),
        ("right_wrist", make_whole_body_pose(0.1), 0),
        ("hands_found", create_one_handed_pose(0), -1),
    ]
    + [(name, create_one_handed_pose(0), 0) for name in ("reach", "eyes")],
)
def test_a_measure_uses_only_instances_found_in_both_streams(name, perturbed, change):
    control, floor, after = score_poses(make_whole_body_pose(), perturbed, make_whole_body_pose(), measure=name).measure
    assert (floor - control, after - control) == pytest.approx((0, change), abs=1e-4)


def test_a_2d_drift_is_pixels_in_the_frame_and_has_no_error():
    flat = replace(make_pose(), joints=np.column_stack([make_pose().pixels, np.zeros(12)]))
    truth = [GroundTruth(LIMBS, make_pose().joints, make_pose().box)]
    record = score_poses(flat, replace(flat, joints=flat.joints + np.array([3, 4, 0])), truth=truth, unit="px")
    assert (record.parts["body"].drift, record.person_px) == pytest.approx((5, 430))
    assert record.drift_mm is record.error_control_mm is None
    assert score_poses(make_pose(), make_pose(0.12), truth=truth).error_perturbed_mm == pytest.approx(10)


@pytest.mark.parametrize(
    ("walks", "follows", "frozen"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_a_fixed_pose_is_frozen_only_while_the_image_changes(walks, follows, frozen):
    scorer = FrameScorer()
    records = []
    random = np.random.default_rng(0)
    for frame in range(20):
        rgb = random.integers(90, 110, (120, 160, 3), np.uint8)
        rgb[20:100, 50 + frame * walks :][:, :20] = 200
        same = make_pose(0.02 * frame * follows + random.normal(0, 1e-4))
        poses = StreamPoses((120, 160), same, same, floor=same)
        records.append(add_score(scorer, make_record(frame, psnr_db=47), poses, control_rgb=rgb))
    assert ("frozen" in compute_verdict(records, 40).reason) == frozen


def test_link_quality_detects_too_low_a_bitrate():
    coarse = np.random.default_rng(0).integers(0, 256, (10, 30, 40, 1), np.uint8)
    frames = coarse.repeat(4, 1).repeat(4, 2).repeat(3, 3)

    def compute_link_verdict(bitrate):
        relay = LocalRelay(bitrate, 30)
        scorer = FrameScorer()
        records = []
        for index, rgb in enumerate(frames):
            poses = StreamPoses(SIZE, make_pose(index / 10), make_pose(index / 10), floor=make_pose())
            images = {"control_rgb": relay(rgb), "source_luma": sample_luma(rgb, index)}
            records.append(add_score(scorer, make_record(index, psnr_db=47, queries=1), poses, **images))
        return compute_verdict(records, 40)

    assert compute_link_verdict(5_000_000).passed and "The link wrecked" in compute_link_verdict(50_000).reason


def test_link_quality_is_that_of_the_person_box():
    source = np.full((*SIZE, 3), 100, np.uint8)
    received = source.copy()
    box = Box(180, 40, 460, 470)
    received[:, 170:470] += 10
    assert compute_link_psnr_db(sample_luma(source, 7), received, 7, box) == pytest.approx(20 * np.log10(25.5))
