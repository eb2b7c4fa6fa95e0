"""Spend, tokens and cache use under any filters, read from the rollups.

A name to group by is one of `filters.NAMES`, or "tag:NAME". Calls without it are a group whose
value is None. Each SUM adds query time, so a caller may give the `fields` of `Totals` that it
needs. The others stay zero.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import neg
from typing import Any

from sqlalchemy import BigInteger, Connection, func, literal, select

from tokencurve.core.attributes import label
from tokencurve_collector.model import periods
from tokencurve_collector.model.filters import TAG, Filters
from tokencurve_collector.model.group import OTHERS, Group, costliest_first
from tokencurve_collector.model.periods import QUARTER_HOUR_US
from tokencurve_collector.model.totals import TOTAL_NAMES, Totals
from tokencurve_collector.store.queries import buckets
from tokencurve_collector.store.queries.buckets import Selection
from tokencurve_collector.store.queries.names import has_more_values
from tokencurve_collector.store.queries.sums import cost_nano
from tokencurve_collector.store.schema import buckets as table
from tokencurve_collector.store.schema import series

# By name, the values to show. The rest are added up as `OTHERS`.
Shown = Mapping[str, Collection[str]]
# The sums of each group, by the number of its period and then its value of each name.
_Sums = dict[tuple[Any, ...], list[int]]


def total(connection: Connection, filters: Filters, fields: Sequence[str] = TOTAL_NAMES) -> Totals:
    groups = grouped_by(connection, filters, fields=fields)
    return groups[0].totals if groups else Totals()


def grouped_by(
    connection: Connection,
    filters: Filters,
    *names: str,
    fields: Sequence[str] = TOTAL_NAMES,
    shown: Shown | None = None,
) -> list[Group]:
    """The costliest first."""
    ends = buckets.ends_of(filters)
    return over_time(connection, filters, ends, *names, fields=fields, shown=shown)[0]


def over_time(
    connection: Connection,
    filters: Filters,
    edges_us: Sequence[int],
    *names: str,
    fields: Sequence[str] = TOTAL_NAMES,
    shown: Shown | None = None,
) -> list[list[Group]]:
    """The groups of each period between two edges. The edges replace the filters' own range."""
    fields = list(dict.fromkeys(["calls", *fields]))
    selection = Selection.of(connection, filters, edges_us)
    selection = replace(selection, names=[*map(_stored, names)], may_subtract=True)
    kept = {_stored(name): values for name, values in (shown or {}).items()}
    found: list[list[Group]] = [[] for _ in edges_us[1:]]
    for (period, *values), sums in _Reader(connection, fields, kept).all(selection).items():
        totals = Totals(**dict(zip(fields, sums, strict=True)))
        found[period].append(Group(dict(zip(names, values, strict=True)), totals))
    return [costliest_first(groups) for groups in found]


def _stored(name: str) -> str:
    return TAG + label(name.removeprefix(TAG)) if name.startswith(TAG) else name


class _Reader:
    def __init__(self, connection: Connection, fields: list[str], shown: Shown) -> None:
        self._connection, self._fields, self._shown = connection, fields, shown

    def all(self, selection: Selection) -> _Sums:
        """Only a tag's own values have rows. `OTHERS` and None are found by subtraction."""
        for place, name in enumerate(selection.names, 1):
            tag = name.removeprefix(TAG)
            if tag == name or tag in selection.tags:
                continue
            unsplit = replace(selection, names=[each for each in selection.names if each != name])
            values = self._shown.get(name)
            found = self.all(replace(selection, tags={**selection.tags, tag: values}))
            if values is not None:
                tagged = self.all(replace(unsplit, tags={**selection.tags, tag: None}))
                found |= _rest(tagged, found, place, OTHERS)
            return found | _rest(self.all(unsplit), found, place, None)
        return self._read(selection)

    def _read(self, selection: Selection) -> _Sums:
        rows = buckets.matching(self._connection, selection, *table.c["start_us", *self._fields])
        # With one period, any bucket of a piece stands for all of them.
        has_periods = len(selection.edges_us) > 2
        start_us = rows.c.start_us if has_periods else func.min(rows.c.start_us)
        names = buckets.names_in(rows)
        query = select(
            rows.c.piece, start_us, *names, *(func.sum(rows.c[field]) for field in self._fields)
        ).group_by(rows.c.piece, *([start_us] if has_periods else []), *names)
        shown, width = [self._shown.get(name) for name in selection.names], 2 + len(names)
        parts: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        for row in self._connection.execute(query).all():
            piece, sums = selection.pieces[row[0]], row[width:]
            values = tuple(map(_as_shown, row[2:width], shown))
            for sign, period in zip(piece.signs, piece.periods[row[1]], strict=True):
                parts[period, *values].append(sums if sign > 0 else tuple(map(neg, sums)))
        # Postgres gives sums as decimals.
        found = {key: [int(sum(c)) for c in zip(*sums, strict=True)] for key, sums in parts.items()}
        return {key: sums for key, sums in found.items() if sums[0]}


