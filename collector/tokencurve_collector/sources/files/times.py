"""Reads times as people, programs and spreadsheets write them."""

import re
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from dateutil import parser

from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.sources import value_limits
from tokencurve_collector.sources.files import BadFileError, Hints

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_MAX_LENGTH = 100

# A spreadsheet's serial day, or Unix time in seconds, milliseconds, microseconds or nanoseconds.
_NUMBER = re.compile(r"(\d{5}|\d{10}|\d{13}|\d{16}|\d{19})([.,]\d+)?", re.ASCII)
# Such as 31/01/2027, 1-31-27 or 31. 1. 2027.
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)", re.ASCII)
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})([./-])(\d\d?)\2(\d\d?)(?!\d)", re.ASCII)
# Removed from times such as 14:05 GMT+0100 (Central European Time). dateutil would read GMT+1
# as POSIX does, as an hour behind UTC.
_ZONE_NAMES = re.compile(r"(?:GMT|UTC)(?=[+-])|\(.*\)$")
_UNREADABLE = "the time is not a date, such as 2027-01-31 or 2027-01-31T14:05:00Z"


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def midnight_us(day: date) -> int:
    return (day - _EPOCH.date()).days * DAY_US


def in_range(time_us: int) -> bool:
    return value_limits.is_plausible_time(time_us, time.time_ns() // 1000)


def read_us(cell: object, hints: Hints) -> int:
    """A cell's time, in microseconds since 1970."""
    text = str(cell).strip()
    try:
        time_us = _from_number(text, hints) if _NUMBER.fullmatch(text) else _from_text(text, hints)
    except (ValueError, ArithmeticError):
        raise BadFileError(_UNREADABLE) from None
    if not in_range(time_us):
        raise BadFileError(f"the time is {value_limits.TIME_RANGE}")
    return time_us


def _from_number(text: str, hints: Hints) -> int:
    """Five digits are a spreadsheet's days. More are Unix time, in whichever unit fits."""
    number = Decimal(text.replace(",", "."))
    if number < 10**5:
        since = timedelta(milliseconds=round(number * DAY_US / 1000))
        start = datetime.combine(_SPREADSHEET_EPOCH, datetime.min.time(), hints.timezone)
        return microseconds(start + since)
    # Microseconds since 1970 have 16 digits, so the decimal point moves to make that many.
    return int(number.scaleb(15 - number.adjusted()))


def _from_text(text: str, hints: Hints) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _from_other_format(text, hints.day_first)
    return microseconds(moment if moment.tzinfo else moment.replace(tzinfo=hints.timezone))


def _from_other_format(text: str, day_first: bool | None) -> datetime:
    if len(text) > _MAX_LENGTH:
        raise ValueError
    if found := _YEAR_LAST.search(text):
        day = _year_last(found, day_first)
    elif found := _YEAR_FIRST.search(text):
        day = date(int(found[1]), int(found[3]), int(found[4]))
    elif not re.search("[A-Za-z]{3}", text):  # dateutil would guess the order of bare numbers
        raise ValueError
    if found:
        text = text.replace(found[0], day.isoformat())
    text = _ZONE_NAMES.sub("", text)
    # dateutil fills in a missing year, month or day from its default. Parsing with two different
    # defaults shows whether it did.
    one, other = (
        parser.parse(text, default=datetime(n, n, n), tzinfos=_zone_offset)  # noqa: DTZ001
        for n in (1, 3)
    )
    if one != other:
        raise ValueError
    return one


def _year_last(found: re.Match[str], day_first: bool | None) -> date:
    first, second, year = int(found[1]), int(found[3]), int(found[4])
    if day_first is None:
        may_start_with_year = year < 100 and first >= 20
        if found[2] == "." and year > 99:  # nobody puts the month first with dots
            day_first = True
        elif may_start_with_year or (max(first, second) <= 12 and first != second):
            raise BadFileError(
                f"the date {found[0]} can be read in two ways. Pass --day-first or --month-first"
            )
        else:
            day_first = first > 12
    day, month = (first, second) if day_first else (second, first)
    return date(year if year > 99 else 2000 + year, month, day)


def _zone_offset(zone: str | None, seconds: int | None) -> int | None:
    """Called by dateutil with the zone's name and offset, if the text has them."""
    if zone and seconds is None:
        raise BadFileError(
            "the time zone is an abbreviation, which several zones may share. Write an offset "
            "such as +01:00, or remove it and pass --timezone"
        )
    return seconds
