import os

import huggingface_hub
import pytest
import torch

from streamer.errors import UserError
from streamer.estimators.wholebody.checkpoints import create_meta_regressor, load_regressor
from streamer.estimators.wholebody.estimator import load_wholebody_estimator
from streamer.estimators.wholebody.variants import fetch_checkpoint


def create_compact_state(name):
    """Return a complete state dict that uses almost no memory: each tensor is one number, broadcast."""
    state = create_meta_regressor(name).state_dict().items()
    return {
        key: torch.tensor(index, dtype=template.dtype).expand(template.shape)
        for index, (key, template) in enumerate(state)
    }


def to_legacy_key(key):
    return (
        key.replace("encoder", "backbone")
        .replace("y_regressor", "y_rotation_net")
        .replace("d_regressor", "d_rotation_net")
    )


@pytest.fixture
def save(tmp_path):
    def save(content, **options):
        torch.save(content, tmp_path / "model.pth.tar", **options)
        return tmp_path / "model.pth.tar"

    return save


@pytest.mark.parametrize(
    ("name", "format_key", "is_bare_state"),
    [
        ("smpler-x-s", "module.{}".format, False),
        ("smpler-x-s", to_legacy_key, False),
        ("smpler-x-s", str, True),
        ("hand4whole", "module.{}".format, False),
    ],
)
def test_every_official_key_format_loads(save, name, format_key, is_bare_state):
    state = create_compact_state(name)
    stored = {format_key(key): value for key, value in (state | {"smplx_layer.shapedirs": torch.zeros(1)}).items()}
    content = (
        stored if is_bare_state else {"epoch": 4, "network": stored, "optimizer": {"state": {}, "param_groups": []}}
    )
    loaded = load_regressor(name, save(content))
    assert all(torch.equal(value, state[key]) for key, value in loaded.state_dict().items())
    assert not loaded.training and not any(value.requires_grad for value in loaded.parameters())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"encoder.pos_embed": None}, "lacks encoder.pos_embed"),
        ({"extra.weight": torch.zeros(1)}, "unknown extra.weight"),
        ({"encoder.task_tokens": torch.zeros(1, 80, 384)}, r"task_tokens \(\[1, 80, 384\], not \[1, 31, 384\]\)"),
        ({"hand_decoder.neck.weight": torch.zeros(1)}, "unknown hand_decoder.neck.weight"),
        ({"encoder.last_norm.bias": torch.full((384,), torch.nan)}, "NaN or infinity in encoder.last_norm.bias"),
    ],
)
def test_loading_is_strict(save, overrides, message):
    state = {key: value for key, value in (create_compact_state("smpler-x-s") | overrides).items() if value is not None}
    with pytest.raises(UserError, match=message):
        load_regressor("smpler-x-s", save({"network": state}))


@pytest.mark.usefixtures("small_osx")
@pytest.mark.parametrize("name", ["osx", "osx-decoder"])
def test_osx_loads_decoders_and_ignores_unused_keys(save, name):
    state = create_compact_state("osx-decoder")
    unused_keys = ["backbone.conv1.weight", "keypoint_head.enc_flow2d.mask", "keypoint_head.transformer.pos_trans.bias"]
    stored = state | {f"{part}_decoder.{key}": torch.zeros(1) for part in ("hand", "face") for key in unused_keys}
    loaded = load_regressor(
        name, save({"network": {f"module.{to_legacy_key(key)}": tensor for key, tensor in stored.items()}})
    )
    assert loaded.state_dict().keys() == state.keys()


@pytest.mark.parametrize(
    ("stored_variant", "expected_names"),
    [("osx", "smpler-x-l or osx"), ("osx-decoder", "osx-decoder"), ("hand4whole", "hand4whole")],
)
def test_checkpoint_of_another_variant_is_identified(save, stored_variant, expected_names):
    with pytest.raises(UserError, match=f"it is a checkpoint for {expected_names}. Pass --estimator"):
        load_regressor("smpler-x-s", save({"network": create_compact_state(stored_variant)}))


@pytest.mark.parametrize(("content", "message"), [({"state_dict": {}, "meta": 1}, "state_dict, meta"), ([], "a list")])
def test_checkpoint_without_weights_is_rejected(save, content, message):
    with pytest.raises(UserError, match=f"no weights under `network`; it holds {message}"):
        load_regressor("osx", save(content))


def test_truncated_download_is_rejected(save):
    path = save({"network": create_compact_state("smpler-x-s")})
    for content in (path.read_bytes()[:5000], b"<html>Quota exceeded</html>", b""):
        path.write_bytes(content)
        with pytest.raises(UserError, match="is truncated"):
            load_regressor("smpler-x-s", path)


def test_legacy_torch_format_is_rejected_with_remedy(save):
    with pytest.raises(UserError, match=r"before torch 1\.6.*torch\.save"):
        load_regressor("smpler-x-s", save({"network": {}}, _use_new_zipfile_serialization=False))


def test_code_in_a_checkpoint_is_not_run(save, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UserError, match=r"mkdir.*not run"):
        load_regressor("osx", save({"network": CreatesDirectory()}))
    assert not (tmp_path / "made").exists()


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Provide an empty model directory and a hub that rejects downloads. Return the list of requests to it."""
    requests = []

    def reject_download(*names):
        requests.append(names)
        raise OSError("403 Forbidden\nmore")

    monkeypatch.setattr("streamer.runtime.weights.list_model_directories", lambda: [tmp_path])
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", reject_download)
    return requests


def test_model_directory_takes_precedence_over_hub(tmp_path, downloads):
    (tmp_path / "smpler_x_s32.pth.tar").touch()
    assert fetch_checkpoint("smpler-x-s") == tmp_path / "smpler_x_s32.pth.tar"
    with pytest.raises(UserError, match=r"\(403 Forbidden\).*smpler-x-b:PATH"):
        fetch_checkpoint("smpler-x-b")
    with pytest.raises(UserError, match=r"osx_l_wo_decoder.*IDEA-Research/OSX"):
        fetch_checkpoint("osx")
    assert downloads == [("caizhongang/SMPLer-X", "smpler_x_b32.pth.tar")]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("SMPLer-X-H", "SMPL-X body model is not in"),
        ("osx:absent", "absent is not a file"),
        ("smpler-x", "Choose from"),
    ],
)
def test_nothing_is_downloaded_if_loading_would_fail(downloads, spec, message):
    with pytest.raises(UserError, match=message):
        load_wholebody_estimator(spec, "cpu")
    assert not downloads
