"""What any call must be within, whether it comes as a span or from a file."""

import re

from tokencurve.core.attributes import MAX_TOKENS
from tokencurve.core.billed_parts import BilledPart

MAX_PARTS = 256
WEEK_SECONDS = 7 * 24 * 3600
TIME_RANGE = "before 2020 or more than a week ahead"

_EARLIEST_US = 1_577_836_800 * 10**6
_ERROR_NAME = re.compile(r"[\w.]{1,64}", re.ASCII)


def is_plausible_time(time_us: int, now_us: int) -> bool:
    return _EARLIEST_US <= time_us <= now_us + WEEK_SECONDS * 10**6


def are_plausible_parts(parts: list[BilledPart]) -> bool:
    counts = [count for part in parts for count in part.counts().values()]
    return len(parts) <= MAX_PARTS and min(counts, default=0) >= 0 and sum(counts) <= 4 * MAX_TOKENS


def error_name(given: object) -> str | None:
    """None for anything that could be a raw message."""
    return given if isinstance(given, str) and _ERROR_NAME.fullmatch(given) else None
