"""Writes the file that an app replaces: a network under its original name, or the `.task` bundle that contains it."""

import io
import zipfile
import zlib
from pathlib import Path

from streamer.errors import UserError
from streamer.estimators.custom.description import find_description
from streamer.estimators.mediapipe import loading
from streamer.estimators.mediapipe.estimator import VARIANTS
from streamer.estimators.mediapipe.files import CHECKSUMS
from streamer.hardening.result import REJECTED_SUFFIX
from streamer.runtime.files import check_output_path, write_atomically

ZIP_DIRECTORY_ENTRY_BYTES = 46  # the fixed-size part of a central directory entry


class DropInFile:
    """The output file for `network`, the trained file of the estimator that `spec` names."""

    def __init__(self, spec: str, network: Path, output_directory: Path) -> None:
        suffix = next((f":{name}" for name in loading.SMOOTHING_BY_SUFFIX if spec.endswith(f":{name}")), "")
        original_path = Path(spec.removesuffix(suffix))
        files = (
            []
            if str(original_path).lower() in VARIANTS
            else [*original_path.iterdir()]
            if original_path.is_dir()
            else [original_path]
        )
        self._network = network
        self._bundle = next((path for path in files if path.suffix.lower() == ".task"), None)
        self.original_path = self._bundle or network
        self.path = output_directory / self.original_path.name
        self.rejected_path = output_directory / f"{self.path.name}{REJECTED_SUFFIX}"  # which no app or estimator loads
        self.spec = f"{self.path}{suffix}"  # the estimator spec of the result
        self._companion_files: list[
            Path
        ] = []  # files that must be beside the result for it to load as the same estimator
        if self._bundle:
            self._pack(network.read_bytes())  # reject a compressed bundle before training, not after
        elif not loading.is_mediapipe_spec(spec):
            self._companion_files = [*filter(None, [find_description(network)])]
        elif any(output_directory.glob("*.task")):
            raise UserError(
                f"{output_directory} holds a .task bundle, which is another estimator. Choose another --out."
            )
        else:
            self.spec = f"{output_directory.absolute()}{suffix}"
            self._companion_files = [path for path in files if path.suffix == ".tflite" and path.stem in CHECKSUMS]

    def write(self, content: bytes, *, overwrite: bool = False) -> None:
        """Write the network's `content`, and copy any companion files that the output directory lacks.

        Raises:
            UserError: Without `overwrite`, if that would replace a symbolic link or a file with other content.
        """
        missing = [path for path in self._companion_files if not self.path.with_name(path.name).exists()]
        files = {path.name: path.read_bytes() for path in missing} | {self.path.name: self._pack(content)}
        for name, file_content in files.items():
            path = self.path.with_name(name)
            if path.is_symlink() or not path.is_file() or path.read_bytes() != file_content:
                check_output_path(path, overwrite=overwrite)
        for name, file_content in files.items():
            with write_atomically(self.path.with_name(name)) as temporary_path:
                temporary_path.write_bytes(file_content)

    def write_rejected(self, content: bytes) -> None:
        """Write the network's `content` to `rejected_path`, and leave any file at `path` as it is."""
        with write_atomically(self.rejected_path) as temporary_path:
            temporary_path.write_bytes(self._pack(content))

    def has_content(self, content: bytes) -> bool:
        """Return whether `path` is the file that `write(content)` would write."""
        return self.path.is_file() and not self.path.is_symlink() and self.path.read_bytes() == self._pack(content)

    def _pack(self, content: bytes) -> bytes:
        return replace_zip_member(self._bundle, self._network.name, content) if self._bundle else content


def replace_zip_member(archive: Path, name: str, content: bytes) -> bytes:
    """Return the bytes of `archive` with member `name` overwritten in place by `content` of the same length.

    MediaPipe memory-maps the members, so their alignment must not change.
    """
    archive_bytes = bytearray(archive.read_bytes())
    with zipfile.ZipFile(io.BytesIO(archive_bytes)) as zip_file:
        member = zip_file.getinfo(name)
        entry_offset = zip_file.start_dir
        for previous in zip_file.filelist[: zip_file.filelist.index(member)]:
            entry_offset += (
                ZIP_DIRECTORY_ENTRY_BYTES
                + len(previous.filename.encode())
                + len(previous.extra)
                + len(previous.comment)
            )
        if member.compress_type != zipfile.ZIP_STORED:
            raise UserError(f"{archive} is compressed, which MediaPipe cannot read. Pack it again with `zip -0`.")
        start = archive_bytes.index(zip_file.read(member), member.header_offset)
    end = start + member.file_size
    archive_bytes[start:end] = content
    old_crc, new_crc = (checksum.to_bytes(4, "little") for checksum in (member.CRC, zlib.crc32(content)))
    # The CRC is in the local header or the data descriptor, and again in the central directory.
    for record in (
        slice(member.header_offset, start),
        slice(end, end + 8),
        slice(entry_offset, entry_offset + ZIP_DIRECTORY_ENTRY_BYTES),
    ):
        archive_bytes[record] = archive_bytes[record].replace(old_crc, new_crc)
    return bytes(archive_bytes)
