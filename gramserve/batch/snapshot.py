"""A copy of the input's rows in a temporary file, so that a job reads its input once and sees one version."""

import hashlib
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gramserve.batch.answers import as_json, as_text, encoded
from gramserve.batch.errors import BatchError, naming_file
from gramserve.batch.inputs.rows import DocumentFile, Row

_TABLE = """
CREATE TABLE rows (id BLOB UNIQUE, number INTEGER, digest TEXT, occurrence INTEGER, entry BLOB);
CREATE INDEX by_content ON rows (digest, occurrence);
"""


class Entry(NamedTuple):
    key: str
    """The answer's key in the journal. It is a digest of the row's content, so it survives reordering."""
    id: Any
    row: Row

    @property
    def name(self) -> str:
        """How a message names the row: by its id, which the output table shows and which names its file."""
        return f"The row with the id {as_text(self.id)!r:.200}"


class Snapshot:
    def __init__(self, rows: Iterable[Row], asked: list[str], id_column: str | None) -> None:
        """`asked` are the columns that a row's answer depends on."""
        self.count = 0
        self.columns: dict[str, None] = {}
        self.longest = Counter[str]()
        """For each asked column, the length of its longest text."""
        self._asked, self._id_column = asked, id_column
        self._database = sqlite3.connect("")
        with naming_file("The temporary copy of the input"), self._database:
            self._database.executescript(_TABLE)
            for row in rows:
                self._add(row)

    def __iter__(self) -> Iterator[Entry]:
        entries = self._database.execute("SELECT entry FROM rows ORDER BY rowid")
        return (pickle.loads(entry) for [entry] in entries)

    def _add(self, row: Row) -> None:
        values = {name: row.values.get(name) for name in self._asked}
        content = [
            each.digest if isinstance(each, DocumentFile) else as_text(each) for each in values.values()
        ]
        digest = hashlib.sha256(encoded(as_json([row.problem, *content]))).hexdigest()[:32]
        # Duplicate rows get separate keys, since above temperature 0 each is a separate sample.
        query = "SELECT coalesce(max(occurrence), 0) + 1 FROM rows WHERE digest = ?"
        [[occurrence]] = self._database.execute(query, [digest])
        entry = Entry(
            f"{digest}-{occurrence}", row.values.get(self._id_column) if self._id_column else row.ordinal, row
        )
        name = self._new_id(entry)
        record = name, row.number, digest, occurrence, pickle.dumps(entry)
        self._database.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", record)
        self.count += 1
        self.columns |= dict.fromkeys(row.cells)
        self.longest |= Counter(dict(zip(values, map(len, content), strict=True)))

    def _new_id(self, entry: Entry) -> bytes:
        """Returns the row's id, or raises if it is blank or a duplicate."""
        if not (name := as_text(entry.id).strip()):
            raise BatchError(
                f"Row {entry.row.number} has nothing in {self._id_column!r}, which names the rows."
            )
        for [earlier] in self._database.execute("SELECT number FROM rows WHERE id = ?", [encoded(name)]):
            raise BatchError(
                f"Rows {earlier} and {entry.row.number} both have {name!r:.80} in {self._id_column!r}, "
                "which names the rows."
            )
        return encoded(name)
