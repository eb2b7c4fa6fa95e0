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


def standings(
    connection: Connection,
    budget: Budget,
    now_us: int,
    zone: tzinfo,
    *,
    values: int,
    with_forecast: bool,
) -> list[Standing]:
    """One, or with `each_tag`, one for each of that many of the costliest values."""
    period, span = budget.period, outlook.span_of(budget.period, now_us, zone)
    filters = replace(budget.filters, since_us=span[0], until_us=span[1])
    if not budget.each_tag:
        if not with_forecast:
            return [Standing(budget, filters, *costs.over_time(connection, filters, span))]
        found = outlook.of_all(connection, filters, period, now_us, zone)
        return [_with_forecast(budget, filters, found)]
    name = TAG + budget.each_tag
    costliest = spend.largest(connection, filters, name, values)
    if not with_forecast:
        spent = costs.of_values(connection, filters, span, name, costliest)
        return [Standing(budget, filters.narrowed(name, v), *spent[v]) for v in costliest]
    outlooks = outlook.of_each(connection, filters, period, now_us, zone, name, costliest)
    return [
        _with_forecast(budget, filters.narrowed(name, value), found)
        for value, found in zip(costliest, outlooks, strict=True)
    ]


def _with_forecast(budget: Budget, filters: Filters, found: outlook.Outlook) -> Standing:
    forecast_nano = round(found.ahead[-1].expected) if found.ahead else None
    return Standing(budget, filters, sum(found.daily), forecast_nano)


def passed(
    connection: Connection, budgets: Sequence[Budget], now_us: int, zone: tzinfo
) -> Iterator[Alert]:
    for budget in budgets:
        found = standings(
            connection, budget, now_us, zone, values=MAX_NAMED_VALUES + 1, with_forecast=False
        )
        over = [each for each in found if each.is_passed]
        yield from _alerts(connection, _PASSED_KINDS[budget.period], over, now_us)


def forecast_to_be_passed(
    connection: Connection, budgets: Sequence[Budget], now_us: int, zone: tzinfo
) -> Iterator[Alert]:
    for budget in (each for each in budgets if each.forecast):
        found = standings(
            connection, budget, now_us, zone, values=_FORECAST_VALUES, with_forecast=True
        )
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
