"""What will this month cost, and how do the budgets stand?"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta, tzinfo
from itertools import accumulate
from typing import Any, NamedTuple

from tokencurve_collector.alerts import budgets, message, outlook
from tokencurve_collector.alerts.budgets import Standing
from tokencurve_collector.alerts.outlook import Outlook
from tokencurve_collector.alerts.thresholds import AlertConfig, Budget
from tokencurve_collector.analysis.forecast import MIN_DAYS
from tokencurve_collector.model.call import NANO_PER_USD
from tokencurve_collector.model.filters import TAG, Filters
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.reports.common import sentences
from tokencurve_collector.reports.common.report import Report, Row, Table, present
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import alerts, spend
from tokencurve_collector.store.queries.names import recent_values
from tokencurve_collector.store.queries.sums import COST_FIELDS
from tokencurve_collector.text.formatting import counted, usd

_FIELDS = (*COST_FIELDS, "unmeasured_calls", "unpriced_calls", "estimated_calls")
_VALUES_SHOWN = 5  # of a budget for each value of a tag
_MAX_RANKED_ROWS = 100_000  # of the rollups; about a fifth of a second


class Point(NamedTuple):
    """The month's spend by the end of a day. Today has both what is spent so far and a forecast."""

    day: date
    spent_usd: float | None = None
    forecast_usd: float | None = None
    low_usd: float | None = None
    high_usd: float | None = None


@dataclass(frozen=True, kw_only=True)
class ForecastReport(Report):
    spent_usd: float | None  # None if there were calls, and none has a known cost
    # These three are None with too little history. Low to high is the 80% range.
    forecast_usd: float | None
    low_usd: float | None
    high_usd: float | None
    points: Sequence[Point]
    budget_usd: float | None  # the lowest monthly budget for exactly these calls
    budget_table: Table

    def tables(self) -> list[Table]:
        return [self.table, self.budget_table]

    def to_json(self) -> dict[str, Any]:
        return {
            "spent_usd": self.spent_usd,
            "forecast_usd": self.forecast_usd,
            "low_usd": self.low_usd,
            "high_usd": self.high_usd,
            "notes": self.notes,
            "days": self.table.rows,
            "budgets": self.budget_table.rows,
        }


def build(
    connection: Connection, filters: Filters, zone: tzinfo, config: AlertConfig | None = None
) -> ForecastReport:
    """For the present month in `zone`, whatever the filters' range.

    `config` has the budgets. A page gets it from `server.current_settings()`.
    """
    config, now_us = config or AlertConfig(), time.time_ns() // 1000
    since_us = outlook.span_of("month", now_us, zone)[0]
    filters = replace(filters, since_us=since_us, until_us=outlook.span_of("day", now_us, zone)[1])
    totals = spend.total(connection, filters, _FIELDS)
    found = outlook.of_all(connection, filters, "month", now_us, zone)
    is_unknown = totals.is_floor and totals.cost_usd is None
    points = [] if is_unknown else _points(found)
    end = points[-1] if points else Point(found.first_day)
    standings = list(_standings(connection, filters, config, now_us))
    own_budgets = [
        each.budget.usd
        for each in standings
        if each.budget.period == "month" and _scope(each.filters) == _scope(filters)
    ]
    return ForecastReport(
        headline=_headline(found, totals, end),
        notes=present(sentences.gaps(totals)),
        table=Table(
            title="The month so far, and its forecast",
            rows=[point._asdict() | {"day": point.day.isoformat()} for point in points],
            columns=Point._fields,
        ),
        footnote=(
            f"Budgets leave out imported calls, and their days are those of {config.timezone}."
            if standings
            else None
        ),
        spent_usd=None if is_unknown else totals.cost_usd or 0,
        forecast_usd=end.forecast_usd,
        low_usd=end.low_usd,
        high_usd=end.high_usd,
        points=points,
        budget_usd=min(own_budgets, default=None),
        budget_table=Table(
            title="Budgets",
            rows=[_budget_row(connection, each) for each in standings],
            columns=("budget", "period", "budget_usd", "cost_usd", "forecast_usd", "state"),
        ),
    )


