"""The default estimator without its hand and face networks, for runs whose assertions concern only the body."""

from streamer.estimators.mediapipe.body import BodyLandmarker
from streamer.estimators.mediapipe.estimator import PoseLandmarker
from streamer.estimators.mediapipe.networks import NetworkLoader

BODY_ONLY_OPTIONS = "--estimator", f"{__file__}:create_estimator"


def create_estimator(device):
    loader = NetworkLoader(device)
    return PoseLandmarker("mediapipe", loader, BodyLandmarker("full", loader, "crop"))
