"""Where hours, days, weeks and months begin in a time zone. Weeks begin on Monday."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal

from tokencurve_collector.text.formatting import moment

# Every time zone's midnight falls on a quarter hour, so these add up to exact local days.
QUARTER_HOUR_US = 15 * 60 * 10**6
HOUR_US = 4 * QUARTER_HOUR_US
DAY_US = 24 * HOUR_US

Unit = Literal["quarter hour", "hour", "day", "week", "month"]

# From a period's start, this far on is always inside the next period, however the clocks change.
_INTO_NEXT_US: dict[Unit, int] = {
    "quarter hour": QUARTER_HOUR_US,
    "hour": HOUR_US + 2 * QUARTER_HOUR_US,
    "day": DAY_US + 6 * HOUR_US,
    "week": 8 * DAY_US,
    "month": 32 * DAY_US,
}


def quarter_hour_of(time_us: int) -> int:
    return time_us - time_us % QUARTER_HOUR_US


def microseconds(when: datetime) -> int:
    """Rounded down to a quarter hour."""
    return quarter_hour_of(int(when.timestamp()) * 10**6)


def start_of(unit: Unit, time_us: int, zone: tzinfo = UTC) -> int:
    """The start of the period that holds a moment."""
    time_us = quarter_hour_of(time_us)
    if unit == "quarter hour":
        return time_us
    local = moment(time_us).astimezone(zone)
    if unit == "hour":
        return quarter_hour_of(time_us - local.minute * 60 * 10**6)
    midnight = local.replace(hour=0, minute=0, second=0, fold=0)
    if unit == "week":
        return microseconds(midnight - timedelta(days=local.weekday()))
    return microseconds(midnight.replace(day=1) if unit == "month" else midnight)


def next_start(unit: Unit, time_us: int, zone: tzinfo = UTC) -> int:
    """The end of the period that holds a moment."""
    return start_of(unit, start_of(unit, time_us, zone) + _INTO_NEXT_US[unit], zone)


def edges(since_us: int, until_us: int, unit: Unit, zone: tzinfo = UTC) -> list[int]:
    """The range's two ends, and the start of each period between them."""
    found = [since_us]
    while found[-1] < until_us:
        found.append(min(next_start(unit, found[-1], zone), until_us))
    return found
