"""Times stock MediaPipe Holistic. It runs as a script in a separate environment, because MediaPipe requires numpy 1.

The argument is a .npy file of frames. For each frame index on stdin, it prints that frame's CPU time in ms.
"""

import importlib
import sys
import time

import numpy as np

if __name__ == "__main__":
    holistic = importlib.import_module("mediapipe").solutions.holistic.Holistic(smooth_landmarks=False)
    frames = np.load(sys.argv[1])
    for line in sys.stdin:
        start_s = time.process_time()
        holistic.process(frames[int(line)])
        print(1000 * (time.process_time() - start_s), flush=True)
