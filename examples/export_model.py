"""Writes my_model.onnx and its description into a directory: python examples/export_model.py DIRECTORY

MediaPipe's body network stands in for your model.
"""

import shutil
import sys
from pathlib import Path

import onnx

from streamer.estimators.mediapipe.body import WORLD
from streamer.estimators.mediapipe.files import fetch
from streamer.estimators.mediapipe.networks import forward_graph

output_directory = Path(sys.argv[1])
output_directory.mkdir(parents=True, exist_ok=True)
onnx.save(forward_graph(fetch("pose_landmark_full")[0], [WORLD]), output_directory / "my_model.onnx")
shutil.copy(Path(__file__).with_name("my_model.yaml"), output_directory)
print(f"Now run: posedrift run --estimator {output_directory / 'my_model.onnx'}")
