import subprocess
import sys

import pytest

from streamer.bench import commands, gpu, networks, operations
from streamer.bench.measurement import Measurement, summarize_durations
from streamer.errors import UserError
from streamer.runtime.devices import count_cores


def test_a_row_gives_the_ratio_or_says_not_measured():
    row = Measurement("job", "720p", "other", summarize_durations([1, 2, 3]), summarize_durations([4, 6, 8]))
    assert row.to_dict()["speedup"]["p50"] == 3 and "3.00x" in str(row)
    assert all("not measured" in str(row) and row.compute_speedup() is None for row in gpu.list_unmeasured_rows())


def test_fused_and_eager_steps_are_timed_for_each_part(mediapipe, demo_frames):
    rows = list(networks.measure_gradient_steps(mediapipe, [frame.rgb for frame in demo_frames[:3]], "480p"))
    assert [row.measure.split(", ")[1] for row in rows] == ["body", "hands", "face"]
    assert all(row.ours["p50"] > 0 and row.baseline["p50"] > 0 for row in rows)


@pytest.mark.skipif(count_cores() < 2 or sys.platform == "darwin", reason="needs two cores and CPU affinity")
def test_a_child_process_inherits_one_core_and_the_affinity_is_restored():
    core_count = count_cores()
    script = "from streamer.runtime.devices import count_cores; print(count_cores())"
    with commands.restrict_to_one_core():
        assert int(subprocess.check_output([sys.executable, "-c", script])) == 1
    assert count_cores() == core_count


def test_a_failed_command_is_reported_instead_of_timed(tmp_path):
    with pytest.raises(UserError, match=r"(?s)`posedrift run` failed.*missing\.mp4"):
        commands.time_commands([("run", tmp_path / "missing.mp4", "--headless")])


def test_the_gpu_check_runs_without_webrtc_monitor_or_onnx_runtime():
    blocked_modules = ["aiortc", "nicegui", "onnxruntime", "typer", "smplx"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); from streamer.bench.gpu import main; main()"
    )
    process = subprocess.run([sys.executable, "-c", script, "--rehearse"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("random weights") == 1 and "MediaPipe's real weights" in process.stdout


def test_a_frames_operations_are_counted_without_a_gpu(demo_frames):
    counter = operations.count_frame_operations(demo_frames[20].rgb)
    body_convolution_count = 3 * 150  # three queries, each forward and backward
    assert body_convolution_count < counter.longest_path_count < 0.7 * counter.total_count
