"""Finds the rows of the rollups that add up to exactly the calls that match."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    Select,
    Subquery,
    Table,
    func,
    literal_column,
    select,
    union_all,
)

from tokencurve.core.attributes import label
from tokencurve_collector.model import slices
from tokencurve_collector.model.filters import TAG, Filters
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.model.slices import DAY_MINUTES
from tokencurve_collector.store.bulk import among
from tokencurve_collector.store.queries.bucket_plan import Piece, plan
from tokencurve_collector.store.queries.filters import Conditions, has_tag, on_series, tag_value
from tokencurve_collector.store.schema import buckets, series

# By a tag's name: the values that a call may have, or None for any.
TagValues = Mapping[str, Collection[str] | None]

_EARLIEST_US, _LATEST_US = -(2**62), 2**62


@dataclass(frozen=True)
class Selection:
    """Some calls, and how they are to be split."""

    filters: Filters
    tags: TagValues  # the filters' own, and any more that the calls must have
    edges_us: Sequence[int]  # of the periods
    days_us: Sequence[int]  # those that have any call
    names: Sequence[str] = ()  # every tag among these is in `tags`
    may_subtract: bool = False  # whether the reader heeds the signs of the pieces

    @classmethod
    def of(cls, connection: Connection, filters: Filters, edges_us: Sequence[int] = ()) -> Self:
        """With no edges, there is one period: the filters' own range."""
        tags: dict[str, set[str]] = {}
        for name, value in filters.tags:  # no call has two values of one tag
            tags[label(name)] = tags.get(label(name), {label(value)}) & {label(value)}
        edges_us = edges_us or ends_of(filters)
        days = select(buckets.c.start_us).where(
            buckets.c.slice == slices.ALL,
            buckets.c.minutes == DAY_MINUTES,
            buckets.c.start_us.between(edges_us[0] - DAY_US + 1, edges_us[-1] - 1),
        )
        return cls(filters, tags, edges_us, connection.scalars(days.distinct()).all())

    @cached_property
    def pieces(self) -> list[Piece]:
        has_days = slices.has_days(self.slice)
        return plan(self.edges_us, self.days_us, has_days=has_days, may_subtract=self.may_subtract)

    @property
    def slice(self) -> str:
        if len(self.tags) != 1:
            return slices.TAG_SETS if self.tags else slices.ALL
        [(name, values)] = self.tags.items()
        needs_value = values is not None or TAG + name in self.names
        return (TAG if needs_value else slices.HAS_TAG) + name


def ends_of(filters: Filters) -> tuple[int, int]:
    since_us, until_us = filters.since_us, filters.until_us
    return (
        _EARLIEST_US if since_us is None else since_us,
        _LATEST_US if until_us is None else until_us,
    )


def matching(
    connection: Connection,
    selection: Selection,
    *columns: ColumnElement[Any],
    table: Table = buckets,
) -> Subquery:
    """The rows of `table`, with `columns`, the names, and the number of each row's `piece`."""
    names = [_column(connection, table, selection, name) for name in selection.names]
    query = select(*columns, *(column.label(f"name_{n}") for n, column in enumerate(names)))
    if all(name.startswith(TAG) for name in selection.names):
        query = query.select_from(table)
    else:  # an outer join, so that the database starts from the buckets
        query = query.outerjoin_from(table, series, series.c.key == table.c.series_key)
    query = query.where(
        *_on_values(connection, table, selection),
        *on_series(selection.filters, table.c.series_key + 0),  # the sum keeps it out of the key
    )
    return _in_buckets(connection, table, selection, query)


def names_in(rows: Subquery) -> list[ColumnElement[Any]]:
    return [column for column in rows.c if column.name.startswith("name_")]


def size(connection: Connection, selection: Selection, most: int) -> int:
    """How many rows a query would have to go through, counted no further than `most`."""
    rows = _in_buckets(connection, buckets, selection, select(buckets.c.start_us))
    return (
        connection.scalar(select(func.count()).select_from(select(rows).limit(most).subquery()))
        or 0
    )


def _in_buckets(
    connection: Connection, table: Table, selection: Selection, query: Select[*tuple[Any, ...]]
) -> Subquery:
    # The starts are listed one by one because each is then a look-up in the table's key, which
    # finds one value of a tag among a million without reading the others.
    parts = [
        query.add_columns(literal_column(str(number), Integer).label("piece")).where(
            table.c.slice == selection.slice,
            table.c.minutes == piece.minutes,
            among(connection, table.c.start_us, piece.periods),
        )
        for number, piece in enumerate(selection.pieces or [Piece(DAY_MINUTES, (1,), {})])
    ]
    return union_all(*parts).subquery()


def _column(
    connection: Connection, table: Table, selection: Selection, name: str
) -> ColumnElement[Any]:
    if not name.startswith(TAG):
        return series.c[name]
    if selection.slice == slices.TAG_SETS:
        return tag_value(connection, table.c.value, name.removeprefix(TAG))
    return table.c.value


def _on_values(connection: Connection, table: Table, selection: Selection) -> Conditions:
    conditions = []
    for name, values in selection.tags.items():
        if selection.slice != slices.TAG_SETS:
            if values is not None:
                conditions.append(among(connection, table.c.value_key, map(stable_key, values)))
        elif values is None:
            conditions.append(tag_value(connection, table.c.value, name).is_not(None))
        elif len(values) == 1:  # a search is quicker than reading the JSON, so it comes first
            conditions.insert(0, has_tag(table.c.value, name, *values))
        else:
            conditions.append(tag_value(connection, table.c.value, name).in_(values))
    return conditions
