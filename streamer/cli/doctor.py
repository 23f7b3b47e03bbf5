"""`posedrift doctor`."""

import platform
import shutil
import tempfile
from collections.abc import Iterator
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from streamer.cli.models import DEFAULT_WEIGHTS, build_catalog

if TYPE_CHECKING:
    from streamer.runtime.onnx_session import OnnxSession

TEST_CONVOLUTION = """<ir_version: 8, opset_import: ["": 17]>
probe (float[1,1,3,3] image, float[1,1,3,3] kernel) => (float[1,1,1,1] sum) { sum = Conv(image, kernel) }"""
CheckResult = tuple[str, str, str]  # the subject, its status, and a remedy, which is empty if the check passed


def doctor() -> None:
    """Show what this machine can do, and how to add what it lacks."""
    for subject, status, remedy in chain(check_compute(), _check_gpu_cpu_agreement(), _check_video(), _check_weights()):
        typer.echo(f"{'--' if remedy else 'ok'}  {subject:16} {status}" + (f". {remedy}" if remedy else ""))


def check_compute() -> Iterator[CheckResult]:
    """Yield the results for the system, the device and ONNX Runtime's providers."""
    import torch

    from streamer.runtime.devices import NO_GPU_MESSAGE, count_cores, diagnose_cuda

    yield "system", f"{platform.platform()}, Python {platform.python_version()}, {count_cores()} cores", ""
    problem = diagnose_cuda()
    if problem is None:
        yield "device", f"{torch.cuda.get_device_name()}, torch {torch.__version__}", ""
    elif problem != NO_GPU_MESSAGE:
        yield "device", f"CPU only: {problem}", "Install a build of torch that supports the card."
    else:
        remedy = (
            "Install a CUDA build of torch." if shutil.which("nvidia-smi") else "All runs; an NVIDIA GPU is faster."
        )
        yield "device", f"CPU only, torch {torch.__version__}", remedy
    yield "providers", *_check_providers("cpu" if problem else "cuda")


def _check_gpu_cpu_agreement() -> Iterator[CheckResult]:
    """Perturb one frame of the demo on the GPU and on the CPU, and compare the results."""
    from streamer.runtime.devices import diagnose_cuda

    if diagnose_cuda():
        return
    from streamer.bench.agreement import compare_frame_with_cpu, has_mediapipe_weights

    if not has_mediapipe_weights():
        yield (
            "GPU frame",
            "not compared with the CPU's",
            "Run `posedrift models fetch mediapipe`, then this command again.",
        )
        return
    remedy = "Use --device cpu, and report this output."
    try:
        agreement = compare_frame_with_cpu("cuda")
    except Exception as error:  # a diagnosis must be printed whichever library fails
        yield "GPU frame", f"fails ({error!r:.200})", remedy
    else:
        yield "GPU frame", str(agreement), "" if agreement.is_acceptable else remedy


def _check_providers(device: str) -> tuple[str, str]:
    """Return the providers of a session that ran, and a remedy. An available provider can still lack its libraries."""
    builds = [name for name in ("onnxruntime", "onnxruntime-gpu") if any(metadata.distributions(name=name))]
    if len(builds) != 1:
        status = " and ".join(builds) or "no ONNX Runtime, so torch runs the networks, more slowly"
        return status, "Have exactly one of onnxruntime (the `cpu` extra) and onnxruntime-gpu (`gpu`)."
    if device == "cpu":
        remedy = f"Install {builds[0]} again."
    elif builds == ["onnxruntime"]:
        remedy = "Replace onnxruntime with onnxruntime-gpu[cuda,cudnn]."
    else:
        remedy = "Its CUDA libraries do not load: pip install 'onnxruntime-gpu[cuda,cudnn]'."
    try:
        session = _run_test_convolution(device)
    except Exception as error:  # ONNX Runtime's errors share no other base
        return f"a convolution fails ({str(error).strip().splitlines()[0]:.200})", remedy
    return ", ".join(session.session.get_providers()), "" if session.device == device else remedy


def _run_test_convolution(device: str) -> OnnxSession:
    """Return a session that has run one convolution, because cuDNN is loaded only then."""
    import numpy as np
    import onnx

    from streamer.runtime.onnx_session import OnnxSession

    model = onnx.parser.parse_model(TEST_CONVOLUTION)
    with tempfile.TemporaryDirectory() as directory:
        onnx.save(model, path := Path(directory) / "convolution.onnx")
        session = OnnxSession(path, device)
    session(*np.ones((2, 1, 1, 3, 3), np.float32))
    return session


def _check_video() -> Iterator[CheckResult]:
    import av

    from streamer.relay.codec import is_nvenc_available
    from streamer.sources.registry import list_cameras

    has_x264 = "libx264" in av.codecs_available
    yield "x264", f"PyAV {av.__version__}", "" if has_x264 else "This build lacks it: install PyAV's own wheel."
    yield (
        ("NVENC", "opens", "")
        if is_nvenc_available()
        else ("NVENC", "does not open", "It needs an NVIDIA GPU; x264 is used.")
    )
    cameras = list_cameras()
    for index, description, _ in cameras:
        yield f"webcam:{index}", description, ""
    if not cameras:
        yield "cameras", "none", "Plug one in, or use the source `browser`, an RTSP address or a file."


def _check_weights() -> Iterator[CheckResult]:
    for name, weights in build_catalog().items():
        path = weights.find()
        requirement = "A run fetches it" if name in DEFAULT_WEIGHTS else "Optional"
        suffix = "" if weights.downloads else " says where to get it"
        yield name, str(path or "absent"), "" if path else f"{requirement}: `posedrift models fetch {name}`{suffix}."
