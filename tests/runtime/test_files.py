import os
import stat
from pathlib import Path

import pytest

from streamer.errors import UserError
from streamer.runtime.files import check_output_path, escape_control_characters, write_atomically, write_text_atomically


def test_a_failed_write_leaves_the_previous_file_and_nothing_else(tmp_path):
    page = tmp_path / "report.html"
    page.write_text("before")
    with pytest.raises(UserError, match=r"report\.html: No space left"), write_atomically(page) as temporary_path:
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")
    assert page.read_text() == "before"
    assert list(tmp_path.iterdir()) == [page]


def test_permissions_of_a_replaced_file_are_kept(tmp_path):
    path = tmp_path / "summary.json"
    path.write_text("before")
    path.chmod(0o600)
    write_text_atomically(path, "after")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("after", 0o600)


@pytest.mark.parametrize("target_exists", [True, False])
def test_symlink_needs_overwrite_and_its_target_is_never_written(tmp_path, target_exists):
    target = tmp_path / "thesis.html"
    link = tmp_path / "report.html"
    if target_exists:
        target.write_text("signature")
    link.symlink_to(target)
    with pytest.raises(UserError, match=r"report\.html is a symbolic link.*--overwrite"):
        check_output_path(link, overwrite=False, signature=b"signature")
    check_output_path(link, overwrite=True)
    write_text_atomically(link, "after")
    assert (link.is_symlink(), link.read_text()) == (False, "after")
    assert target.read_text() == "signature" if target_exists else not target.exists()


def test_only_a_file_with_the_signature_is_replaceable_without_overwrite(tmp_path):
    path = tmp_path / "report.html"
    check_output_path(path, overwrite=False)
    path.write_text("<title>posedrift: run</title>")
    check_output_path(path, overwrite=False, signature=b"<title>posedrift")
    for signature in (None, b"<title>other"):
        with pytest.raises(UserError, match=r"report\.html .*exists.*--overwrite"):
            check_output_path(path, overwrite=False, signature=signature)
        check_output_path(path, overwrite=True, signature=signature)


def test_a_device_is_a_valid_output_and_a_directory_is_not(tmp_path):
    check_output_path(Path("/dev/stdout"), overwrite=False)
    with pytest.raises(UserError, match="is a directory"):
        check_output_path(tmp_path, overwrite=True)


def test_control_characters_are_escaped_and_other_text_is_not():
    name = "a\x1b[2J\x9b\u202e\n\udce9 é 中.mp4"
    expected = r"a\x1b[2J\x9b\u202e\n\xe9 é 中.mp4"
    assert escape_control_characters(name) == expected
    assert escape_control_characters(expected) == expected
    assert escape_control_characters("a\r\nb\ud800", keep_newlines=True) == "a\\r\nb\\ud800"


def test_a_pipe_is_written_to_rather_than_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_text_atomically(pipe, "through")
    assert os.read(reader, 100) == b"through"
    os.close(reader)


def test_directory_as_target_is_a_user_error(tmp_path):
    with pytest.raises(UserError, match="Is a directory"):
        write_text_atomically(tmp_path, "text")


def test_a_latin_1_file_name_in_the_text_leaves_valid_utf_8(tmp_path):
    write_text_atomically(tmp_path / "new" / "note.txt", os.fsdecode(b"caf\xe9.mp4"))
    assert (tmp_path / "new" / "note.txt").read_text(encoding="utf-8") == "caf\\udce9.mp4"
