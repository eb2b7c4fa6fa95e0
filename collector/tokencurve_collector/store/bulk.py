"""Reads and writes many rows at once, on either database.

Tuples go straight to the driver: binding dictionaries would cost more than the writes.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from msgspec import json
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Table,
    any_,
    func,
    literal,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.types import NullType

Item = TypeVar("Item")

Rows = Sequence[tuple[Any, ...]]


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while some := list(islice(remaining, size)):
        yield some


def among(connection: Connection, column: Column[int], keys: Iterable[int]) -> ColumnElement[bool]:
    """`column IN keys`, as one parameter however many there are."""
    listed = json.encode(list(keys)).decode()
    if connection.dialect.name == "sqlite":
        return column.in_(select(func.json_each(listed).table_valued("value")))
    # Sent as text, it would be cast again for each row that a scan meets.
    untyped = literal(f"{{{listed[1:-1]}}}", NullType())
    return column == any_(untyped.cast(postgresql.ARRAY(BigInteger)))


def insert_into(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def insert_rows(connection: Connection, table: Table, names: Sequence[str], rows: Rows) -> None:
    """Each row holds the values of `names`, and its key is not in the table yet."""
    if connection.dialect.name == "sqlite" or not rows:
        write_rows(connection, table, names, rows)
        return
    cursor: Any = connection.connection.cursor()
    with cursor, cursor.copy(f"COPY {table.name} ({', '.join(names)}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def write_rows(
    connection: Connection,
    table: Table,
    names: Sequence[str],
    rows: Rows,
    *,
    add: Collection[str] = (),
    replace: Collection[str] = (),
) -> None:
    """Insert rows that each hold the values of `names`.

    Where a row's key exists, the columns in `add` are added to it and those in `replace`
    overwritten. With neither, an existing key is an error.
    """
    if not rows:
        return
    marks = ", ".join([_mark(connection)] * len(names))
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({marks})"
    changes = [f"{name} = {table.name}.{name} + excluded.{name}" for name in add]
    changes += [f"{name} = excluded.{name}" for name in replace]
    if changes:
        key = ", ".join(key_names(table))
        statement += f" ON CONFLICT ({key}) DO UPDATE SET {', '.join(changes)}"
    connection.exec_driver_sql(statement, list(rows))


def add_to_rows(connection: Connection, table: Table, rows: Rows) -> None:
    """For a rollup, whose sums are its last columns and start with `calls`.

    Each row has all the table's columns. One that is left with no calls is deleted.
    """
    names = table.c.keys()
    calls_at, key_at = names.index("calls"), [*map(names.index, key_names(table))]
    # Every collector takes its rows in the same order, which rules out deadlock.
    write_rows(connection, table, names, sorted(rows), add=names[calls_at:])
    shrunk = [tuple(row[at] for at in key_at) for row in rows if row[calls_at] < 0]
    delete_rows(connection, table, shrunk, "calls = 0")


def key_names(table: Table) -> list[str]:
    return [column.name for column in table.primary_key]


def update_rows(
    connection: Connection,
    table: Table,
    names: Sequence[str],
    rows: Rows,
    *,
    add: bool = False,
) -> None:
    """Each row holds the values to set `names` to, or to add to them, and then its key."""
    if rows:
        mark = _mark(connection)
        changes = ", ".join(
            f"{name} = {name} + {mark}" if add else f"{name} = {mark}" for name in names
        )
        connection.exec_driver_sql(
            f"UPDATE {table.name} SET {changes} WHERE {_by_key(connection, table)}", list(rows)
        )


def delete_rows(connection: Connection, table: Table, keys: Rows, only_if: str = "TRUE") -> None:
    if keys:
        statement = f"DELETE FROM {table.name} WHERE {_by_key(connection, table)} AND {only_if}"
        connection.exec_driver_sql(statement, list(keys))


def _by_key(connection: Connection, table: Table) -> str:
    return " AND ".join(f"{name} = {_mark(connection)}" for name in key_names(table))


def _mark(connection: Connection) -> str:
    return "?" if connection.dialect.name == "sqlite" else "%s"
