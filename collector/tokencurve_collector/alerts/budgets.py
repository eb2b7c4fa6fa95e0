"""How each budget stands, and the alerts that it deserves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import NamedTuple

from sqlalchemy import Connection

from tokencurve.core.headroom import WARNING
from tokencurve_collector.alerts import outbox, outlook
from tokencurve_collector.alerts.thresholds import Budget
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import encode_tags
from tokencurve_collector.model.filters import TAG, Filters
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.store.queries import alerts, costs, spend

# Of one tag's values, this many are named in each kind of alert in a period. One more alert says
# that there are others.
MAX_NAMED_VALUES = 20
_FORECAST_VALUES = 50  # the costliest so far

_PASSED_KINDS = {"day": "daily_spend", "month": "monthly_spend"}
_FORECAST_KINDS = {"day": "daily_forecast", "month": "monthly_forecast"}


class Standing(NamedTuple):
    """A budget, or its share for one value of a tag, in the present period."""

    budget: Budget
    filters: Filters  # the calls that count
    spent_nano: int
    forecast_nano: int | None = None

    @property
    def is_passed(self) -> bool:
        return self.spent_nano > self.budget.nano

    @property
    def will_be_passed(self) -> bool:
        return not self.is_passed and (self.forecast_nano or 0) > self.budget.nano


def calls_of(budget: Budget, now_us: int, zone: tzinfo) -> Filters:
    """Those that count toward it in the present period."""
    since_us, until_us = outlook.span_of(budget.period, now_us, zone)
    return replace(budget.filters, since_us=since_us, until_us=until_us)


def with_forecasts(
    connection: Connection, budget: Budget, now_us: int, zone: tzinfo, values: Sequence[str]
) -> list[Standing]:
    """One standing, or with `each_tag`, one for each of `values`."""
    filters, period = calls_of(budget, now_us, zone), budget.period
    if budget.each_tag:
        name = TAG + budget.each_tag
        groups = [filters.narrowed(name, value) for value in values]
        outlooks = outlook.of_each(connection, filters, period, now_us, zone, name, values)
    else:
        groups, outlooks = [filters], [outlook.of_all(connection, filters, period, now_us, zone)]
    return [
        Standing(budget, group, sum(daily), round(ahead[-1].expected) if ahead else None)
        for group, (_, daily, ahead, _) in zip(groups, outlooks, strict=True)
    ]


def _so_far(connection: Connection, budget: Budget, now_us: int, zone: tzinfo) -> list[Standing]:
    filters, span = calls_of(budget, now_us, zone), outlook.span_of(budget.period, now_us, zone)
    if not budget.each_tag:
        return [Standing(budget, filters, *costs.over_time(connection, filters, span))]
    name = TAG + budget.each_tag
    values = spend.largest(connection, filters, name, MAX_NAMED_VALUES + 1)
    spent = costs.of_values(connection, filters, span, name, values)
    return [Standing(budget, filters.narrowed(name, value), *spent[value]) for value in values]


def passed(
    connection: Connection, budgets: Sequence[Budget], now_us: int, zone: tzinfo
) -> Iterator[Alert]:
    for budget in budgets:
        over = [each for each in _so_far(connection, budget, now_us, zone) if each.is_passed]
        yield from _alerts(connection, _PASSED_KINDS[budget.period], over, now_us)


def forecast_to_be_passed(
    connection: Connection, budgets: Sequence[Budget], now_us: int, zone: tzinfo
) -> Iterator[Alert]:
    for budget in (each for each in budgets if each.forecast):
        filters, tag = calls_of(budget, now_us, zone), budget.each_tag
        values = spend.largest(connection, filters, TAG + tag, _FORECAST_VALUES) if tag else []
        found = with_forecasts(connection, budget, now_us, zone, values)
        nearing = [each for each in found if each.will_be_passed]
        yield from _alerts(connection, _FORECAST_KINDS[budget.period], nearing, now_us)


def _alerts(connection: Connection, kind: str, found: list[Standing], now_us: int) -> list[Alert]:
    """Those that are new, for the standings of one budget."""
    new = outbox.unraised(connection, [_alert(kind, each, now_us) for each in found])
    if not new or not new[0].each_tag:
        return new
    budget, since_us = found[0].budget, found[0].filters.since_us
    whole = _alert(kind, Standing(budget, replace(budget.filters, since_us=since_us), 0), now_us)
    whole.key = whole.budget_key = stable_key(whole.key, budget.each_tag)
    whole.cost_nano = None
    for alert in new:
        alert.budget_key = whole.budget_key
    room = max(MAX_NAMED_VALUES - alerts.count_for_budget(connection, whole.key, since_us or 0), 0)
    new.sort(key=lambda alert: -(alert.cost_nano or 0))
    return new if len(new) <= room else [*new[:room], whole]


def _alert(kind: str, standing: Standing, now_us: int) -> Alert:
    budget, filters = standing.budget, standing.filters
    tags = encode_tags(dict(filters.tags))
    names = {"service": filters.service, "model": filters.model, "strategy": filters.strategy}
    key = stable_key(kind, filters.since_us, names | ({"tags": tags} if tags else {}), budget.nano)
    return Alert(
        key=key,
        raised_us=now_us,
        kind=kind,
        level=WARNING,
        service=filters.service,
        model=filters.model,
        strategy=filters.strategy,
        tags=tags,
        period=budget.period,
        each_tag=budget.each_tag,
        cost_nano=standing.spent_nano,
        forecast_nano=standing.forecast_nano,
        budget_nano=budget.nano,
        budget_key=key,
    )
