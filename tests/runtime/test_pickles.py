import pickle
import sys
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, scalar_dtypes
from scipy import sparse

from streamer.errors import UserError
from streamer.runtime.pickles import load_pickle

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


@pytest.fixture(scope="module")
def load_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("pickles") / "data.pkl"

    def load_bytes(content):
        path.write_bytes(content)
        return load_pickle(path)

    return load_bytes


@given(scalar_dtypes(), array_shapes(min_dims=0, min_side=0), st.sampled_from(PROTOCOLS), st.data())
def test_arrays_equal_those_of_pickle_loads(load_bytes, dtype, shape, protocol, data):
    array = np.random.default_rng(0).integers(99, size=shape).astype(dtype)
    content = pickle.dumps(array.transpose(data.draw(st.permutations(range(array.ndim)))), protocol)
    np.testing.assert_array_equal(load_bytes(content), pickle.loads(content), strict=True)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_values_and_permuted_arrays(load_bytes, protocol):
    cube = np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2)
    value = {"name": "é", "raw": [b"", b"\xff"], "set": {1}, "scalar": np.float32(2), "nested": (1, [None, cube])}
    np.testing.assert_equal(load_bytes(pickle.dumps(value, protocol)), value)


def test_python_2_strings_and_numpy_1(load_bytes):
    content = (
        b"\x80\x02}(U\x08sequenceU\x04caf\xe9U\x05posescnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n"
        b"K\x00\x85U\x01b\x87R(K\x01K\x01\x85cnumpy\ndtype\nU\x02f8K\x00K\x01\x87R"
        b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x08\x00\x00\x00\x00\x00\x00\xf8?tbu."
    )
    np.testing.assert_equal(load_bytes(content), {"sequence": "café", "poses": np.array([1.5])})


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("sparse_type", [sparse.csc_matrix, sparse.csr_matrix, sparse.coo_matrix, sparse.csc_array])
def test_sparse_matrices_become_dense(load_bytes, sparse_type, protocol):
    dense = np.array([[0, 1.0, 0], [2, 0, 3]])
    content = pickle.dumps({"J_regressor": sparse_type(dense)}, protocol)
    np.testing.assert_array_equal(load_bytes(content)["J_regressor"], dense, strict=True)
    if protocol < 4:  # where names have no length prefix, write SciPy's old module paths
        np.testing.assert_array_equal(load_bytes(content.replace(b"sparse._", b"sparse."))["J_regressor"], dense)


def test_corrupt_sparse_matrix_is_rejected(load_bytes):
    matrix = sparse.csc_matrix(np.eye(2))
    matrix.indices[0] = 99
    with pytest.raises(UserError, match="indices"):
        load_bytes(pickle.dumps(matrix))


@pytest.mark.parametrize("protocol", [0, 2])
def test_chumpy_arrays_load_without_chumpy(load_bytes, monkeypatch, protocol):
    module = types.ModuleType("chumpy.ch")
    module.Ch = type("Ch", (), {"__module__": "chumpy.ch"})
    value = module.Ch()
    vars(value).update(x=np.arange(3.0), _dirty_vars={"x"}, _itr=None)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "chumpy", module)
        patch.setitem(sys.modules, "chumpy.ch", module)
        content = pickle.dumps({"shapedirs": value}, protocol)
    np.testing.assert_array_equal(load_bytes(content)["shapedirs"], np.arange(3.0), strict=True)


@pytest.mark.parametrize("call", [("os", "mkdir"), ("numpy", "load"), ("builtins", "open"), ("numpy", "dtype.mro")])
def test_unlisted_global_is_rejected_without_being_called(load_bytes, tmp_path, call):
    with pytest.raises(UserError, match=rf"{call[0]}\.{call[1]}.*not run"):
        load_bytes(f"c{call[0]}\n{call[1]}\n(V{tmp_path / 'made'}\ntR.".encode())
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("content", [b"", b"<html>", pickle.dumps(np.arange(99))[:-40]])
def test_error_names_the_corrupt_file(load_bytes, content):
    with pytest.raises(UserError, match=r"data\.pkl"):
        load_bytes(content)


def test_error_names_the_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"absent\.pkl: No such file"):
        load_pickle(tmp_path / "absent.pkl")


def test_shared_references_are_preserved(load_bytes):
    value = []
    for _ in range(60):
        value = [value, value]
    first, second = load_bytes(pickle.dumps(value))
    assert first is second
