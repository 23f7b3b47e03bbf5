from streamer.pipeline.realtime.queues import DropOldestQueue


def test_a_slow_consumer_gets_only_the_newest_items():
    queue = DropOldestQueue(2)
    for item in range(5):
        queue.put(item)
    queue.close()
    assert list(queue) == [3, 4]
