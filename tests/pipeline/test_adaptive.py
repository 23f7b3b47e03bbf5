from streamer.config.settings import Settings
from streamer.pipeline.components import Components
from streamer.pipeline.lockstep import LockstepScheduler


def test_knowing_the_defense_gives_more_drift_through_it(mediapipe, demo_frames):
    def measure_drift(adaptive):
        settings = Settings(attack="pgd", goal="body", queries=8, defense="coring", adaptive=adaptive, alarm=False)
        return (
            LockstepScheduler(settings, 30, Components(mediapipe), relay=False)
            .process_frame(demo_frames[0])
            .record.drift_mm
        )

    assert measure_drift(adaptive=True) > measure_drift(adaptive=False)
