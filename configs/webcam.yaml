# Your own camera, live. On a GPU, raise max_side.
source: webcam
max_side: 640
fps: 30
