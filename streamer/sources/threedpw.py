"""One 3DPW sequence, with its ground truth, as a source."""

from collections.abc import Iterator
from pathlib import Path

from streamer.datasets import threedpw_raw, threedpw_smpl
from streamer.datasets.threedpw import find_sequence, locate_root
from streamer.datasets.threedpw_sequence import FPS, read_image
from streamer.errors import UserError
from streamer.sources.base import Frame, Source


class ThreeDpwSource(Source):
    """`path` is ROOT/SEQUENCE. A missing image leaves a gap in the timestamps."""

    fps = FPS

    def __init__(self, path: str | Path) -> None:
        root, name = locate_root(Path(path))
        self.name = f"3dpw:{name}"
        self._sequence = find_sequence(root, name)
        self._closed = False
        if not self._sequence.images:
            raise UserError(f"{root / 'imageFiles' / name} contains no image_NNNNN.jpg. Unpack imageFiles.zip again.")
        if name not in threedpw_raw.list_sequence_files(root) and not threedpw_smpl.has_all_models():
            self._sequence.people.clear()
            self.notice = "no ground truth: add 3DPW's sequenceFiles/, or the SMPL files that its JSON needs"
        elif skipped := self._sequence.skipped:
            self.notice = "annotations skipped: " + ", ".join(f"{count} {reason}" for reason, count in skipped.items())

    def frames(self) -> Iterator[Frame]:
        first_index = min(self._sequence.images)
        for index, path in self._sequence.images.items():
            if self._closed:
                return
            truth = tuple(person.get_ground_truth() for person in self._sequence.people.get(index, ()))
            yield Frame(read_image(path), (index - first_index) / FPS, truth)

    def close(self) -> None:
        self._closed = True
