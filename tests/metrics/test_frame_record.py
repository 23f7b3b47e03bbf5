import pytest
from pydantic import ValidationError

from streamer.metrics.frame_record import FrameRecord


def test_a_record_is_immutable_and_ignores_the_floor_key_of_earlier_runs():
    record = FrameRecord.model_validate({"frame": 0, "time_s": 0, "wall_s": 0, "status": "ok", "floor": False})
    assert "floor" not in record.model_dump()
    with pytest.raises(ValidationError, match="frozen"):
        record.status = "dropped"
