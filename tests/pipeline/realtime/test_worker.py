import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import numpy as np
import pytest

from streamer.errors import UserError
from streamer.pipeline.realtime.worker import Worker


def test_two_threads_may_close_a_busy_worker_at_once():
    for _ in range(10):
        worker = Worker("test", Event)
        assert worker.call(Event.is_set) is False
        waiting = worker.submit(Event.wait)
        while not waiting.running():
            time.sleep(0)
        with ThreadPoolExecutor(2) as executor:
            list(executor.map(Worker.close, [worker] * 2))
        with pytest.raises(UserError, match="test process ended"):
            waiting.result()


@pytest.mark.parametrize("shared_bytes", [0, 1000, 100_000])
def test_arrays_are_copied_intact_whether_or_not_they_fit_in_shared_memory(shared_bytes):
    generator = np.random.default_rng(0)
    worker = Worker("test", deque, shared_bytes=shared_bytes)
    sent = [
        (generator.integers(0, 255, (30, 10, 3), np.uint8), generator.random((9, 9)).T, np.zeros(0)) for _ in range(3)
    ]
    for arrays in sent:
        worker.call(deque.append, arrays)
    returned = [worker.call(deque.popleft) for _ in sent]
    worker.close()
    np.testing.assert_equal(returned, sent)


def test_a_constructors_error_is_raised_by_each_call():
    worker = Worker("test", partial(deque, maxlen=-1))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="maxlen must be non-negative"):
            worker.call(deque.clear)
    worker.close()
