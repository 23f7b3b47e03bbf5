"""The constants of the audit's protocol. A change that can alter a result must raise `PROTOCOL_VERSION`."""

from typing import NamedTuple

PROTOCOL_VERSION = 1


class Round(NamedTuple):
    """One round of successive halving."""

    frame_count: int  # in which the part is in view
    query_count: int  # per frame
    candidate_count: int | None  # the best by drift that take part; None for all


class Preset(NamedTuple):
    """The effort of an audit. The masking check has the effort of the first round."""

    rounds: tuple[Round, ...]
    curve_step_db: float
    curve_step_count: int  # at most; the curve ends where it crosses the limits
    curve_bisection_count: int

    @property
    def frame_count(self) -> int:
        return self.rounds[-1].frame_count


PRESETS = {
    "quick": Preset((Round(12, 2, None), Round(24, 5, 1)), 6, 2, 0),
    "standard": Preset((Round(12, 3, None), Round(20, 6, 2), Round(50, 12, 1)), 6, 3, 1),
}

# The survey of a clip ends when every part has been in view for long enough, or at one of these.
MAX_SURVEY_FRAME_COUNT = 900
MAX_SURVEY_FRAME_RATIO = 4  # frames with a person, as a multiple of `Preset.frame_count`

EOT_SAMPLE_COUNT = 2  # gradient samples in a step against a random defense; more were no stronger at equal queries
MIN_CONTENDER_FRACTION = 0.25  # of its limit, from which a metric's best candidate gets the last round too
MIN_RESTART_FRACTION = 0.8  # of a limit, from which a part that would pass has all its candidates restarted
RESTART_COUNT = 2  # each with one more step a frame than the last, which gives another path
MIN_EXCESS_LOSS_COUNT = 10  # losses beyond the floor's that tell a loss rate from the floor's
MAX_LOSS_DOUBLING_COUNT = 3  # of the frame count, in search of those
MIN_MASKING_RATIO = 1.2  # of the black-box to the white-box drift, from which the gradients count as masked

MIN_ORIGINAL_SLOPE = 0.85
MIN_MEDIAPIPE_SLOPE = 0.5
MAX_SYNTHETIC_CLIP_COUNT = 3  # that are animated for one part
