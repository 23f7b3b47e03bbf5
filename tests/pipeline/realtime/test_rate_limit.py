import time

from streamer.pipeline.realtime.rate_limit import RateLimitedAlarm, RateLimiter, compute_scoring_period


def test_the_scoring_rate_falls_for_large_frames_and_for_a_slow_estimator():
    assert 6 < 1 / compute_scoring_period(640 * 480, 0.05, 2) < 7
    assert 3 <= 1 / compute_scoring_period(1280 * 720, 0.05, 2) < 4
    assert compute_scoring_period(640 * 480, 0.5, 1) == 1


def test_the_limiter_spaces_events_by_their_period():
    limiter = RateLimiter()
    started_at = time.perf_counter()
    for _ in range(6):
        limiter.wait_until_due()
        limiter.schedule_next(time.perf_counter(), 0.02)
    assert time.perf_counter() - started_at >= 4 * 0.02


def test_an_undecided_alarm_keeps_its_score_until_its_next_probe(mediapipe, demo_frames):
    rgb = demo_frames[0].rgb
    pose = mediapipe.tracker(body_only=True)(rgb, 0)
    alarm = RateLimitedAlarm(mediapipe)
    first, unchanged, updated = (alarm(rgb, time_s, pose) for time_s in (0, 0.6, 1.2))
    assert first == unchanged != updated