def _as_shown(value: str | None, shown: Collection[str] | None) -> str | None:
    return value if value is None or shown is None or value in shown else OTHERS


def _rest(whole: _Sums, parts: _Sums, place: int, value: str | None) -> _Sums:
    """What `parts` leave of `whole`. Their keys have one more name, where the rest gets `value`."""
    left = dict(whole)
    for key, sums in parts.items():
        unsplit = key[:place] + key[place + 1 :]
        left[unsplit] = [a - b for a, b in zip(left[unsplit], sums, strict=True)]
    return {(*key[:place], value, *key[place:]): sums for key, sums in left.items() if sums[0]}


def _split_by(connection: Connection, filters: Filters, name: str) -> Selection:
    """The matching calls that have a name."""
    selection, name = Selection.of(connection, filters), _stored(name)
    tags = {name.removeprefix(TAG): None} if name.startswith(TAG) else {}
    return replace(selection, names=[name], tags={**tags, **selection.tags})


def largest(
    connection: Connection, filters: Filters, name: str, limit: int, least_nano: int = 0
) -> list[str]:
    """The costliest values of a name, of those that cost at least so much."""
    selection = _split_by(connection, filters, name)
    cost, value, _ = buckets.matching(connection, selection, cost_nano(table).label("cost")).c
    query = select(value).where(value.is_not(None)).group_by(value)
    query = query.having(func.sum(cost) >= literal(least_nano, BigInteger))
    return list(connection.scalars(query.order_by(func.sum(cost).desc(), value).limit(limit)))


def costliest_values(
    connection: Connection, filters: Filters, names: Iterable[str], limit: int
) -> Shown:
    """To show, of each tag among `names` that has more than `limit` values in the range."""
    return {
        name: set(largest(connection, filters, name, limit))
        for name in names
        if name.startswith(TAG)
        and has_more_values(connection, filters, name.removeprefix(TAG), limit)
    }


def rows_to_group(connection: Connection, filters: Filters, name: str, most: int) -> int:
    """How much work it is to group by a name, counted no further than `most`."""
    selection = replace(_split_by(connection, filters, name), may_subtract=True)
    return buckets.size(connection, selection, most)


def time_span(connection: Connection, filters: Filters) -> tuple[int, int] | None:
    """From the first quarter hour with matching calls to the end of the last."""

    def extremes(edges_us: Sequence[int]) -> Any:
        selection = Selection.of(connection, filters, edges_us)
        start_us = buckets.matching(connection, selection, table.c.start_us).c.start_us
        return connection.execute(select(func.min(start_us), func.max(start_us))).one()

    def within(from_us: int) -> Any:  # each quarter hour is a period, so that each is read
        end_us = min(periods.next_start("day", from_us), until_us)
        return extremes(periods.edges(from_us, end_us, "quarter hour"))

    since_us, until_us = buckets.ends_of(filters)
    first_us, last_us = extremes([since_us, until_us])
    if first_us is None:
        return None
    return within(first_us)[0], within(last_us)[1] + QUARTER_HOUR_US


def stored_calls(connection: Connection) -> int:
    """Cheap enough to ask every second whether anything has arrived."""
    return int(connection.scalar(select(func.sum(series.c.calls))) or 0)
