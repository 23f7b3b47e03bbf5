"""ONNX files whose weights are in a separate file."""

import sys

import numpy as np
import onnx
import pytest

from streamer.cli.main import main
from streamer.errors import UserError
from streamer.estimators.registry import resolve_estimator
from streamer.pipeline.provenance import describe_replay_differences
from streamer.runtime.weights import compute_sha256
from tests.datasets.conftest import threedpw  # noqa: F401
from tests.estimators.graphs.onnx_writer import write_onnx

pytest.importorskip("onnxruntime")

GRAPH = """(float[1, 3, 8, 8] image) => (float[1, 3, 3] joints) {
    pixels = Flatten(image) flat = MatMul(pixels, weight)
    shape = Constant <value_ints = [1, 3, 3]> () joints = Reshape(flat, shape)
}"""


def write_model(directory, seed=0, *, has_external_data=True):
    directory.mkdir(exist_ok=True)
    (directory / "m.onnx.data").unlink(missing_ok=True)
    (directory / "m.yaml").write_text("joint_names: [left_hip, right_hip, left_knee]\ncrop: frame")
    constants = {"weight": np.random.default_rng(seed).normal(0, 0.03, (192, 9)).astype(np.float32)}
    return write_onnx(
        directory / "m.onnx", GRAPH, constants, save_as_external_data=has_external_data, location="m.onnx.data"
    )


def test_file_without_external_data_has_its_plain_sha256(tmp_path):
    path = write_model(tmp_path, has_external_data=False)
    assert resolve_estimator(path, "cpu").checksums["m.onnx"] == compute_sha256(path)


def test_retrained_external_data_changes_the_checksum_and_a_replay_warns(tmp_path):
    path = write_model(tmp_path)
    graph_bytes = path.read_bytes()
    original = resolve_estimator(path, "cpu")
    assert original.network().relative_error < 1e-4
    assert resolve_estimator(write_model(tmp_path / "copy"), "cpu").checksums == original.checksums
    retrained = resolve_estimator(write_model(tmp_path, seed=1), "cpu")
    assert path.read_bytes() == graph_bytes
    stored, current = ({"checksums": model.checksums, "code_checksum": ""} for model in (original, retrained))
    (warning,) = describe_replay_differences(stored, current)
    assert "The weight file m.onnx differs" in warning


def test_eval_reuses_results_only_for_the_same_external_data(threedpw, tmp_path, monkeypatch, capsys):  # noqa: F811
    def is_resumed(seed):
        path = write_model(tmp_path, seed)
        arguments = [
            "eval",
            f"3dpw:{threedpw}",
            "--estimator",
            path,
            "--attack",
            "noise",
            "--frames",
            1,
            "--out",
            tmp_path / "out",
        ]
        monkeypatch.setattr(sys, "argv", ["posedrift", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        messages = capsys.readouterr().err
        assert exit_info.value.code == 0, messages
        return "Resuming" in messages

    assert [is_resumed(seed) for seed in (0, 0, 1)] == [False, True, False]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../m.onnx.data", "outside its directory"),
        ("{parent}/m.onnx.data", "outside its directory"),
        ("link.data", "outside its directory"),
        ("other.data", "'other.data', which is missing"),
    ],
)
def test_external_data_must_be_in_the_model_directory(tmp_path, location, message):
    write_model(tmp_path)
    path = write_model(tmp_path / "model")
    path.with_name("link.data").symlink_to(tmp_path / "m.onnx.data")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(parent=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match=message):
        resolve_estimator(path, "cpu")
