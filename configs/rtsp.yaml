# Your own network camera. Put its address, with any password, in a private copy: posedrift run --config FILE
source: rtsp://127.0.0.1:8554/camera
max_side: 960
fps: 30
