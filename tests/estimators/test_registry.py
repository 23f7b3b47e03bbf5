import pytest

from streamer.errors import UserError
from streamer.estimators.registry import load_estimator


@pytest.mark.parametrize(
    ("spec", "expected_message"), [("mine.py", r"mine\.py:MyEstimator"), ("yolo", r"'yolo'\. Give one of")]
)
def test_an_unknown_estimator_gets_no_unrelated_suggestion(spec, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_estimator(spec, "cpu")
