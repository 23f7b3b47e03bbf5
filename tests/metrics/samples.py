"""Synthetic stretches, frame records, poses and run directories."""

import numpy as np

from streamer.config.settings import Settings
from streamer.geometry import Box, Crop
from streamer.metrics.frame_record import FrameRecord, PartScore, Stretch
from streamer.metrics.summary import Summarizer
from streamer.pose import LIMBS, PARTS, Pose
from streamer.storage.run_writer import RunWriter

LEFT_LIMB_POSITIONS_M = [(0.18, -0.5), (0.3, -0.27), (0.34, -0.03), (0.1, 0), (0.12, 0.42), (0.12, 0.82)]
HANDS = np.random.default_rng(0).normal(0, 0.03, (2, 21, 3))
FACE = np.random.default_rng(1).normal(0, 0.04, (468, 3))
DEFAULT_SETTINGS = {"attack": "stream", "access": "white", "defense": "none", "psnr": 47.15, "adaptive": False}


def make_stretch(index=0, requested_access=None, **options):
    """`options` mixes fields of `Stretch` and settings. Its `access` is the one actually used."""
    fields = {key: options.pop(key) for key in list(options) if key in Stretch.model_fields}
    settings = DEFAULT_SETTINGS | {"access": requested_access or fields.get("access", "white")} | options
    aimed = () if settings["attack"] == "none" else fields.get("parts", ("body",))
    return Stretch(**{"index": index, "settings": settings, "aimed": aimed, "access": "white"} | fields)


def make_record(frame, status="ok", **fields):
    defaults = {"frame": frame, "time_s": frame / 30, "wall_s": frame / 30, "status": status, "stretch": make_stretch()}
    return FrameRecord(**defaults | fields)


def make_score(drift, floor=8.0, **fields):
    return PartScore(**{"drift": drift, "floor": floor, "floor_lost": 0} | fields)


def make_attacked_records(count, drift, floor=8.0, start=0, hands=None, face=None, **fields):
    """Return records with a constant body drift. `hands` and `face` are `PartScore`s."""
    scores = dict(zip(PARTS, (make_score(drift, floor), hands, face), strict=True))
    defaults = {
        "parts": {part: score for part, score in scores.items() if score},
        "psnr_db": 47.2,
        "queries": 3,
        "steps": 3,
        "part_steps": dict.fromkeys(PARTS, 1),
    }
    return [make_record(start + index, **defaults | fields) for index in range(count)]


def make_lost_records(count, start=0, floor_lost=0, status="lost_perturbed", **fields):
    parts = {"body": PartScore(lost=1, floor_lost=floor_lost)}
    return [make_record(start + index, status, parts=parts, psnr_db=47.2, **fields) for index in range(count)]


def summarize_records(records, complete=True, **config):
    summarizer = Summarizer(config)
    for record in records:
        summarizer.add(record)
    summarizer.complete = complete
    return summarizer.compute_summary()


def compute_summary_json(records, complete=True, **config):
    return summarize_records(records, complete, **config).to_dict()


def compute_verdict(records, max_drift=None, complete=True):
    return summarize_records(records, complete, max_drift=max_drift).verdict


def write_run(path, records, poses_by_frame=None, complete=True, **settings):
    """Return the closed `RunWriter`."""
    writer = RunWriter(path, Settings(**settings).model_dump() | {"provenance": {"versions": {"av": "18"}}})
    for record in records:
        writer.add(record, (poses_by_frame or {}).get(record.frame))
    writer.finish(complete=complete)
    return writer


def make_pose(lift=0.0, **fields):
    """Return a standing person in a 640x480 frame, with the left wrist raised by `lift` meters."""
    joints = np.array([(x * side, y, 0.0) for x, y in LEFT_LIMB_POSITIONS_M for side in (1, -1)])
    joints[LIMBS.index("left_wrist"), 1] -= lift
    pixels = joints[:, :2] * 250 + (320, 220)
    return Pose(LIMBS, joints, np.ones(12, bool), Box(180, 40, 460, 470), Crop(320, 240, 480, 480), pixels, **fields)


def make_whole_body_pose(lift=0.0, hands=HANDS, face=FACE, **fields):
    """Return `make_pose(lift)` with hands at the wrists, and a face."""
    wrists = make_pose(lift).pixels[[LIMBS.index("left_wrist"), LIMBS.index("right_wrist")]]
    hands_px = (hands - hands[:, :1])[..., :2] * 250 + wrists[:, None]
    return make_pose(lift, hands=hands, hands_px=hands_px, face=face, face_px=face[:, :2] * 250 + (320, 70), **fields)


def make_face_pose(lip_gap_mm=6.0, **fields):
    """Return the pose of an estimator that has only a face."""
    face = FACE.copy()
    face[14] = face[13] + (0, lip_gap_mm / 1000, 0)
    box = Box(280, 30, 360, 110)
    face_px = face[:, :2] * 250 + (320, 70)
    return Pose(
        (), np.zeros((0, 3)), np.zeros(0, bool), box, Crop(320, 70, 80, 80), face=face, face_px=face_px, **fields
    )
