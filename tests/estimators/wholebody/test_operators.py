import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from scipy.spatial.transform import Rotation

from streamer.estimators.wholebody.rotations import to_axis_angle
from streamer.estimators.wholebody.sampling import roi_align, sample_points, soft_argmax


def run_reference_roi_align(features, box, bins):
    onnxruntime = pytest.importorskip("onnxruntime")
    feed = {"features": features, "boxes": np.array([box], np.float32), "batch": np.zeros(1, np.int64)}
    options = {"output_height": bins, "output_width": bins, "coordinate_transformation_mode": "output_half_pixel"}
    inputs = [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), None) for k, v in feed.items()]
    output = helper.make_tensor_value_info("crop", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("RoiAlign", list(feed), ["crop"], **options)], "g", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, feed)[
        0
    ]


# Avoid simple fractions, so that no sample lies on the boundary beyond which it counts as zero.
edges = st.integers(-150, 300).map(lambda step: step * 0.1372 + 0.0113)


@given(st.tuples(edges, edges, edges, edges), st.sampled_from([1, 4, 16]))
@example((-900.3, -700.1, 800.9, 950.2), 4)
@example((2, 3, 6.01, 7.01), 4)  # the closest that two samples can lie
@example((-1, -1, 13, 17), 2)
def test_roi_align_agrees_with_onnx_runtime(box, bins):
    features = np.random.default_rng(0).normal(size=(1, 2, 16, 12)).astype(np.float32)
    actual = roi_align(torch.from_numpy(features), torch.tensor([box], dtype=torch.float32), bins)
    np.testing.assert_allclose(actual, run_reference_roi_align(features, box, bins), atol=1e-4)


def test_soft_argmax_returns_x_first_and_sample_points_reads_the_peak():
    logits = torch.zeros(1, 1, 4, 5, 6)
    logits[0, 0, 1, 2, 5] = 99
    _, cells = soft_argmax(logits)
    assert cells.tolist() == [[[5, 2, 1]]]
    assert sample_points(logits[:, 0], cells).tolist() == [[[0, 99, 0, 0]]]


def draw_hundredths(low, high):
    return st.integers(low, high).map(lambda count: count / 100)


def to_6d(rotvecs):
    return torch.tensor(Rotation.from_rotvec(rotvecs).as_matrix()[:, :, :2].reshape(-1, 6))


@given(
    st.integers(0, 999),
    st.integers(1, 4),
    draw_hundredths(0, 314),
    draw_hundredths(10, 999),
    draw_hundredths(-200, 200),
)
def test_rotations_agree_with_scipy_at_every_batch_size(seed, batch, angle, scale, shear):
    axes = np.random.default_rng(seed).normal(size=(batch, 3))
    rotvecs = angle * axes / np.linalg.norm(axes, axis=1, keepdims=True)
    values = to_6d(rotvecs) * scale
    values[:, 1::2] += shear * values[:, ::2]
    np.testing.assert_allclose(to_axis_angle(values)[:, 0], rotvecs, atol=1e-5)


def test_gradient_is_correct_at_zero_rotation_and_finite_at_extremes():
    jacobian = torch.autograd.functional.jacobian(to_axis_angle, to_6d(np.zeros((1, 3)))).view(3, 6)
    expected = torch.zeros(3, 6, dtype=jacobian.dtype)
    expected[0, 5] = 1
    expected[1, 4] = -1
    expected[2, 2] = 1
    torch.testing.assert_close(jacobian, expected)
    for values in (to_6d(np.pi * np.eye(3)), torch.zeros(1, 6)):
        assert torch.autograd.functional.jacobian(to_axis_angle, values).isfinite().all()
