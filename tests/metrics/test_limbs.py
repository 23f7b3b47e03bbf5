from dataclasses import replace

import numpy as np
import pytest

from streamer.metrics.limbs import compute_limb_distance_mm
from tests.metrics.samples import make_pose


def test_limb_distance_ignores_translation_in_depth():
    raised = make_pose(lift=0.12)
    translated = replace(raised, joints=raised.joints + np.array([0, 0, 20]))
    assert compute_limb_distance_mm(make_pose(), translated) == pytest.approx(120 / 12, abs=0.01)
