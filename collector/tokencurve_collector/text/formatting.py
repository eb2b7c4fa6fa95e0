"""Numbers and times, written the same way on the pages, in the terminal and in alerts."""

import math
from datetime import UTC, datetime, timedelta, tzinfo

UNKNOWN = "unknown"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


def timestamp(time_us: int) -> str:
    return moment(time_us).isoformat(timespec="microseconds").replace("+00:00", "Z")


def utc_minute(time_us: int) -> str:
    return f"{moment(time_us):%Y-%m-%d %H:%M} UTC"


def recent_hour(time_us: int, zone: tzinfo) -> str:
    """Such as "Tuesday 14:00" within the last six days, and "Dec 1 14:00" before them."""
    local = moment(time_us).astimezone(zone)
    is_recent = timedelta(0) <= datetime.now(zone) - local < timedelta(days=6)
    return f"{f'{local:%A}' if is_recent else _date(local)} {local:%H:%M}{_if_utc(zone)}"


def time_range(since_us: int, until_us: int, zone: tzinfo) -> str:
    """Such as "Dec 1 to Dec 31". Whole days are named by the first and the last."""
    first, end = (moment(time_us).astimezone(zone) for time_us in (since_us, until_us))
    if first < end and not (first.hour or first.minute or end.hour or end.minute):
        return " to ".join(dict.fromkeys([_date(first), _date(end - timedelta(days=1))]))
    return f"{_date(first)} {first:%H:%M} to {_date(end)} {end:%H:%M}{_if_utc(zone)}"


def _date(local: datetime) -> str:
    is_near = abs(datetime.now(UTC) - local) < timedelta(days=180)
    return f"{local:%b} {local.day}" + ("" if is_near else f" {local.year}")


def _if_utc(zone: tzinfo) -> str:
    """Any other zone is one that the reader chose or lives in."""
    return " UTC" if str(zone) == "UTC" else ""


def signed_usd(amount: float) -> str:
    return ("+" if amount > 0 else "") + usd(amount)


def usd(amount: float | None) -> str:
    """Cents, or three significant digits below a dollar, since one call may cost $0.0004."""
    if amount is None:
        return "unpriced"
    if amount < 0:
        return f"-{usd(-amount)}"
    decimals = 2 - math.floor(math.log10(amount)) if 0 < amount < 1 else 2
    return f"${amount:,.{decimals}f}"


def tokens(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(count) >= max(size * 0.9995, 10_000):
            return f"{count / size:.3g}{suffix}"
    return f"{count:,.0f}"


def percent(ratio: float | None) -> str:
    if ratio is None:
        return UNKNOWN
    # "100%" must mean all of it, and "0%" none.
    if 0.995 <= ratio < 1:
        return f"{math.floor(ratio * 1000) / 10}%"
    return "<1%" if 0 < ratio <= 0.005 else f"{ratio:,.0%}"


def decimal(number: float) -> str:
    """Three significant digits, for a number of any scale, such as an outcome."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def hit_ratio(ratio: float | None) -> str:
    return "not reported" if ratio is None else percent(ratio)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def turns_left_clause(turns: int | None) -> str:
    """Such as ", with about 2 turns left", or nothing if there is no forecast."""
    if turns is None:
        return ""
    room = f"about {counted(turns, 'turn')} left" if turns else "no room for another turn"
    return f", with {room}"
