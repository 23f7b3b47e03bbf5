import cv2
import numpy as np
import pytest

from streamer.pose import LIMBS
from streamer.sources.demo import CLIPS, DemoSource


@pytest.fixture(scope="module")
def demo():
    """The timestamps, the ground truths and the half-size images of all frames."""
    frames = ((frame.time_s, *frame.truth, cv2.pyrDown(frame.rgb)) for frame in DemoSource().frames())
    return tuple(zip(*frames, strict=True))


def get_joint_trajectory(truths, name):
    return np.array([truth.joints[truth.joint_names.index(name)] for truth in truths])


def project_points(points):
    return np.load(CLIPS["demo"].truth_path)["focal_px"] * points[..., :2] / points[..., 2:] + (320, 240)


def test_clip_is_ten_seconds_of_vga_under_two_megabytes(demo):
    source = DemoSource()
    assert (source.name, source.fps, source.live) == ("demo", 30, False)
    assert next(source.frames()).rgb.shape == (480, 640, 3)
    assert demo[0] == pytest.approx(np.arange(300) / 30)
    assert sum(path.stat().st_size for path in CLIPS["demo"]) < 2e6


def test_loop_boundary_has_no_discontinuity(demo):
    _, truths, images = demo
    for values in (np.array([truth.joints for truth in truths]), np.array(images, np.int16)):
        frame_differences = np.abs(values - np.roll(values, 1, 0)).reshape(300, -1).mean(1)
        assert 0 < frame_differences[0] < frame_differences[1:].max()


def test_ground_truth_is_an_adult_in_camera_axes_whose_limbs_all_move(demo):
    truths = demo[1]
    assert set(LIMBS) < set(truths[0].joint_names) and len(truths[0].joint_names) == 24
    assert (get_joint_trajectory(truths, "left_hip")[:, 0] > get_joint_trajectory(truths, "right_hip")[:, 0]).all()
    assert 1.4 < (get_joint_trajectory(truths, "right_ankle") - get_joint_trajectory(truths, "head"))[0, 1] < 1.7
    for name in LIMBS:
        assert np.ptp(get_joint_trajectory(truths, name), axis=0).max() > 0.09
    assert (
        np.linalg.norm(
            get_joint_trajectory(truths, "left_elbow") - get_joint_trajectory(truths, "left_wrist"), axis=1
        ).std()
        < 1e-5
    )


def test_ground_truth_projects_onto_the_person_in_each_frame(demo):
    for truth, image in zip(*demo[1:], strict=True):
        pixels = project_points(truth.joints)
        assert (pixels > truth.box[:2]).all() and (pixels < truth.box[2:]).all()
        colours = dict(zip(truth.joint_names, (image[y, x] for x, y in (pixels / 2).astype(int)), strict=True))
        assert colours["spine2"][0] < colours["spine2"][1] / 2  # a teal shirt
        for side in ("left", "right"):
            assert colours[f"{side}_knee"][0] < 80  # dark trousers
            assert colours[f"{side}_wrist"][0] > colours[f"{side}_wrist"][2] * 1.25  # skin


def test_close_stops_the_frames():
    source = DemoSource()
    frames = source.frames()
    next(frames)
    source.close()
    assert len(list(frames)) < 10
