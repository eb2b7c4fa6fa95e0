"""Holds a file's calls on disk until all of it has been read, then gives them oldest first.

A row of a log has no id, so it gets a mark: the digest of its cells, plus the number of identical
rows before it. Importing the file again gives the same marks, and so adds nothing.

The mark is stored in the low bits of the call's span id. The high bits hold its rank among its
session's rows that have the same time, which keeps those in the file's order.
"""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator

from msgspec.structs import astuple
from sqlalchemy import Connection

from tokencurve.core.session_links import Links
from tokencurve_collector.model.call import Call, Outcome, column_values
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.model.series import Series
from tokencurve_collector.sources.files.logs import UNDATED_US
from tokencurve_collector.store.queries.calls import undated_positions, untraced_positions

_MARK_BITS = 44
_MAX_RANK = 2 ** (63 - _MARK_BITS) - 1
_MARK = 2**_MARK_BITS - 1
_UNDATED_MARK = 2**62 - 1  # these are ordered by their times alone, and so need no rank

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE spans (start_us, packed);
    CREATE TABLE rows (start_us, digest, session_key, packed);
    CREATE TABLE outcomes (session_key, name, at_us, figure);
    CREATE UNIQUE INDEX once ON outcomes (session_key, name, at_us, figure);
    CREATE TABLE stored (start_us, mark, PRIMARY KEY (start_us, mark)) WITHOUT ROWID;
"""
_NEW_ROWS = f"""
    WITH marked AS (
        SELECT rowid AS line, start_us,
            (digest + row_number() OVER (PARTITION BY start_us, digest ORDER BY rowid))
                & iif(start_us = {UNDATED_US}, {_UNDATED_MARK}, {_MARK}) AS mark,
            iif(start_us = {UNDATED_US} OR session_key IS NULL, 0,
                row_number() OVER (PARTITION BY start_us, session_key ORDER BY rowid)) AS rank
        FROM rows
    )
    SELECT start_us, (min(rank, {_MAX_RANK}) << {_MARK_BITS}) | mark,
        (SELECT packed FROM rows WHERE rowid = line)
    FROM marked
    WHERE NOT EXISTS (
        SELECT 1 FROM stored WHERE stored.start_us = marked.start_us AND stored.mark = marked.mark
    )
    ORDER BY start_us, line
"""


class Stage:
    def __init__(self) -> None:
        self._scratch = sqlite3.connect("")  # a private file that is gone when this closes
        self._scratch.executescript(_TABLES)
        self._series: dict[int, Series] = {}
        self._next_undated_us = 0
        self.calls = self.undated_rows = 0

    def close(self) -> None:
        self._scratch.close()

    def add_row(self, call: Call) -> None:
        """A call from a log, whose span id is still the row's digest."""
        row = (call.start_us, call.span_id & _UNDATED_MARK, call.session_key, self._pack(call))
        self._scratch.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", row)

    def add_span(self, call: Call) -> None:
        """A call that has an id of its own."""
        self._scratch.execute("INSERT INTO spans VALUES (?, ?)", (call.start_us, self._pack(call)))

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        insert = "INSERT OR IGNORE INTO outcomes VALUES (?, ?, ?, ?)"
        self._scratch.executemany(insert, map(astuple, outcomes))

    def find_stored(self, connection: Connection, day_us: int) -> None:
        """Note which rows an earlier import stored. New undated ones will go on `day_us`."""
        insert = "INSERT OR IGNORE INTO stored VALUES (?, ?)"
        first_us, last_us, undated = self._scratch.execute(
            f"SELECT min(nullif(start_us, {UNDATED_US})), max(start_us), "
            f"max(start_us = {UNDATED_US}) FROM rows"
        ).fetchone()
        if first_us:
            stored = untraced_positions(connection, first_us, last_us)
            self._scratch.executemany(insert, ((at, span_id & _MARK) for at, span_id in stored))
        self._next_undated_us = day_us
        for start_us, span_id in undated_positions(connection) if undated else ():
            self._scratch.execute(insert, (UNDATED_US, span_id))
            if self._next_undated_us <= start_us < day_us + DAY_US:
                self._next_undated_us = start_us + 1

    def unseen_calls(self) -> Iterator[Call]:
        """Leaves out the rows that `find_stored` found. The writer knows the spans that it has."""
        for (packed,) in self._scratch.execute("SELECT packed FROM spans ORDER BY start_us"):
            yield self._unpack(packed)
        for start_us, span_id, packed in self._scratch.execute(_NEW_ROWS):
            call = self._unpack(packed)
            call.span_id = span_id
            if start_us == UNDATED_US:
                call.start_us = self._next_undated_us
                self._next_undated_us += 1
                self.undated_rows += 1
            yield call

    def outcomes(self) -> Iterator[Outcome]:
        return (Outcome(*row) for row in self._scratch.execute("SELECT * FROM outcomes"))

    def _pack(self, call: Call) -> bytes:
        self.calls += 1
        self._series[call.series_key] = call.series
        links = call.links.pack() if call.links else None
        return marshal.dumps((call.series_key, column_values(call), links))

    def _unpack(self, packed: bytes) -> Call:
        series_key, values, links = marshal.loads(packed)
        call = Call(*values, series=self._series[series_key])
        if links:
            call.links = Links.unpack(links)
        return call
