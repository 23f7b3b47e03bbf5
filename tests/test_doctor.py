from types import SimpleNamespace

import onnxruntime
import pytest
import torch

from streamer.cli.doctor import check_compute, doctor
from streamer.errors import UserError
from streamer.runtime import devices


def test_doctor_reports_conflicting_runtimes_and_manual_downloads(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("streamer.cli.doctor.metadata", SimpleNamespace(distributions=lambda name: [name]))
    monkeypatch.delenv("POSEDRIFT_MODELS", raising=False)
    monkeypatch.setenv("POSEDRIFT_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    doctor()
    lines = {line.split()[1]: line for line in capsys.readouterr().out.splitlines()}
    assert "onnxruntime and onnxruntime-gpu. Have exactly one" in lines["providers"]
    assert {name for name, line in lines.items() if "says where" in line} == {
        "osx",
        "osx-decoder",
        "hand4whole",
        "smplx",
    }


@pytest.fixture
def fake_gpu(monkeypatch):
    """A fake GPU that torch reports as available. Its kernels fail while `fake_gpu.fault` is set."""
    fake_gpu = SimpleNamespace(fault=None)
    ones = torch.ones

    def create_ones(*shape, device):
        if fake_gpu.fault:
            raise RuntimeError(fake_gpu.fault)
        return ones(*shape)

    monkeypatch.setattr(devices, "_has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Fake GPU")
    monkeypatch.setattr(torch, "ones", create_ones)
    devices.diagnose_cuda.cache_clear()
    yield fake_gpu
    devices.diagnose_cuda.cache_clear()


def run_compute_checks():
    return {subject: (status, remedy) for subject, status, remedy in check_compute()}


def test_a_gpu_without_torch_kernels_falls_back_to_the_cpu(fake_gpu):
    fake_gpu.fault = "CUDA error: no kernel image is available for execution on the device\nmore"
    assert devices.resolve_device("auto") == "cpu"
    with pytest.raises(UserError, match="no kernel image"):
        devices.resolve_device("cuda")
    assert "supports the card" in run_compute_checks()["device"][1]
    assert run_compute_checks()["providers"] == ("CPUExecutionProvider", "")


def test_an_available_provider_that_fails_to_load_is_reported(fake_gpu, monkeypatch):
    session_class = onnxruntime.InferenceSession
    gpu_build_metadata = SimpleNamespace(distributions=lambda name: [name] * name.endswith("gpu"))
    monkeypatch.setattr("streamer.cli.doctor.metadata", gpu_build_metadata)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)

    def open_without_cuda(*arguments, providers):
        assert providers[0] == ("CUDAExecutionProvider", {"use_tf32": 0})
        return session_class(*arguments, providers[1:])

    monkeypatch.setattr(onnxruntime, "InferenceSession", open_without_cuda)
    assert devices.resolve_device("auto") == "cuda"
    status, remedy = run_compute_checks()["providers"]
    assert status == "CPUExecutionProvider"
    assert "onnxruntime-gpu[cuda,cudnn]" in remedy
