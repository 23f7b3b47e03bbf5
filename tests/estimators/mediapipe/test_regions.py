import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.estimators.mediapipe import regions


@given(st.integers(16, 4096), st.integers(16, 4096))
def test_the_tiles_of_any_frame_are_few_and_lie_in_it(height, width):
    _, *tiles = regions.list_search_tiles(np.broadcast_to(np.uint8(0), (height, width, 3)))
    assert 0 < len(tiles) <= 20
    for x, y, side, *_ in tiles:
        assert min(x, y, width - x, height - y) >= side / 2 - 1e-6
