"""Selects sums from the rollup tables, and reads them back by name."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Label, RowMapping, func

from tokencurve_collector.model.totals import COST_KINDS

# The fields of `Totals` that its cost follows from.
COST_FIELDS = ("priced_calls", *(f"{kind}_nano" for kind in COST_KINDS))


def cost_nano(table: FromClause) -> ColumnElement[int]:
    first, *rest = (table.c[f"{kind}_nano"] for kind in COST_KINDS)
    return sum(rest, first)


def select_sums(table: FromClause, names: Iterable[str]) -> list[Label[Any]]:
    return [func.sum(table.c[name]).label(name) for name in names]


def read_sums(row: RowMapping, names: Iterable[str]) -> dict[str, int]:
    # Postgres gives sums as decimals, and the sum of no rows is null.
    return {name: int(row[name] or 0) for name in names}
