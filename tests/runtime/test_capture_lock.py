import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamer.runtime.capture_lock import CaptureLock

TIMEOUT_S = 10
BLOCKED_S = 0.1


@pytest.mark.parametrize(
    ("held", "requested", "is_blocked"),
    [
        ("hold_shared", "hold_shared", False),
        ("hold_shared", "hold_exclusive", True),
        ("hold_exclusive", "hold_shared", True),
        ("hold_exclusive", "hold_exclusive", True),
    ],
)
def test_only_shared_access_is_concurrent(held, requested, is_blocked):
    lock = CaptureLock()
    acquired = threading.Event()

    def acquire():
        with getattr(lock, requested)():
            acquired.set()

    with getattr(lock, held)():
        threading.Thread(target=acquire, daemon=True).start()
        assert acquired.wait(BLOCKED_S if is_blocked else TIMEOUT_S) != is_blocked
    assert acquired.wait(TIMEOUT_S)


def test_two_readers_can_both_upgrade():
    lock = CaptureLock()
    both_reading = threading.Barrier(2)

    def upgrade():
        with lock.hold_shared():
            both_reading.wait(TIMEOUT_S)
            with lock.hold_exclusive(), lock.hold_shared(), lock.hold_exclusive():
                return True

    with ThreadPoolExecutor(2) as pool:
        assert all(future.result(TIMEOUT_S) for future in [pool.submit(upgrade), pool.submit(upgrade)])
