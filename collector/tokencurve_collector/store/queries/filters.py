"""Turns `Filters` into SQL conditions."""

from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    Table,
    Text,
    and_,
    cast,
    func,
    literal,
    or_,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tokencurve.core.attributes import label
from tokencurve_collector.model.call import encode_tags
from tokencurve_collector.model.filters import SERVED_MODEL, TAG, Filters
from tokencurve_collector.model.series import IMPORTED
from tokencurve_collector.model.session_labels import MIXED, UNLISTED, label_of
from tokencurve_collector.store.bulk import among
from tokencurve_collector.store.schema import IS_VARIED, calls, series, sessions

Conditions = list[ColumnElement[bool]]


def on_names(filters: Filters, table: Table) -> Conditions:
    """Selects the rows of `table` by service, model, provider, strategy and agent."""
    conditions = [
        _has_model(table, label(value))
        if name == "model"
        else table.c["model" if name == SERVED_MODEL else name] == label(value)
        for name, value in filters.names.items()
    ]
    if filters.without_imports:
        conditions.append(series.c.source != IMPORTED)
    return conditions


def _has_model(table: Table, model: str) -> ColumnElement[bool]:
    """A model may be named as it was served, or as it was asked for."""
    if table is series:
        return or_(series.c.model == model, series.c.request_model == model)
    requests = series.alias()
    served_names = select(requests.c.model).where(requests.c.request_model == model)
    return or_(table.c.model == model, table.c.model.in_(served_names))


def on_series(filters: Filters, series_key: ColumnElement[int]) -> Conditions:
    """Like `on_names`, for a table that has only the key of each row's series."""
    if named := on_names(filters, series):
        return [series_key.in_(select(series.c.key).where(*named).correlate(None))]
    return []


def on_time(
    filters: Filters, start_us: ColumnElement[int], end_us: ColumnElement[int] | None = None
) -> Conditions:
    """Selects the rows that start in the range or, given their end, that overlap it."""
    conditions = []
    if filters.since_us is not None:
        conditions.append((start_us if end_us is None else end_us) >= filters.since_us)
    if filters.until_us is not None:
        conditions.append(start_us < filters.until_us)
    return conditions


def on_tags(filters: Filters, tags: ColumnElement[Any]) -> Conditions:
    """Selects the rows whose stored tags include all of the filters'."""
    return [has_tag(tags, label(name), label(value)) for name, value in filters.tags]


def has_tag(tags: ColumnElement[Any], name: str, value: str) -> ColumnElement[bool]:
    # Tags are stored as a JSON object, in which "name":"value" follows a brace or a comma.
    # Quotes inside a name or a value are escaped, so this cannot match a part of another pair.
    pair = (encode_tags({name: value}) or "").removeprefix("{").removesuffix("}")
    return or_(*(_Contains(tags, mark + pair) for mark in ("{", ",")))


def tag_value(connection: Connection, tags: ColumnElement[Any], name: str) -> ColumnElement[Any]:
    if connection.dialect.name != "sqlite":
        # The name is written into the SQL. As two parameters, one in SELECT and one in GROUP BY,
        # Postgres would not know that they are the same expression.
        return cast(tags, JSON).op("->>", return_type=Text)(literal(name, literal_execute=True))
    if '"' in name or "\\" in name:  # which SQLite cannot read in a path before version 3.45
        pairs = func.json_each(tags).table_valued("key", "value")
        return select(pairs.c.value).where(pairs.c.key == name).scalar_subquery()
    return func.json_extract(tags, f'$."{name}"')


def on_calls(filters: Filters, start_us: ColumnElement[int] = calls.c.start_us) -> Conditions:
    return [
        *on_time(filters, start_us),
        *on_series(filters, calls.c.series_key),
        *on_tags(filters, calls.c.tags),
    ]


def on_sessions(connection: Connection, filters: Filters) -> Conditions:
    """Selects the sessions in which some call matches all of the filters.

    A session's own row decides, except for the few whose calls have to be looked at.
    """
    row = sessions.c
    conditions = on_time(filters, row.first_us, row.last_us)
    if filters.active_since_us is not None:
        conditions.append(row.last_us >= filters.active_since_us)
    named = {(name, label(value)) for name, value in filters.names.items() if name != "service"}
    named |= {(TAG + label(name), label(value)) for name, value in filters.tags}
    if filters.service:
        conditions.append(row.service == label(filters.service))
    if named:
        has_each = (_Contains(row.labels, label_of(*pair)) for pair in sorted(named))
        conditions.append(or_(and_(*has_each), row.variety == UNLISTED))
    doubtful: set[int] = set()
    for doubt in _doubts(filters, len(named)):
        doubtful.update(connection.scalars(select(row.key).where(doubt, *conditions)))
    if doubtful:
        # A session's times are those of its calls after any correction of their clock.
        start_us = func.coalesce(calls.c.corrected_start_us, calls.c.start_us)
        of_doubtful = among(connection, calls.c.session_key, doubtful)
        matched = select(calls.c.session_key).where(of_doubtful, *on_calls(filters, start_us))
        without = doubtful.difference(connection.scalars(matched.distinct()))
        conditions.append(~among(connection, row.key, without))
    return conditions


def _doubts(filters: Filters, labels: int) -> Conditions:
    """The ways in which a session can have every label, and overlap the range, with no match."""
    row, outside = sessions.c, []
    if filters.since_us is not None:
        outside.append(row.first_us < filters.since_us)
    if filters.until_us is not None:
        outside.append(row.last_us >= filters.until_us)
    doubts = [and_(*outside)] if len(outside) == 2 else []  # it may have paused for the whole range
    if labels:
        doubts.append(and_(IS_VARIED, row.variety == UNLISTED))
        is_mixed = and_(IS_VARIED, row.variety == MIXED)
        if labels > 1:  # they may be on different calls
            doubts.append(is_mixed)
        elif outside:  # it may be on a call outside the range
            doubts.append(and_(is_mixed, or_(*outside)))
    return doubts


class _Contains(FunctionElement[bool]):
    """Whether one text, or run of bytes, contains another. SQLite's LIKE would ignore case."""

    inherit_cache = True


@compiles(_Contains)
def _compile_contains(element: _Contains, compiler: SQLCompiler, **options: Any) -> str:
    whole, part = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"instr({whole}, {part}) > 0"
    return f"position({part} IN {whole}) > 0"
