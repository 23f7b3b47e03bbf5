"""The CUDA path of a frame, checked without a GPU."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from streamer.attacks import device_executor, image_ops
from streamer.attacks.attacker import Attacker
from streamer.config.settings import AttackSettings
from streamer.estimators.registry import load_estimator
from streamer.relay.colour import convert_tensor_to_yuv_planes, convert_to_yuv_planes
from streamer.runtime.tensors import StaticInputs, map_leaves


class OnDeviceOnly(TorchDispatchMode):
    """A meta tensor cannot be read. This also refuses a copy from the host, which a CUDA graph cannot capture."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        def check_leaf(leaf):
            assert not (isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.ndim), function

        map_leaves(check_leaf, list(arguments))
        return function(*arguments, **(options or {}))


@pytest.fixture(scope="module")
def meta_estimator():
    return load_estimator("mediapipe", "meta")


@pytest.mark.parametrize(
    "options", [{"goal": "all"}, {"goal": "hands", "access": "transfer"}, {"goal": "hide-hands"}, {"goal": "shut-eyes"}]
)
def test_a_frames_work_reads_nothing_back_and_keeps_its_shapes(options, meta_estimator, demo_frames, monkeypatch):
    signatures = []
    compute_frame = device_executor.compute_frame

    def simulate_graph(function, device, enabled):
        def replay(*inputs):
            assert enabled
            signatures.append(StaticInputs.compute_signature(inputs))
            arguments = StaticInputs(inputs, device).arguments
            if len(signatures) == 1:
                compute_frame(*arguments)  # as the warm-up does, this builds the networks
            with OnDeviceOnly():
                perturbed, yuv, part_results = compute_frame(*arguments)
            assert perturbed.is_meta and (perturbed.shape, yuv.shape) == ((480, 640, 3), (720, 640))
            ones = map_leaves(lambda leaf: torch.ones(leaf.shape, dtype=leaf.dtype), (perturbed, yuv, part_results))
            return *ones[:2], [
                each._replace(state=result.state) for each, result in zip(ones[2], part_results, strict=True)
            ]

        return replay

    monkeypatch.setattr(device_executor, "capture_cuda_graph", simulate_graph)
    attacker = Attacker(AttackSettings(start="noise", queries=1, **options), meta_estimator, device="meta")
    stats = [attacker.perturb(frame.rgb, frame.time_s).stats for frame in demo_frames[20:23]]
    assert set(stats[-1].part_steps) == set(attacker.parts)
    assert signatures[1] == signatures[2]  # the first frame has the seed as well


def test_the_torch_primitives_and_packed_inputs_give_the_frame_that_opencv_does(mediapipe, demo_frames, monkeypatch):
    def compute_changes():
        attacker = Attacker(AttackSettings(start="noise", queries=1), mediapipe)
        return [attacker.perturb(frame.rgb, frame.time_s).rgb.astype(float) - frame.rgb for frame in demo_frames[20:22]]

    def pack_inputs(function, device, enabled):
        def replay(*inputs):
            buffers = StaticInputs(inputs, device)
            buffers.copy_from(inputs)
            return function(*buffers.arguments)

        return replay

    expected = compute_changes()
    monkeypatch.setattr(image_ops, "USE_OPENCV", False)
    monkeypatch.setattr(device_executor, "capture_cuda_graph", pack_inputs)
    for actual, reference in zip(compute_changes(), expected, strict=True):
        assert (
            np.vdot(actual, reference) / np.linalg.norm(actual) / np.linalg.norm(reference) > 0.85
        )  # a step is chaotic


@given(st.integers(0, 999), st.booleans())
def test_each_primitive_is_the_same_in_torch_and_opencv(seed, repeat_edge):
    random = np.random.default_rng(seed)
    smooth = torch.nn.functional.interpolate(
        torch.tensor(random.random((2, 3, 5, 6))).float(), (30, 40), mode="bicubic"
    )
    matrices = torch.tensor(np.eye(2, 3) + random.normal(size=(2, 2, 3)) * (0.2, 0.2, 5)).float()
    frame = (smooth[0].permute(1, 2, 0).clamp(0, 1) * 255).byte().contiguous()
    side = int(random.integers(1, 17))

    def apply_primitives():
        target = torch.zeros(3, 50, 50)
        image_ops.add_warped(target, smooth, matrices)
        return [
            target,
            image_ops.extract_crops(frame, matrices, (20, 24), repeat_edge=repeat_edge) / 255,
            image_ops.extract_crops(frame, matrices, (20, 24), repeat_edge=repeat_edge, padding_level=114) / 255,
            image_ops.resample(smooth, image_ops.compute_positions(matrices, (20, 24)).contiguous()),
            image_ops.compute_window_peaks(image_ops.compute_window_sums(smooth[:, 0], side), side) / side**2,
            image_ops.merge_channels(image_ops.split_channels(frame)).float(),
        ]

    expected = apply_primitives()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_ops, "USE_OPENCV", False)
        for actual, reference in zip(apply_primitives(), expected, strict=True):
            assert (actual - reference).abs().max() < 0.03


def test_yuv_from_the_device_is_the_hosts():
    rgb = np.random.default_rng(0).integers(0, 256, (90, 128, 3), np.uint8)
    assert np.array_equal(convert_tensor_to_yuv_planes(torch.from_numpy(rgb)).numpy(), convert_to_yuv_planes(rgb))
