from streamer.cli.doctor import doctor


def test_doctor_finds_that_a_gpu_frame_matches_the_cpus(cuda_mediapipe, capsys):
    doctor()
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "GPU frame" in line)
    assert line.startswith("ok"), line
