"""Writes many rows at once, on either database."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite

_statements: dict[tuple[object, ...], str] = {}


def insert_into(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def write_rows(
    connection: Connection,
    table: Table,
    rows: Sequence[tuple[Any, ...]],
    *,
    add: Collection[str] = (),
    replace: Collection[str] = (),
) -> None:
    """Insert `rows`, which hold every column in order.

    Where a row's key exists, the columns in `add` are added to it and those in `replace`
    overwritten. With neither, an existing key is an error.
    """
    if not rows:
        return
    key = (connection.dialect.name, table.name, *add, None, *replace)
    if key not in _statements:
        insert = insert_into(connection, table)
        changes: dict[str, Any] = {name: table.c[name] + insert.excluded[name] for name in add}
        changes |= {name: insert.excluded[name] for name in replace}
        if changes:
            insert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
        _statements[key] = str(insert.compile(dialect=connection.dialect))
    # Tuples go straight to the driver: binding dictionaries would cost more than the insert.
    connection.exec_driver_sql(_statements[key], list(rows))
