"""An adaptive attack's inputs and gradients match what the defense does."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from streamer.attacks.grid import Grid, LumaPyramid, create_crop_over_box
from streamer.attacks.model import AttackModel
from streamer.attacks.model_input import FilteredFrame, ModelInput
from streamer.attacks.threat_model import CleanPrediction
from streamer.defenses.registry import load_defense
from streamer.metrics.limbs import extract_limbs
from streamer.runtime.tensors import move_to_device


@pytest.fixture(scope="module")
def prediction(mediapipe, demo_frames):
    model = AttackModel(mediapipe, mediapipe.network(), ("body",), has_own_crops=False)
    return CleanPrediction(model, mediapipe.tracker()(demo_frames[0].rgb, 0))


def create_body_input(prediction, rgb, crop, defense, random):
    grid = Grid.from_crops([create_crop_over_box(prediction.pose.box, (60, 36))], (60, 36), LumaPyramid(rgb))
    return move_to_device(ModelInput.from_crops(prediction, [crop], grid, defense, random), "cpu")


def test_a_noisy_mirrored_view_gives_the_keypoints_that_the_defense_sees(mediapipe, prediction, demo_frames):
    rgb = demo_frames[0].rgb
    model, pose = prediction
    defense = load_defense("best")
    mirrored = pose.crop._replace(width=-pose.crop.width, angle=0.2)
    template = replace(pose, crop=mirrored, hand_crops=(None, None), face_crop=None)
    expected = extract_limbs(defense.estimate(mediapipe, rgb, template, np.random.default_rng(3)))
    model_input = create_body_input(prediction, rgb, mirrored, defense, np.random.default_rng(3))
    clean = move_to_device(prediction.get_keypoints()["body"], "cpu")
    outputs = model(model_input.compute_levels(torch.from_numpy(rgb), torch.zeros(1, 3, 60, 36)))
    assert np.abs(model.decode_keypoints(outputs, model_input.transform, clean).points.numpy() - expected).max() < 0.003


@pytest.mark.parametrize("name", ["blur", "coring", "guard"])
def test_the_backward_approximation_matches_the_filter(name, prediction, demo_frames):
    rgb = demo_frames[0].rgb
    box = prediction.pose.box
    defense = load_defense(name)
    model_input = create_body_input(prediction, rgb, prediction.pose.crop, defense, None)

    def compute_input(change):
        perturbed = rgb.astype(np.float32)
        person = perturbed[box.slices]
        person += cv2.resize(change.detach()[0].permute(1, 2, 0).numpy(), person.shape[1::-1])
        frame = torch.from_numpy(perturbed.round().clip(0, 255).astype(np.uint8))
        filtered = FilteredFrame.from_frame(frame, defense, np.random.default_rng(0))
        return model_input.compute_levels(frame, change, filtered)

    change = 3 * torch.randn(1, 3, 60, 36, generator=torch.manual_seed(0))
    actual = compute_input(change) - compute_input(0 * change)
    predicted = torch.autograd.functional.jvp(compute_input, 0 * change, change)[1]
    assert torch.cosine_similarity(actual.flatten(), predicted.flatten(), 0) > 0.8
