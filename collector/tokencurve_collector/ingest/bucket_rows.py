"""Adds the sums of quarter hours to the tables of buckets, and to their days."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Table

from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.model.slices import DAY_MINUTES, QUARTER_HOUR_MINUTES, Slice, has_days
from tokencurve_collector.store.bulk import add_to_rows

Amounts = tuple[int, ...]
# Some slices, a quarter hour's start, a series' key, any verdict, and what they all gain.
Gain = tuple[Iterable[Slice], int, int, Iterable[str], Amounts]


def add_to_buckets(connection: Connection, table: Table, gains: Iterable[Gain]) -> None:
    quarters: dict[tuple[Any, ...], list[Amounts]] = defaultdict(list)
    days: dict[tuple[Any, ...], list[Amounts]] = defaultdict(list)
    for slices, start_us, series_key, verdict, amounts in gains:
        for name, value, value_key in slices:
            key = (name, QUARTER_HOUR_MINUTES, start_us, value_key, series_key, value, *verdict)
            quarters[key].append(amounts)
    rows = []
    for quarter, parts in quarters.items():
        rows.append(quarter + (amounts := _sum(parts)))
        name, _, start_us, *rest = quarter
        if has_days(name):
            days[name, DAY_MINUTES, start_us - start_us % DAY_US, *rest].append(amounts)
    add_to_rows(connection, table, rows + [day + _sum(parts) for day, parts in days.items()])


def _sum(parts: list[Amounts]) -> Amounts:
    return parts[0] if len(parts) == 1 else tuple(map(sum, zip(*parts, strict=True)))
