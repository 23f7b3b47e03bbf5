"""Detects rows of frames.jsonl that no run can have written, and a file that has changed since its run."""

import hashlib
from collections.abc import Mapping
from typing import Any

from streamer.metrics.frame_record import FrameRecord
from streamer.storage.files import FRAMES_FILE, SUMMARY_FILE

CHECKSUM_KEY = "frames_checksum"  # in the provenance
MAX_MAGNITUDE = 1e12  # of any stored number; sums and squares of such numbers stay finite
NON_NEGATIVE_FIELDS = (
    *("frame", "unflipped_drift", "error_control_mm", "error_perturbed_mm", "person_px", "max_change"),
    *("psnr_db", "window_psnr_db", "link_psnr_db", "flicker", "motion"),
    *("queries", "clean_queries", "steps", "failed_steps", "vae_seeds"),
)


def check_finite_numbers(value: object) -> None:
    """Raise `ValueError` if the JSON `value` contains NaN or a number beyond `MAX_MAGNITUDE`."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            check_finite_numbers(item)
    elif isinstance(value, int | float) and not abs(value) <= MAX_MAGNITUDE:
        raise ValueError(f"A number is NaN or beyond {MAX_MAGNITUDE:g}.")


def check_record_ranges(record: FrameRecord) -> None:
    """Raise `ValueError` if a distance, a PSNR or a count of `record` is negative, NaN or beyond `MAX_MAGNITUDE`."""
    values = [getattr(record, name) for name in NON_NEGATIVE_FIELDS]
    values += [value for score in record.parts.values() for value in vars(score).values()]
    if any(isinstance(value, int | float) and not 0 <= value <= MAX_MAGNITUDE for value in values):
        raise ValueError(f"A distance, a PSNR or a count is outside the range from 0 to {MAX_MAGNITUDE:g}.")


class FramesDigest:
    """The line count and the SHA-256 of frames.jsonl. Line endings are ignored, since git may convert them."""

    def __init__(self) -> None:
        self.line_count = 0
        self._sha256 = hashlib.sha256()

    def add_line(self, line: bytes) -> None:
        self.line_count += 1
        self._sha256.update(line.strip() + b"\n")

    def compute_checksum(self) -> str:
        return self._sha256.hexdigest()


def list_integrity_warnings(
    digest: FramesDigest, corrupt_line_count: int, summary: Mapping[str, Any] | None, provenance: Mapping[str, Any]
) -> list[str]:
    """Return a sentence for each sign that frames.jsonl is not as its run wrote it.

    Args:
        digest: Of all lines of the file.
        corrupt_line_count: Those of them that were rejected.
        summary: The content of summary.json, or None if the run did not finish.
        provenance: That of config.yaml. Runs from before the checksum was introduced have none.
    """
    warnings = []
    if corrupt_line_count:
        warnings.append(f"Lines of {FRAMES_FILE} that are cut short or damaged, and left out: {corrupt_line_count:,}.")
    frame_counts = summary.get("frames") if summary else None
    expected_count = frame_counts.get("read") if isinstance(frame_counts, dict) else None
    if isinstance(expected_count, int) and digest.line_count != expected_count:
        warnings.append(
            f"{FRAMES_FILE} has {digest.line_count:,} rows, but {SUMMARY_FILE} counts {expected_count:,}. "
            "The figures come from the rows, so they differ from those that the run reported."
        )
    checksum = digest.compute_checksum()
    if not warnings and provenance.get(CHECKSUM_KEY, checksum) != checksum:
        warnings.append(f"{FRAMES_FILE} has changed since the run, so the figures may not be those that it reported.")
    return warnings
