"""Keeps every total in step with the calls that one transaction adds, changes or removes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from msgspec.structs import astuple
from sqlalchemy import Connection

from tokencurve_collector.analysis.cache import is_miss
from tokencurve_collector.ingest.bucket_rows import Gain, add_to_buckets
from tokencurve_collector.model.call import Call
from tokencurve_collector.model.periods import quarter_hour_of
from tokencurve_collector.model.series import Series
from tokencurve_collector.model.session import SessionSummary
from tokencurve_collector.model.slices import slices_of
from tokencurve_collector.model.totals import TOTAL_NAMES, MissTotals, Totals
from tokencurve_collector.store import schema
from tokencurve_collector.store.bulk import (
    add_to_rows,
    delete_rows,
    update_rows,
    write_rows,
)

Key = tuple[Any, ...]
Sums = TypeVar("Sums", Totals, MissTotals)

_SUMMARY_NAMES = SessionSummary.__struct_fields__
_CHANGING_NAMES = [name for name in _SUMMARY_NAMES if name not in ("key", "service", "session_id")]


class _Sums:
    """The sums of some calls. Those for buckets are by quarter hour, tags and series."""

    def __init__(self) -> None:
        self.buckets: dict[Key, Totals] = defaultdict(Totals)
        self.sessions: dict[Key, Totals] = defaultdict(Totals)
        self.bucket_misses: dict[Key, MissTotals] = defaultdict(MissTotals)
        self.session_misses: dict[Key, MissTotals] = defaultdict(MissTotals)
        self.series: dict[int, Series] = {}

    def add(self, call: Call) -> None:
        start_us, tags, series_key = quarter_hour_of(call.start_us), call.tags, call.series_key
        self.buckets[start_us, tags, series_key].add(call)
        self.series[series_key] = call.series
        if call.session_key is None:
            return
        self.sessions[call.session_key,].add(call)
        if is_miss(call):
            self.bucket_misses[start_us, tags, series_key, call.cache_verdict].add(call)
            self.session_misses[call.session_key, call.cache_verdict].add(call)


class Rollups:
    def __init__(self) -> None:
        self._added, self._removed = _Sums(), _Sums()
        self.add, self.subtract = self._added.add, self._removed.add

    def correct(self, before: Call, after: Call) -> None:
        self.subtract(before)
        self.add(after)

    def write(
        self,
        connection: Connection,
        summaries: Mapping[int, SessionSummary],
        price_entry: Callable[[Series], str | None],
    ) -> None:
        """`summaries` are those of the sessions that were derived again, by key."""
        added, removed = self._added, self._removed
        _write_sessions(connection, _net(added.sessions, removed.sessions), summaries)
        misses = _net(added.session_misses, removed.session_misses)
        add_to_rows(connection, schema.session_misses, [k + astuple(v) for k, v in misses.items()])
        # Collectors share these rows, so they come last.
        buckets = _net(added.buckets, removed.buckets)
        add_to_buckets(connection, schema.buckets, _sliced(buckets))
        misses = _net(added.bucket_misses, removed.bucket_misses)
        add_to_buckets(connection, schema.bucket_misses, _sliced(misses))
        _write_series(connection, added.series | removed.series, buckets, price_entry)


def _net(added: Mapping[Key, Sums], removed: Mapping[Key, Sums]) -> dict[Key, Sums]:
    """What each key gains."""
    net = dict(added)
    for key, loss in removed.items():
        kind = type(loss)
        pairs = zip(astuple(net.get(key) or kind()), astuple(loss), strict=True)
        net[key] = kind(*[gained - lost for gained, lost in pairs])
    return net


def _sliced(gains: Mapping[Key, Sums]) -> Iterator[Gain]:
    for (start_us, tags, series_key, *verdict), gain in gains.items():
        yield slices_of(tags), start_us, series_key, verdict, astuple(gain)


def _write_sessions(
    connection: Connection, gains: Mapping[Key, Totals], summaries: Mapping[int, SessionSummary]
) -> None:
    rows = [
        astuple(summary) + astuple(gains.get((key,)) or Totals())
        for key, summary in summaries.items()
    ]
    names = _SUMMARY_NAMES + TOTAL_NAMES
    write_rows(connection, schema.sessions, names, rows, add=TOTAL_NAMES, replace=_CHANGING_NAMES)
    others = [(*astuple(gain), key) for (key,), gain in gains.items() if key not in summaries]
    update_rows(connection, schema.sessions, TOTAL_NAMES, others, add=True)
    shrunk = [key for key, gain in gains.items() if gain.calls < 0]
    delete_rows(connection, schema.sessions, shrunk, "calls = 0")


def _write_series(
    connection: Connection,
    series: Mapping[int, Series],
    buckets: Mapping[Key, Totals],
    price_entry: Callable[[Series], str | None],
) -> None:
    calls: Counter[int] = Counter()
    for (_, _, key), gain in buckets.items():
        calls[key] += gain.calls
    names = (*Series.__struct_fields__, "price_entry", "calls")
    rows = [(*astuple(series[key]), price_entry(series[key]), calls[key]) for key in sorted(calls)]
    write_rows(connection, schema.series, names, rows, add=["calls"], replace=["price_entry"])
    delete_rows(connection, schema.series, [(key,) for key in calls if calls[key] < 0], "calls = 0")
