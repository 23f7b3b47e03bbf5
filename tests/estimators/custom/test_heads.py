"""Each head decodes points from outputs that are encoded like its training targets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.estimators.custom.description import Description
from streamer.estimators.custom.heads import get_head_type

SIZE = 256, 192
points = st.lists(st.tuples(st.floats(40, 150), st.floats(40, 210)), min_size=3, max_size=3).map(np.array)


def decode(outputs, **description_keys):
    description = Description(joint_names=[], **description_keys)
    outputs = [np.float32(output)[None] for output in outputs]
    head = get_head_type(description)(description, 3, SIZE, [output.shape for output in outputs])
    decoded, scores = head.decode(outputs)
    assert not decoded[..., 2].any()
    if (maps := head.get_heatmaps(outputs)) is not None:
        rows, columns = np.unravel_index(maps[0].reshape(3, -1).argmax(1), maps.shape[2:])
        assert 4 * np.column_stack([columns, rows]) == pytest.approx(decoded[0, :, :2], abs=6)
    return decoded[0, :, :2], scores


def create_gaussians(centres, count, sigma):
    return np.exp(-((np.arange(count) - centres[:, None]) ** 2) / (2 * sigma**2))


@pytest.mark.parametrize(("refine", "tolerance_px"), [("none", 2.01), ("quarter", 1.01), ("udp", 0.01)])
@given(points=points, channels_last=st.booleans())
def test_heatmap_head_decodes_peaks(points, channels_last, refine, tolerance_px):
    x, y = (points * ((47 / 192, 63 / 256) if refine == "udp" else 1 / 4)).T
    maps = create_gaussians(y, 64, 2)[:, :, None] * create_gaussians(x, 48, 2)[:, None]
    decoded, scores = decode([maps.transpose(1, 2, 0) if channels_last else maps], head="heatmap", refine=refine)
    assert decoded == pytest.approx(points, abs=tolerance_px) and scores.min() > 0.9


@given(points=points, order=st.sampled_from([1, -1]))
def test_simcc_head_accepts_either_output_order(points, order):
    bins = [create_gaussians(2 * points[:, 0], 384, 5), 0.5 * create_gaussians(2 * points[:, 1], 512, 5)]
    decoded, scores = decode(bins[::order], head="simcc")
    assert decoded == pytest.approx(points, abs=0.251) and scores == pytest.approx(0.5, abs=0.01)


@given(points=points, normalised=st.booleans(), is_end_to_end=st.booleans())
def test_yolo_head_selects_highest_scoring_candidate(points, normalised, is_end_to_end):
    rows = np.full((9, 14 + is_end_to_end), 0.2)
    rows[6, 4] = 0.9
    rows[6, -9:] = np.column_stack([points / (SIZE[::-1] if normalised else 1), [0.9, 0.8, 0.1]]).ravel()
    description_keys = {"head": "yolo", "units": "normalised" if normalised else "px"}
    decoded, scores = decode([rows if is_end_to_end else rows.T], **description_keys)
    assert decoded == pytest.approx(points, abs=1e-3) and scores[0] == pytest.approx([0.9, 0.8, 0.1])
    assert decode([rows if is_end_to_end else rows.T], **description_keys, min_score=0.95)[1].max() < 0


@given(points=points)
def test_coordinate_head_applies_units_and_order(points):
    decoded, scores = decode([points.ravel()], units="px")
    assert decoded == pytest.approx(points) and scores is None
    decoded, scores = decode([np.column_stack([points[:, ::-1] / SIZE, [1, 0, 1]])], units="normalised", order="yx")
    assert decoded == pytest.approx(points) and scores.tolist() == [[1, 0, 1]]


@pytest.mark.parametrize("value_count", [14, 15])
def test_yolo_head_accepts_a_single_candidate(value_count):
    rows = np.full((1, value_count), 0.9)
    rows[0, -9:] = [10, 20, 1, 30, 40, 1, 50, 60, 1]
    assert decode([rows], head="yolo")[0].tolist() == [[10, 20], [30, 40], [50, 60]]


@given(points=points)
def test_heatmap_offset_head_adds_row_and_column_offsets(points):
    columns, rows = (points / (191, 255) * (47, 63)).T
    maps = create_gaussians(rows, 64, 1)[:, :, None] * create_gaussians(columns, 48, 1)[:, None]
    row_offsets, column_offsets = (
        1 / (1 + np.exp(-16 * (cells[:, None, None] - grid) / last_cell))
        for cells, grid, last_cell in zip((rows, columns), np.indices((64, 48)), (63, 47), strict=True)
    )
    decoded, scores = decode([np.concatenate([maps, row_offsets, column_offsets])], head="heatmap-offset")
    assert decoded == pytest.approx(points, abs=1e-3) and scores.min() > 0.7
