"""Stores a job's answers in SQLite, so that it can resume after any stop and requests no row twice.

OUTPUT.resume is a stable format. docs/reference/batch.md describes it, and the tests have each version.
"""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gramserve.batch.answers import Answer
from gramserve.batch.errors import BatchError, naming_file, output_conflict
from gramserve.transport.servers import Json

FORMAT, VERSION = "gramserve-batch", 2

_TABLES = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answer TEXT);
COMMIT;
"""


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.resume")


def later_version(path: Path, version: object) -> BatchError:
    return BatchError(f"{path} has version {version}, which a later gramserve wrote. Upgrade.")


def damaged(output: Path) -> BatchError:
    return output_conflict(output, f"cannot be resumed, since {journal_path(output).name} is damaged")


def in_use(output: Path) -> BatchError:
    return BatchError(f"Another job is writing {output}.")


class Journal:
    def __init__(self, output: Path, path: Path) -> None:
        """Locks the database, so that no other job can open it until `close`."""
        self._output, self._path = output, path
        with naming_file(path):
            self._database = sqlite3.connect(path, timeout=0)
            try:
                self._database.executescript(_TABLES)
            except sqlite3.DatabaseError as error:
                self.close()
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    raise in_use(output) from None
                raise error if isinstance(error, sqlite3.OperationalError) else damaged(output) from None
        if (version := self.fact("version")) not in (None, VERSION):
            self.close()
            raise later_version(path, version)

    def close(self) -> None:
        self._database.close()

    def fact(self, name: str) -> Any:
        row = self._database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else None

    def answer(self, key: str) -> Answer | None:
        row = self._database.execute("SELECT answer FROM answers WHERE key = ?", [key]).fetchone()
        return Answer(**json.loads(row[0])) if row else None

    @property
    def has_answers(self) -> bool:
        """Failed rows do not count, since they are retried."""
        query = "SELECT 1 FROM answers WHERE json_extract(answer, '$.status') != 'error'"
        return bool(self._database.execute(query).fetchone())

    def write(self, answers: Iterable[tuple[str, Answer]] = (), **facts: Any) -> None:
        """Writes the answers and the facts in one transaction."""
        facts |= {"format": FORMAT, "version": VERSION}
        with naming_file(self._path), self._database as database:
            rows = ((key, json.dumps(answer._asdict())) for key, answer in answers)
            database.executemany("REPLACE INTO answers VALUES (?, ?)", rows)
            database.executemany(
                "REPLACE INTO facts VALUES (?, ?)", ((k, json.dumps(v)) for k, v in facts.items())
            )

    def clear(self) -> None:
        with naming_file(self._path), self._database as database:
            database.execute("DELETE FROM answers")
            database.execute("DELETE FROM facts WHERE name NOT IN ('format', 'version', 'output')")

    def difference_from(self, job: Json) -> str | None:
        """The first setting of `job` that differs from the one that the stored answers were made with."""
        earlier = self.fact("job") or {}
        changed = (key for key in job if key in earlier and json.dumps(job[key]) != json.dumps(earlier[key]))
        return next(changed, None) if self.has_answers else None

    def bind_to(self, job: Json) -> None:
        """Records the job's settings, or raises if they differ: an output must not mix prompts or models."""
        if setting := self.difference_from(job):
            raise output_conflict(self._output, f"was begun with another {setting}")
        self.write(job=(self.fact("job") or {}) | job)
