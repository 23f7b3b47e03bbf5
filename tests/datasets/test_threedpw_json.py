import json

import pytest

from streamer.datasets.threedpw_json import read_sequences
from streamer.errors import UserError
from tests.datasets.trees import write_3dpw_json


def read_with_modified_first_annotation(root, **overrides):
    path = write_3dpw_json(root) / "3DPW_test.json"
    content = json.loads(path.read_text())
    content["annotations"][0]["smpl_param"] |= overrides
    path.write_text(json.dumps(content))
    return read_sequences(root, path)[0]


@pytest.mark.parametrize("value", [float("nan"), float("inf"), None])
def test_non_finite_pose_is_skipped_and_counted(tmp_path, value):
    sequence = read_with_modified_first_annotation(tmp_path, pose=[value] + [0] * 71)
    assert (sorted(sequence.people), sequence.skipped["invalid pose"]) == ([1, 3], 1)


def test_unknown_gender_error_names_the_value(tmp_path):
    with pytest.raises(UserError, match="the gender 'other' is not one of"):
        read_with_modified_first_annotation(tmp_path, gender="other")
