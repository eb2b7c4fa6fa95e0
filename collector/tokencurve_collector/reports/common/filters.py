"""Reads filters as a user writes them, and lists the values to choose from."""

import re
import time
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tokencurve_collector.errors import UserError
from tokencurve_collector.model import periods
from tokencurve_collector.model.filters import SERVED_MODEL, Filters
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries.names import known_names, recent_values, tag_names
from tokencurve_collector.text.formatting import moment
from tokencurve_collector.text.tag_syntax import format_tag

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LATEST_US = periods.microseconds(datetime(9000, 1, 1, tzinfo=UTC))
_OFFERED_TAGS, _OFFERED_VALUES = 20, 200
# Each one's unit, and whether it is the period before the present one.
NAMED_RANGES: dict[str, tuple[periods.Unit, bool]] = {
    "today": ("day", False),
    "yesterday": ("day", True),
    "this-month": ("month", False),
    "last-month": ("month", True),
}


def range_name(given: str) -> str:
    """So that "Last month" is last-month."""
    return given.lower().replace(" ", "-")


def parse_time(given: str, option: str, zone: tzinfo = UTC) -> int:
    """An age such as 7d, the start of a named period, or an ISO date or time.

    It is rounded down to a quarter hour, as the rollups are, so that all reports agree. `option`
    is what an error calls it.
    """
    if named := NAMED_RANGES.get(range_name(given)):
        unit, is_past = named
        start_us = periods.start_of(unit, time.time_ns() // 1000, zone)
        return periods.start_of(unit, start_us - 1, zone) if is_past else start_us
    try:
        if age := re.fullmatch(r"(\d+)([mhdw])", given):
            when = moment(time.time_ns() // 1000) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        else:
            when = datetime.fromisoformat(given)
        time_us = periods.microseconds(when.replace(tzinfo=when.tzinfo or zone))
        return min(max(time_us, 0), _LATEST_US)  # no call is outside these, and calendars cope
    except (ValueError, OverflowError):
        raise UserError(
            f"{given!r} is not a time: give {option} an age such as 24h or 7d, a date such as "
            f"2027-01-31, or one of {', '.join(NAMED_RANGES)}."
        ) from None


def parse_range(
    since: str | None, until: str | None, zone: tzinfo, options: tuple[str, str]
) -> tuple[int | None, int | None]:
    """A period that is over, such as last-month, brings its own end unless one is given."""
    since_us = parse_time(since, options[0], zone) if since else None
    until_us = parse_time(until, options[1], zone) if until else None
    if since_us is not None and until_us is not None and since_us > until_us:
        raise UserError(f"{options[0]} is later than {options[1]}: swap them.")
    if (
        since_us is not None
        and until_us is None
        and (named := NAMED_RANGES.get(range_name(since or "")))
    ):
        unit, is_past = named
        until_us = periods.next_start(unit, since_us, zone) if is_past else None
    return since_us, until_us


def parse_zone(given: str | None) -> tzinfo:
    try:
        return ZoneInfo(given) if given else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(
            f"{given!r} is not a time zone: give a name such as Europe/Berlin or UTC."
        ) from None


def choices(connection: Connection, name: str) -> list[str]:
    """The services, models and so on that have calls."""
    return known_names(connection, "model" if name == SERVED_MODEL else name)


def tag_choices(connection: Connection, filters: Filters) -> list[str]:
    """Tags to offer, as name=value: the costliest of the range's last days."""
    return [
        format_tag(name, value)
        for name in tag_names(connection)[:_OFFERED_TAGS]
        for value in sorted(recent_values(connection, filters, name, _OFFERED_VALUES))
    ]
