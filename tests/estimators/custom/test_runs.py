"""Users' estimators in complete runs."""

import numpy as np
import pytest
import torch

import posedrift
from tests.estimators.graphs.modules import SIZE, VitWithHeatmaps

FAST_OPTIONS = {"start": "noise", "max_side": 320, "surrogates": "mediapipe-lite"}
ALARM_REQUEST_COUNT = 3


@pytest.mark.parametrize(("access", "requests_per_frame"), [("transfer", 3), ("query", 7)])
def test_service_request_count_matches_manual(access, requests_per_frame, tmp_path):
    requests = []

    class Service:
        joint_names = "coco-17"

        def __call__(self, rgb):
            requests.append(rgb.shape)
            return np.linspace(0.1, 1, 51).reshape(17, 3) * rgb.mean() / 255

    posedrift.run("demo", estimator=Service, access=access, frames=4, alarm=True, out=tmp_path / "run", **FAST_OPTIONS)
    assert len(requests) == 4 * requests_per_frame + ALARM_REQUEST_COUNT


def test_2d_module_gets_white_access_and_pixel_drift(tmp_path):
    torch.manual_seed(0)
    description = {"joint_names": "coco-wholebody", "head": "heatmap", "size": SIZE, "min_score": -99}
    estimator = posedrift.ModuleEstimator(VitWithHeatmaps(133), **description)
    summary = posedrift.run("demo", estimator=estimator, frames=4, out=tmp_path / "run", **FAST_OPTIONS).summary
    stretch = summary["stretches"][0]
    assert (stretch["access"], stretch["unit"]) == ("white", "px")
    for part in ("body", "hands", "face"):
        assert stretch["parts"][part]["drift"]["mean"] > stretch["parts"][part]["floor"]["mean"]
