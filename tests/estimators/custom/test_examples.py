import json
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from streamer.errors import UserError
from streamer.estimators.custom import factory
from streamer.estimators.registry import resolve_estimator
from tests.estimators.custom.frames import EMPTY, compute_error_mm, demo_frames

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples"
HANDS_AND_FACE = {"hands": [np.eye(21, 3).dot(0.1).tolist(), None], "face": np.eye(468, 3).dot(0.1).tolist()}


@pytest.fixture(autouse=True)
def restore_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def assert_tracks_demo(estimator):
    track = estimator.tracker()
    assert track(EMPTY, 0) is None
    for frame_number, frame in enumerate(demo_frames(), 1):
        assert compute_error_mm(track(frame.rgb, frame_number / 30), frame.truth[0]) < 150


def test_factory_example_tracks_demo():
    assert_tracks_demo(factory.load_factory_estimator(f"{EXAMPLES / 'my_estimator.py'}:MyEstimator", "cpu"))


def test_onnx_example_matches_built_in_gradient(mediapipe, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(sys, "argv", ["export_model.py", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "export_model.py"))
    estimator = resolve_estimator(tmp_path / "my_model.onnx", "cpu")
    assert_tracks_demo(estimator)
    crops = torch.from_numpy(estimator.probe).permute(2, 0, 1)[None].div(255).requires_grad_()
    onnx_gradient, built_in_gradient = (
        torch.autograd.grad(model.network()(crops).joints[:, :33].sum(), crops)[0] for model in (estimator, mediapipe)
    )
    assert (onnx_gradient - built_in_gradient).norm() < 0.02 * built_in_gradient.norm()


class GroundTruthHandler(BaseHTTPRequestHandler):
    """Responds with the ground truth if the posted image equals a demo frame exactly."""

    def do_POST(self):
        png = np.frombuffer(self.rfile.read(int(self.headers["Content-Length"])), np.uint8)
        rgb = cv2.imdecode(png, cv2.IMREAD_COLOR_RGB)
        truth = next((frame.truth[0] for frame in demo_frames() if np.array_equal(frame.rgb, rgb)), None)
        joints = truth and [truth.joints[truth.joint_names.index(name)].tolist() for name in self.server.joint_names]
        self.send_response(200 if self.headers["Authorization"] == "Bearer s3cret" else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"joints": joints} | HANDS_AND_FACE).encode())


def test_service_example_tracks_demo_and_reports_http_errors(monkeypatch):
    spec = f"{EXAMPLES / 'my_service.py'}:MyService"
    with ThreadingHTTPServer(("127.0.0.1", 0), GroundTruthHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            monkeypatch.setenv("POSE_SERVICE_URL", f"http://127.0.0.1:{server.server_port}/pose")
            monkeypatch.setenv("POSE_SERVICE_TOKEN", "s3cret")
            estimator = factory.load_factory_estimator(spec, "cpu")
            server.joint_names = estimator.joint_names
            assert_tracks_demo(estimator)
            pose = estimator.tracker()(demo_frames()[0].rgb, 0)
            assert (pose.hands[0].tolist(), pose.face.tolist()) == (HANDS_AND_FACE["hands"][0], HANDS_AND_FACE["face"])
            monkeypatch.setenv("POSE_SERVICE_TOKEN", "wrong")
            with pytest.raises(UserError, match="the service answered 401 Unauthorized"):
                estimator.tracker()(EMPTY, 0)
        finally:
            server.shutdown()
