import subprocess
import sys

import numpy as np
import pytest

import posedrift
from streamer.defenses.registry import DEFENSES, load_defense
from streamer.errors import UserError
from streamer.pose import LIMBS, compute_flip_indices
from tests.metrics.samples import make_whole_body_pose

GREY = np.full((48, 64, 3), 128, np.uint8)
POSE = make_whole_body_pose()
IMPORT_CHECK_SCRIPT = """
import sys, numpy, posedrift
posedrift.defend(lambda rgb: numpy.zeros((17, 3)), "guard")(numpy.zeros((8, 8, 3), "uint8"))
print(*{"torch", "aiortc", "av", "streamer.relay", "onnxruntime"} & sys.modules.keys())
"""


def test_defend_imports_neither_torch_nor_the_relay():
    assert (
        subprocess.run([sys.executable, "-c", IMPORT_CHECK_SCRIPT], capture_output=True, text=True, check=True).stdout
        == "\n"
    )


def test_noise_is_reproducible_only_with_a_seed():
    def preprocess_with_seed(seed):
        guard = load_defense("guard", seed)
        return guard.preprocess_frame(GREY, guard.create_rng_factory()(0)).tobytes()

    frames = []
    for _ in range(2):
        posedrift.defend(frames.append)(GREY)
    assert (frames[0] != frames[1]).mean() > 0.5 and abs(frames[0].mean() - 128) < 1
    assert preprocess_with_seed(0) == preprocess_with_seed(0) != preprocess_with_seed(1)


def test_wrapped_callable_keeps_its_arguments_and_output_format():
    outputs = iter([POSE.joints, POSE.joints[compute_flip_indices(LIMBS)], None])
    guarded = posedrift.defend(lambda rgb: next(outputs), joint_names=LIMBS)
    assert [np.allclose(guarded(GREY), POSE.joints) for _ in range(2)] == [True, True] and guarded(GREY) is None

    def estimate(rgb, name, *, jaw):
        return {"face": POSE.face.tolist(), "hands": None, "blendshapes": {"jawOpen": jaw}, "name": name}

    smoothed = posedrift.defend(estimate, "temporal")
    first = smoothed(GREY, "a", jaw=0, time_s=5)
    second = smoothed(GREY, "b", jaw=1, time_s=5.1)
    assert (first["name"], second["name"], second["hands"], second["face"].shape) == ("a", "b", None, (468, 3))
    assert second["blendshapes"] == {"jawOpen": pytest.approx(1 - 1 / np.e)}


def test_filter_wraps_any_callable_and_estimator_accepts_any_defense(mediapipe, demo_frames):
    assert posedrift.defend(lambda rgb: f"{rgb.max()}", "bit-depth")(GREY) == "136"
    assert posedrift.defend(mediapipe, "jitter")(demo_frames[0].rgb).face.shape == (468, 3)


@pytest.mark.parametrize("name", sorted(DEFENSES.keys() - {"none"}))
def test_filter_changes_the_frame_or_error_refers_to_defend(name, demo_frames):
    if name in ("guard", "best", "jitter", "temporal"):
        with pytest.raises(UserError, match=rf'posedrift.defend\(estimate, "{name}"\)'):
            load_defense(name).filter(GREY)
    else:
        assert (load_defense(name).filter(demo_frames[0].rgb) != demo_frames[0].rgb).any()


@pytest.mark.parametrize(
    ("estimate", "defense", "frame", "cause"),
    [
        (lambda rgb: object(), "guard", GREY, "cannot read the object"),
        (lambda rgb: {"points": POSE.joints}, "guard", GREY, "no array of points"),
        (lambda rgb: POSE.joints[None], "guard", GREY, r"\(1, 12, 3\), for 12 joint_names"),
        (lambda rgb: None, "guard", GREY / 255, "float64"),
        (lambda rgb: None, "best", GREY, "needs a posedrift.Estimator"),
        (lambda rgb: None, "gaurd", GREY, "Choose from none, guard"),
        ("mediapipe", "guard", GREY, "not a str"),
    ],
)
def test_invalid_defend_input_error_names_the_cause(estimate, defense, frame, cause):
    with pytest.raises(UserError, match=cause):
        posedrift.defend(estimate, defense, joint_names=LIMBS)(frame)
