"""What some calls have cost in the present day or month, and what they will by its end."""

from collections.abc import Sequence
from datetime import date, timedelta, tzinfo
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from tokencurve_collector.analysis import forecast
from tokencurve_collector.analysis.forecast import Estimate
from tokencurve_collector.model import periods
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.store.queries import costs
from tokencurve_collector.text.formatting import moment

Period = Literal["day", "month"]


class Outlook(NamedTuple):
    """Money is in billionths of a dollar."""

    first_day: date
    daily: list[int]  # from the period's first day to today
    ahead: list[Estimate] | None  # the period's spend by the end of today, and of each later day
    history_days: int


def span_of(period: Period, now_us: int, zone: tzinfo) -> tuple[int, int]:
    return periods.start_of(period, now_us, zone), periods.next_start(period, now_us, zone)


def of_all(
    connection: Connection, filters: Filters, period: Period, now_us: int, zone: tzinfo
) -> Outlook:
    days = _Days(period, now_us, zone)
    return days.outlook(costs.over_time(connection, filters, days.edges_us))


def of_each(
    connection: Connection,
    filters: Filters,
    period: Period,
    now_us: int,
    zone: tzinfo,
    name: str,
    values: Sequence[str],
) -> list[Outlook]:
    days = _Days(period, now_us, zone)
    by_value = costs.of_values(connection, filters, days.edges_us, name, values)
    return [days.outlook(by_value[value]) for value in values]


class _Days:
    """The past days and today. The last few are cut in two at the present time of day."""

    def __init__(self, period: Period, now_us: int, zone: tzinfo) -> None:
        def day_of(time_us: int) -> date:
            return moment(time_us).astimezone(zone).date()

        start_us, end_us = span_of(period, now_us, zone)
        self._first, self._today, self._last = map(day_of, (start_us, now_us, end_us - 1))
        today_us, tomorrow_us = span_of("day", now_us, zone)
        since_us = periods.start_of("day", now_us - forecast.HISTORY_DAYS * DAY_US, zone)
        starts = periods.edges(since_us, today_us, "day", zone)
        gone_us = periods.next_start("quarter hour", now_us) - today_us
        self._clock_share = gone_us / (tomorrow_us - today_us)
        # Only a week is cut, since whole days are quicker to read.
        self._whole = len(starts) - 1 - 7
        cuts = [
            min(starts[day] + gone_us, starts[day + 1])
            for day in range(self._whole, len(starts) - 1)
        ]
        self.edges_us = sorted([*starts, *cuts, tomorrow_us])

    def outlook(self, amounts: list[int]) -> Outlook:
        """`amounts` are the costs between each two of `edges_us`."""
        *cut, today = amounts[self._whole :]
        early, late = cut[::2], cut[1::2]
        past = amounts[: self._whole] + [a + b for a, b in zip(early, late, strict=True)]
        share_gone = sum(early) / sum(cut) if any(cut) else self._clock_share
        daily = [*past, today][-1 - (self._today - self._first) // timedelta(days=1) :]
        to_spend = forecast.still_to_spend(past, self._today, today, share_gone, self._last)
        ahead = to_spend and [each.plus(sum(daily)) for each in to_spend]
        return Outlook(self._first, daily, ahead, forecast.whole_days(past))
