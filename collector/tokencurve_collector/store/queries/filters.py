"""Turns `Filters` into SQL conditions."""

from dataclasses import replace
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    Table,
    Text,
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
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.series import IMPORTED
from tokencurve_collector.store.schema import series, session_parts, sessions

Conditions = list[ColumnElement[bool]]


def on_names(filters: Filters, table: Table) -> Conditions:
    """Selects the rows of `table` by service, model, provider, strategy and agent."""
    conditions = [
        _has_model(table, label(value)) if name == "model" else table.c[name] == label(value)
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


def on_sessions(filters: Filters) -> Conditions:
    """Selects the sessions in which some call matches all of the filters."""
    conditions = on_time(filters, sessions.c.first_us, sessions.c.last_us)
    if filters.service:
        conditions.append(sessions.c.service == label(filters.service))
    parts = session_parts.c
    on_call = on_series(replace(filters, service=None), parts.series_key)
    on_call += on_tags(filters, parts.tags)
    with_call = select(parts.session_key).where(*on_time(filters, parts.start_us), *on_call)
    if on_call:
        conditions.append(sessions.c.key.in_(with_call))
    elif filters.since_us is not None and filters.until_us is not None:
        # Only a session that began before the range and ended after it can have no call in it.
        ends_inside = sessions.c.first_us >= filters.since_us, sessions.c.last_us < filters.until_us
        conditions.append(or_(*ends_inside, sessions.c.key.in_(with_call)))
    return conditions


class _Contains(FunctionElement[bool]):
    """Whether one text contains another. SQLite's LIKE would ignore case."""

    inherit_cache = True


@compiles(_Contains)
def _compile_contains(element: _Contains, compiler: SQLCompiler, **options: Any) -> str:
    position = "instr" if compiler.dialect.name == "sqlite" else "strpos"
    return f"{position}({compiler.process(element.clauses, **options)}) > 0"
