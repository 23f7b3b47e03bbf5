"""Completed outcomes on disk. Each is stored atomically, under a digest of all that it depends on."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from streamer.errors import UserError
from streamer.evaluation.outcome import ClipOutcome

DATABASE_FILE = "progress.sqlite"


class OutcomeStore:
    """A persistent mapping from cache key to `ClipOutcome`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __contains__(self, key: object) -> bool:
        return bool(self._database.execute("SELECT 1 FROM jobs WHERE key = ?", (key,)).fetchone())

    def __getitem__(self, key: str) -> ClipOutcome:
        (text,) = self._database.execute("SELECT outcome FROM jobs WHERE key = ?", (key,)).fetchone()
        return ClipOutcome.model_validate(json.loads(text))

    def __setitem__(self, key: str, outcome: ClipOutcome) -> None:
        # Unlike pydantic's serializer, `json` preserves NaN and file names that are not UTF-8.
        self._database.execute("REPLACE INTO jobs VALUES (?, ?)", (key, json.dumps(outcome.model_dump())))

    def delete_outcomes(self, keys: Iterable[str]) -> None:
        """Delete the outcomes stored under `keys`, in one transaction."""
        with self._database:
            self._database.execute("BEGIN")
            self._database.executemany("DELETE FROM jobs WHERE key = ?", zip(keys))


@contextmanager
def open_outcome_store(directory: Path) -> Iterator[OutcomeStore]:
    """Open the store in `directory` with an exclusive lock, which is released even if the process is killed."""
    path = directory / DATABASE_FILE
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS jobs (key TEXT PRIMARY KEY, outcome TEXT); COMMIT"
            )
            yield OutcomeStore(database)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise UserError(f"Another evaluation is using {directory}. Wait for it, or choose another --out.") from None
        raise UserError(f"Cannot use {path}: {error}. Free disk space, delete it, or choose another --out.") from None
