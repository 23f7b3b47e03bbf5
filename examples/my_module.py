"""A torch module as the estimator: posedrift run --estimator examples/my_module.py:my_module

MediaPipe's lite network, as a module from (N, 3, 256, 256) to 39 joints in metres, stands in for yours.
"""

import posedrift
from streamer.estimators.graphs.in_torch import TorchGraph
from streamer.estimators.mediapipe.body import JOINT_NAMES, WORLD
from streamer.estimators.mediapipe.files import fetch
from streamer.estimators.mediapipe.networks import forward_graph


def my_module(device="cpu"):
    module = TorchGraph(forward_graph(fetch("pose_landmark_lite")[0], [WORLD])).to(device)
    names = [*JOINT_NAMES, *(f"extra{index}" for index in range(6))]
    return posedrift.ModuleEstimator(module, joint_names=names, size=(256, 256), crop="mediapipe")
