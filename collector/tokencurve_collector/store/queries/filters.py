"""Narrows a query to a time range, a service, a model or a strategy."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Table, func

from tokencurve.attributes import label
from tokencurve_collector.analysis.totals import Totals
from tokencurve_collector.errors import UserError
from tokencurve_collector.store.schema import BUCKET_US

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class Filters:
    since_us: int | None = None
    until_us: int | None = None
    service: str | None = None
    model: str | None = None
    strategy: str | None = None

    def named(self, table: Table) -> list[ColumnElement[bool]]:
        wanted = {"service": self.service, "model": self.model, "strategy": self.strategy}
        return [table.c[column] == label(name) for column, name in wanted.items() if name]

    def during(
        self, first_us: ColumnElement[int], last_us: ColumnElement[int] | None = None
    ) -> list[ColumnElement[bool]]:
        """Selects rows at `first_us`, or rows that last until `last_us` and touch the range."""
        conditions = []
        if self.since_us is not None:
            conditions.append((first_us if last_us is None else last_us) >= self.since_us)
        if self.until_us is not None:
            conditions.append(first_us < self.until_us)
        return conditions


def parse_time(given: str | None) -> int | None:
    """An age such as 7d, or an ISO date or time (UTC unless it says otherwise).

    It is rounded down to a quarter hour, the grain of the totals, so that all views agree.
    """
    if not given:
        return None
    try:
        if age := re.fullmatch(r"(\d+)([mhdw])", given):
            when = datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        else:
            when = datetime.fromisoformat(given)
    except (ValueError, OverflowError):
        raise UserError(
            f"{given!r} is not a time: give an age such as 24h or 7d, or a date such as 2027-01-31."
        ) from None
    time_us = int(when.replace(tzinfo=when.tzinfo or UTC).timestamp()) * 10**6
    return time_us - time_us % BUCKET_US


def sums(table: Table) -> list[ColumnElement[Any]]:
    return [func.coalesce(func.sum(column), 0) for column in table.c[Totals._fields]]


def trailing_totals(row: Any) -> Totals:
    """The totals in a row's last columns. Postgres gives sums as decimals."""
    return Totals(*map(int, row[-len(Totals._fields) :]))
