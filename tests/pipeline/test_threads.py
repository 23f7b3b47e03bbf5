import torch

from streamer.pipeline.threads import prefetch_items, preserve_torch_threads, set_torch_threads
from streamer.runtime import devices


def test_more_cores_give_torch_more_threads_and_a_live_run_leaves_room_for_three_processes(monkeypatch):
    def count_threads(core_count, *, live):
        monkeypatch.setattr(devices, "count_cores", lambda: core_count)
        set_torch_threads(live=live)
        return torch.get_num_threads()

    with preserve_torch_threads():
        assert count_threads(1, live=False) == count_threads(2, live=False) == count_threads(2, live=True) == 1
        assert 1 < count_threads(8, live=False) < count_threads(16, live=False) <= 16 / 2
        assert 1 < count_threads(8, live=True) < count_threads(16, live=True) <= 16 / 3


def test_the_callers_thread_count_is_restored():
    expected = torch.get_num_threads()
    with preserve_torch_threads():
        set_torch_threads(threads=expected + 1)
        assert torch.get_num_threads() == expected + 1
    assert torch.get_num_threads() == expected


def test_prefetching_keeps_the_order():
    assert list(prefetch_items(iter(range(5)))) == [0, 1, 2, 3, 4]
