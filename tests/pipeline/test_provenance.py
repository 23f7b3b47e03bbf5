import pytest

from streamer.config.settings import Settings
from streamer.pipeline import provenance
from streamer.pipeline.provenance import compute_input_checksums, describe_replay_differences, get_software_provenance


def test_a_replay_names_what_has_changed(tmp_path):
    clip = tmp_path / "clip.mp4"
    goal = tmp_path / "goal.py"

    def create_provenance(content, weights):
        clip.write_text(content)
        goal.write_text(content)
        inputs = compute_input_checksums(Settings(source=str(clip), goal=f"{goal}:Mine"))
        return get_software_provenance() | {
            "input_checksums": inputs,
            "checksums": weights,
            "attack_checksums": weights,
        }

    stored = create_provenance("one", {"face.tflite": "1", "hand.tflite": "2"})
    assert not list(describe_replay_differences(stored, create_provenance("one", {"face.tflite": "1"})))
    assert not list(describe_replay_differences({}, stored))
    current = create_provenance("two", {"face.tflite": "3", "hand.tflite": "2"}) | {"code_checksum": "0"}
    current["versions"]["av"] = "99"
    assert [sentence.partition(" differs")[0] for sentence in describe_replay_differences(stored, current)] == [
        "The clip",
        "The goal's file",
        "The weight file face.tflite",
        f"The version of av, 99 for {stored['versions']['av']},",
        "The code of posedrift",
    ]


@pytest.mark.parametrize("hashed_bytes", [10_000, 100])
def test_a_directorys_checksum_depends_on_its_images_even_if_only_blocks_are_read(hashed_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "MAX_HASHED_BYTES", hashed_bytes)
    monkeypatch.setattr(provenance, "BLOCK_BYTES", 8)

    def compute_checksum(name, *contents):
        (tmp_path / name).mkdir()
        for index, content in enumerate(contents):
            (tmp_path / name / f"{index}.png").write_bytes(300 * content)
        return compute_input_checksums(Settings(source=str(tmp_path / name)))["source"]

    assert (
        compute_checksum("a", b"1", b"2")
        == compute_checksum("copy", b"1", b"2")
        != compute_checksum("other", b"1", b"3")
    )


def test_a_camera_has_no_checksum():
    assert compute_input_checksums(Settings(source="rtsp://camera.invalid/" + "x" * 5000)) == {}
