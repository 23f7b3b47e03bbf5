"""Animates one frame, to measure clean fidelity where the clips are too still."""

import math
from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np

from streamer.arrays import Rgb
from streamer.audit import expressions
from streamer.audit.replay import Track, TrackName
from streamer.audit.survey import create_tracker, load_originals
from streamer.audit.system import System
from streamer.pose import Pose
from streamer.relay.local import LocalRelay

FPS = 30
FRAME_COUNT = 45
ROLL_AMPLITUDE_DEGREES = 10  # over one period in all
MOUTH_PERIOD_COUNT = 2
BLINK_PERIOD_COUNT = 3
MAX_JAW_DROP = 0.25  # of the distance between the outer eye corners


def track_synthetic_motion(system: System, clip: str, frame_index: int, pose: Pose) -> dict[TrackName, Track]:
    """Return the poses of the system ("control") and of its originals in an animation, as received.

    Args:
        system: The system under test.
        clip: Holds the frame.
        frame_index: Of the frame to animate.
        pose: The person in that frame.
    """
    options = system.options
    with system.open_clip(clip) as source:
        rgb = next(islice(source.frames(), frame_index, None)).rgb
    estimator = system.load_estimator()
    originals = load_originals(system, estimator)
    trackers = {name: create_tracker(original, options.person) for name, original in originals.items()}
    trackers["control"] = system.load_defense().tracker(estimator.following(options.person))
    relay = LocalRelay(options.bitrate, FPS)
    tracks: dict[TrackName, Track] = {name: {} for name in trackers}
    for index, image in enumerate(animate_frame(rgb, pose)):
        received = relay(image)
        for name, track in trackers.items():
            tracks[name][index / FPS] = track(received, index / FPS)
    return tracks


def animate_frame(rgb: Rgb, pose: Pose) -> Iterator[Rgb]:
    """Yield `rgb` (H, W, 3) rolling about the person. With MediaPipe's face mesh, the mouth and eyes move too."""
    mesh = pose.face_px
    for index in range(FRAME_COUNT):
        phase = 2 * math.pi * index / FRAME_COUNT
        image = rgb
        if mesh is not None and len(mesh) in expressions.MESH_SIZES:
            for lids in expressions.LID_CONTOURS:
                image = expressions.close_eye(image, mesh, lids, math.sin(BLINK_PERIOD_COUNT * phase / 2) ** 2)
            eye_distance = math.dist(*mesh[expressions.EYE_CORNERS])
            jaw_drop_px = MAX_JAW_DROP * eye_distance * math.sin(MOUTH_PERIOD_COUNT * phase / 2) ** 2
            image = expressions.open_mouth(image, mesh, jaw_drop_px, np.random.default_rng(0))
        rotation = cv2.getRotationMatrix2D(pose.box.centre, ROLL_AMPLITUDE_DEGREES * math.sin(phase), 1)
        yield cv2.warpAffine(image, rotation, rgb.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
