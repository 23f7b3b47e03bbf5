from functools import cache
from itertools import islice

import numpy as np

from streamer.pose import HIPS, LIMBS
from streamer.sources.demo import DemoSource

EMPTY = np.full((240, 320, 3), 90, np.uint8)


@cache
def demo_frames():
    source = DemoSource()
    try:
        return list(islice(source.frames(), 2))
    finally:
        source.close()


def compute_error_mm(pose, truth):
    def get_centred_limb_joints(person):
        joints = dict(zip(person.joint_names, person.joints, strict=True))
        return np.array([joints[name] for name in LIMBS]) - np.mean([joints[name] for name in HIPS], 0)

    return 1000 * np.linalg.norm(get_centred_limb_joints(pose) - get_centred_limb_joints(truth), axis=1).mean()
