from types import SimpleNamespace

from streamer.metrics.limits import compute_loss_margin


def test_loss_margin_is_at_most_all_detections():
    assert compute_loss_margin(SimpleNamespace(found=13, floor_lost_share=0.62)) == 1
