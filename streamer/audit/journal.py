"""The outcomes of completed trials on disk, from which an interrupted audit resumes."""

import json
from contextlib import suppress
from pathlib import Path

from streamer.audit.trial import TrialOutcome
from streamer.storage.files import wrap_write_errors

JOURNAL_FILE = "audit-progress.jsonl"
JOURNAL_SIGNATURE = rb'\A\s*(\{"trial_key"|\Z)'


class Journal:
    """An append-only mapping from a digest of all that a trial depends on to its outcome."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / JOURNAL_FILE
        self._outcomes: dict[str, TrialOutcome] = {}
        with wrap_write_errors(directory):
            if self._path.is_symlink():  # only with --overwrite
                self._path.unlink()
            for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
                with suppress(ValueError, KeyError, TypeError):  # a line that a kill has truncated
                    entry = json.loads(line)
                    self._outcomes[entry["trial_key"]] = TrialOutcome.model_validate(entry["outcome"])

    def __len__(self) -> int:
        return len(self._outcomes)

    def get_outcome(self, key: str) -> TrialOutcome | None:
        return self._outcomes.get(key)

    def add_outcome(self, key: str, outcome: TrialOutcome) -> None:
        """Store `outcome`. Its line starts with the line break, which ends any truncated line before it."""
        self._outcomes[key] = outcome
        with wrap_write_errors(self._path.parent):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps({"trial_key": key, "outcome": outcome.model_dump()}))

    def delete(self) -> None:
        """Remove the file. No digest covers all that a plugin reads, so a finished audit is never reused."""
        self._path.unlink(missing_ok=True)
