import pytest

from streamer.errors import UserError
from streamer.estimators.person import MAX_RECENT_FRAME_COUNT, PersonChoice


@pytest.mark.parametrize("choice", ["", "middle", "2,2", "nan,0", "1,1,1", "-1"])
def test_an_invalid_choice_is_rejected(choice):
    with pytest.raises(UserError, match="names no person"):
        PersonChoice(choice)


def test_annotations_of_a_long_video_take_bounded_memory():
    person = PersonChoice("0")
    for time_s in range(3 * MAX_RECENT_FRAME_COUNT):
        person.annotate(time_s, ())
    assert list(person.annotations) == list(range(2 * MAX_RECENT_FRAME_COUNT, 3 * MAX_RECENT_FRAME_COUNT))
