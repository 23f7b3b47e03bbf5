import pickle

import numpy as np
import pytest

from streamer.body.smplx_file import find_smplx_file, read_smplx_arrays, require_smplx_file
from streamer.errors import UserError
from tests.body.synthetic import PARENTS, make_smplx_arrays


@pytest.fixture(scope="module")
def arrays():
    return make_smplx_arrays()


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "SMPLX_NEUTRAL.npz"
    for file in tmp_path.glob("*.*"):  # the files are large, because they are uncompressed for speed
        file.unlink()


def test_both_releases_and_file_formats_give_the_same_arrays(path, arrays):
    np.savez(path, **make_smplx_arrays(columns=400), joint2num=np.array({"Pelvis": 0}))
    path.with_suffix(".pkl").write_bytes(pickle.dumps(arrays))
    wide = read_smplx_arrays(path)
    narrow = read_smplx_arrays(path.with_suffix(".pkl"))
    assert wide.keys() == narrow.keys()
    assert all(np.array_equal(wide[key], narrow[key]) for key in wide)
    assert wide["kintree_table"][0].tolist() == PARENTS
    assert wide["shapedirs"].shape[2] == 20 and wide["shapedirs"][..., 10:].any()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"hands_meanl": None}, "lacks hands_meanl"),
        ({"v_template": np.zeros((6890, 3))}, "like SMPL"),
        ({"weights": np.zeros((10475, 24))}, r"weights has shape \(10475, 24\), not \(10475, 55\)"),
        ({"shapedirs": np.zeros((10475, 3, 10))}, "no expression"),
        ({"f": np.array([{}])}, "plain arrays"),
        ({"f": np.array(["a"])}, "f is not an array of numbers"),
        ({"hands_meanr": np.full(45, np.nan)}, "hands_meanr holds NaN"),
        ({"lmk_faces_idx": np.full(51, 10**6)}, "lmk_faces_idx holds an index out of range"),
        ({"kintree_table": np.full((2, 55), 9)}, "kintree_table holds an index out of range"),
    ],
)
def test_invalid_model_error_names_the_cause(path, arrays, overrides, cause):
    np.savez(path, **{key: value for key, value in (arrays | overrides).items() if value is not None})
    with pytest.raises(UserError, match=f"{cause}.*smpl-x.is.tue.mpg.de"):
        read_smplx_arrays(path)


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", b"PK\x03\x04truncated"])
def test_corrupt_download_is_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(UserError, match="cannot be read"):
        read_smplx_arrays(path)


def test_first_directory_takes_precedence_and_missing_model_error_gives_the_url(tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.runtime.weights.list_model_directories", lambda: [tmp_path / "first", tmp_path])
    with pytest.raises(UserError, match=r"first.*smpl-x\.is\.tue\.mpg\.de"):
        require_smplx_file()
    for candidate in (tmp_path / "SMPLX_NEUTRAL.npz", tmp_path / "first/models/smplx/SMPLX_NEUTRAL.npz"):
        candidate.parent.mkdir(parents=True, exist_ok=True)
        candidate.touch()
        assert find_smplx_file() == candidate