def _points(found: Outlook) -> list[Point]:
    points = [
        Point(found.first_day + timedelta(number), nano / NANO_PER_USD)
        for number, nano in enumerate(accumulate(found.daily))
    ]
    if found.ahead:
        today = points.pop()
        for number, estimate in enumerate(found.ahead):
            figures = (round(nano) / NANO_PER_USD for nano in estimate)
            spent_usd = None if number else today.spent_usd
            points.append(Point(today.day + timedelta(number), spent_usd, *figures))
    return points


def _headline(found: Outlook, totals: Totals, end: Point) -> str:
    month = f"{found.first_day:%B}"
    if totals.is_floor and totals.cost_usd is None:
        return f"No call in {month} has a known cost, so there is no forecast."
    spent = sentences.at_least(usd(totals.cost_usd or 0), totals.is_floor)
    if end.forecast_usd is None:
        return (
            f"{month} has cost {spent} so far. A forecast needs {MIN_DAYS} whole days of history, "
            f"and this has {counted(found.history_days, 'day')}."
        )
    return (
        f"{month} has cost {spent} so far, and is forecast to cost {usd(end.forecast_usd)} "
        f"(80% range: {usd(end.low_usd)} to {usd(end.high_usd)})."
    )


def _scope(filters: Filters) -> dict[str, str]:
    return dict([*filters.names.items(), *((TAG + name, value) for name, value in filters.tags)])


def _standings(
    connection: Connection, filters: Filters, config: AlertConfig, now_us: int
) -> Iterator[Standing]:
    """Of the budgets that could cover a matching call. Each is shown whole."""
    wanted = _scope(filters)
    for budget in config.all_budgets:
        if all(wanted.get(name, value) == value for name, value in _scope(budget.filters).items()):
            budget = _for_chosen_value(budget, filters)
            calls = budgets.calls_of(budget, now_us, config.zone)
            values = _values(connection, calls, budget.each_tag) if budget.each_tag else []
            found = budgets.with_forecasts(connection, budget, now_us, config.zone, values)
            yield from sorted(found, key=lambda each: -each.spent_nano)[:_VALUES_SHOWN]


def _values(connection: Connection, calls: Filters, tag: str) -> list[str]:
    """The costliest. Of too many to rank while a page waits, the alerted and the lately costly."""
    if spend.rows_to_group(connection, calls, TAG + tag, _MAX_RANKED_ROWS) < _MAX_RANKED_ROWS:
        return spend.largest(connection, calls, TAG + tag, _VALUES_SHOWN)
    alerted = alerts.budget_values(connection, tag, calls.since_us or 0)
    return sorted({*alerted, *recent_values(connection, calls, tag, _VALUES_SHOWN)})


def _for_chosen_value(budget: Budget, filters: Filters) -> Budget:
    chosen = {name: value for name, value in filters.tags if name == budget.each_tag}
    if not chosen:
        return budget
    return budget.model_copy(update={"each_tag": None, "tags": budget.tags | chosen})


def _budget_row(connection: Connection, standing: Standing) -> Row:
    filters, forecast_nano = standing.filters, standing.forecast_nano
    totals = spend.total(connection, filters, _FIELDS)
    is_unknown = totals.is_floor and totals.cost_usd is None
    scope = message.scope(filters.service, filters.model, filters.strategy, dict(filters.tags))
    return {
        "budget": scope or "All calls",
        "period": standing.budget.period,
        "budget_usd": standing.budget.usd,
        "cost_usd": None if is_unknown else standing.spent_nano / NANO_PER_USD,
        "forecast_usd": None if forecast_nano is None else forecast_nano / NANO_PER_USD,
        "state": "unknown" if is_unknown else _state(standing),
        "unmeasured_calls": totals.unmeasured_calls,
        "unpriced_calls": totals.unpriced_calls,
    }


def _state(standing: Standing) -> str:
    if standing.is_passed:
        return "passed"
    if standing.will_be_passed:
        return "forecast to be passed"
    return "within so far" if standing.forecast_nano is None else "on track"
