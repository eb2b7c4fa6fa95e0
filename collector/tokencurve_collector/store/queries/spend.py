"""Spend, tokens and cache use, read from the quarter-hour totals."""

from collections import defaultdict
from datetime import datetime, timedelta, tzinfo
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, select

from tokencurve_collector import wording
from tokencurve_collector.analysis.totals import Totals, add_up
from tokencurve_collector.store.queries.filters import Filters, sums, trailing_totals
from tokencurve_collector.store.schema import buckets, series

Name = Literal["service", "model", "strategy"]


class Group(NamedTuple):
    names: dict[str, str | None]
    totals: Totals

    @property
    def title(self) -> str:
        return " · ".join(name for name in self.names.values() if name) or wording.UNKNOWN

    def figures(self) -> dict[str, Any]:
        return self.names | self.totals.figures()


class Timeline(NamedTuple):
    step: str
    step_length: timedelta
    points: list[tuple[datetime, Totals]]


def _grouped(filters: Filters, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    return (
        select(*columns, *sums(buckets))
        .join_from(buckets, series, series.c.key == buckets.c.series_key)
        .where(*filters.named(series), *filters.during(buckets.c.start_us))
        .group_by(*columns)
    )


def total(connection: Connection, filters: Filters) -> Totals:
    return trailing_totals(connection.execute(_grouped(filters)).one())


def grouped_by(connection: Connection, filters: Filters, *names: Name) -> list[Group]:
    """The costliest first."""
    rows = connection.execute(_grouped(filters, *series.c[names]))
    groups = [Group(dict(zip(names, row, strict=False)), trailing_totals(row)) for row in rows]
    return sorted(groups, key=lambda g: (-(g.totals.cost_nano or 0), str(g.names)))


def total_of(groups: list[Group]) -> Totals:
    """The same as total(), without a second scan."""
    return add_up(group.totals for group in groups)


def timeline(connection: Connection, filters: Filters, zone: tzinfo) -> Timeline:
    """Totals by day, hour or quarter hour in `zone`, whichever gives a readable number."""
    rows = connection.execute(_grouped(filters, buckets.c.start_us).order_by(buckets.c.start_us))
    quarters = [(wording.moment(row[0]).astimezone(zone), trailing_totals(row)) for row in rows]
    covered = quarters[-1][0] - quarters[0][0] if quarters else timedelta()
    if covered <= timedelta(hours=12):
        return Timeline("quarter hour", timedelta(minutes=15), quarters)
    daily = covered > timedelta(days=3)
    steps = defaultdict(list)
    for start, totals in quarters:
        steps[start.replace(hour=0 if daily else start.hour, minute=0, fold=0)].append(totals)
    points = [(start, add_up(parts)) for start, parts in steps.items()]
    if daily:
        return Timeline("day", timedelta(days=1), points)
    return Timeline("hour", timedelta(hours=1), points)


def known_names(connection: Connection, name: Name) -> list[str]:
    column = series.c[name]
    return sorted(connection.scalars(select(column).where(column.is_not(None)).distinct()))


def stored_calls(connection: Connection) -> int:
    """Cheap enough to ask every second whether anything has arrived."""
    return int(connection.scalar(select(func.sum(series.c.calls))) or 0)
