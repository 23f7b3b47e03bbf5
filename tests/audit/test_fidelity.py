"""Clean fidelity of MediaPipe behind a defense, on a clip that is too still."""

from itertools import islice
from pathlib import Path

import cv2

import posedrift
from streamer.audit import protocol, synthetic
from streamer.audit.fidelity import check_clean_fidelity, select_frames_to_animate
from streamer.audit.options import AuditOptions
from streamer.audit.survey import survey_clip
from streamer.audit.system import System


class HeavyBlur(posedrift.Defense):
    def filter(self, rgb):
        return cv2.GaussianBlur(rgb, (0, 0), 5.0)


def test_synthetic_motion_shows_that_a_heavy_blur_hides_the_lips_of_a_still_person(mediapipe, tmp_path, monkeypatch):
    monkeypatch.setitem(protocol.PRESETS, "quick", protocol.Preset((protocol.Round(10, 1, None),), 6, 0, 0))
    monkeypatch.setattr(synthetic, "FRAME_COUNT", 10)
    (frame,) = islice(posedrift.open_source("demo:webcam").frames(), 1)
    for index in range(10):
        cv2.imwrite(str(tmp_path / f"{index}.bmp"), frame.rgb[..., ::-1])
    options = AuditOptions(preset="quick", device="cpu", max_drift={"face": 40})
    system = System(options, {"estimator": mediapipe, "defense": HeavyBlur}, str(Path.cwd()), 1)
    surveys = [survey_clip(system, str(tmp_path))]
    checks = check_clean_fidelity(surveys)
    assert {check.metric: check.motion for check in checks} == dict.fromkeys(["face", "lip_gap", "lid_gap"], "none")
    (selected,) = select_frames_to_animate(surveys, checks)
    animation = synthetic.track_synthetic_motion(system, *selected)
    face, lip_gap, _ = check_clean_fidelity(surveys, [animation])
    assert face.motion == "synthetic"
    assert lip_gap.motion_slope < 0.85
    assert "synthetic motion of the lip gap" in lip_gap.failure
