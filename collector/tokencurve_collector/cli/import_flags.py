"""Checks the options of `tokencurve import`. It is a separate file to keep --help quick."""

import io
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from zoneinfo import ZoneInfo

from tokencurve.core.attributes import MAX_TAGS, label
from tokencurve_collector.errors import UserError
from tokencurve_collector.sources.files import times
from tokencurve_collector.sources.files.columns import field_of, tag_of
from tokencurve_collector.text.tag_syntax import parse_tags


def name(given: str | None) -> str | None:
    return label(given.strip()) if given else None


def tags(given: list[str] | None) -> tuple[tuple[str, str], ...]:
    if len(pairs := parse_tags(given or ())) > MAX_TAGS:
        raise UserError(f"Give --tag at most {MAX_TAGS} times.")
    return tuple((label(key), label(tag)) for key, tag in pairs)


def columns(given: str | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(name.strip() for name in given.split(","))
    for name in names:
        if name.strip("_-") and not (field_of(name) or tag_of(name)):
            raise UserError(
                f"--columns: {name!r} is not a field. Use names such as timestamp, session_id, "
                "model, input, cached and output, and _ for a column to skip."
            )
    return names


def day(given: str | None) -> date:
    with suppress(ValueError):
        chosen = date.fromisoformat(given) if given else datetime.now(UTC).date()
        if times.in_range(times.midnight_us(chosen)):
            return chosen
    raise UserError("--date must be a day from 2020 to next week, written like 2027-01-31.")


def zone(given: str | None) -> tzinfo:
    try:
        return ZoneInfo(given) if given else UTC
    except (LookupError, ValueError, OSError):
        raise UserError("--timezone must name a zone, such as Europe/Berlin.") from None


def delimiter(given: str | None) -> str | None:
    if given in ("tab", r"\t"):
        return "\t"
    if given is not None and (len(given) != 1 or given in '"\r\n '):
        raise UserError("--delimiter must be one character, such as ';', or the word tab.")
    return given


def encoding(given: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), given or "utf-8")
    except LookupError:
        raise UserError("--encoding must name a text encoding, such as cp1252.") from None
    return given
