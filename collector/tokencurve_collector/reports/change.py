"""Why did the cost change from the period before, and who drove it?"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from typing import Any

from tokencurve_collector.analysis import change
from tokencurve_collector.analysis.drivers import Driver
from tokencurve_collector.model import periods
from tokencurve_collector.model.call import NANO_PER_USD
from tokencurve_collector.model.filters import NAMES, TAG, Filters
from tokencurve_collector.model.group import group_label, total_of
from tokencurve_collector.model.periods import DAY_US, QUARTER_HOUR_US
from tokencurve_collector.model.totals import Totals, add_up
from tokencurve_collector.reports.common import driver_search, sentences
from tokencurve_collector.reports.common.causes import FACTORS, Causes
from tokencurve_collector.reports.common.driver_search import Period
from tokencurve_collector.reports.common.report import Report, Row, Table, present
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend
from tokencurve_collector.text import formatting
from tokencurve_collector.text.formatting import percent, usd

_MAX_DRIVERS = 8
_FIELDS = (*change.FIELDS, "unmeasured_calls", "estimated_calls")


@dataclass(frozen=True, kw_only=True)
class ChangeReport(Report):
    previous: Filters
    current: Filters
    previous_usd: float | None
    current_usd: float | None
    factors_usd: dict[str, float]
    factor_table: Table
    late_start: str | None  # a warning, if the earlier period began before the first call

    @property
    def ratio(self) -> float | None:
        """0.25 is a quarter more. None if there is nothing to compare with."""
        return (self.current_usd or 0) / self.previous_usd - 1 if self.previous_usd else None

    def tables(self) -> list[Table]:
        return [self.factor_table, self.table]

    def to_json(self) -> Any:
        return {
            "previous_since": formatting.timestamp(self.previous.since_us or 0),
            "previous_until": formatting.timestamp(self.previous.until_us or 0),
            "since": formatting.timestamp(self.current.since_us or 0),
            "until": formatting.timestamp(self.current.until_us or 0),
            "previous_usd": self.previous_usd,
            "current_usd": self.current_usd,
            "factors": self.factors_usd,
            "drivers": self.table.rows,
            "message": self.headline,
        }


def build(
    connection: Connection, filters: Filters, zone: tzinfo = UTC, by: Sequence[str] = ()
) -> ChangeReport:
    """`by` names tags to search for drivers, however many values they have."""
    previous, current = _periods(filters, zone)
    before, after = (
        spend.grouped_by(connection, each, *NAMES, fields=_FIELDS) for each in (previous, current)
    )
    old, new = total_of(before), total_of(after)
    factors = change.split(change.usage_of(before), change.usage_of(after))
    found, skipped = driver_search.search(
        connection, Period(previous, before), Period(current, after), factors, by
    )

    causes = Causes(connection, previous, current, zone, factors, found, old, new)
    if old.cost_nano:
        headline = _headline(old, new, causes.phrases(), _against(filters, previous, current))
    else:
        headline = "The period before has no cost to compare with."
    late_start = _late_start(connection, previous, zone) if old.cost_nano else None
    return ChangeReport(
        headline=headline,
        notes=present(
            _compared(previous, current, old, new, zone),
            late_start,
            sentences.gaps(add_up([old, new])),
        ),
        table=Table(
            title="Who drove it",
            rows=[_driver_row(driver, causes) for driver in found[:_MAX_DRIVERS]],
            columns=("group", "cause", "explained_usd", "previous_usd", "current_usd"),
        ),
        factor_table=Table(
            title="What changed",
            rows=[
                {"factor": FACTORS[factor].title, "change_usd": nano / NANO_PER_USD}
                for factor, nano in factors.items()
                if old.cost_nano
            ],
            columns=("factor", "change_usd"),
        ),
        footnote=_skipped_note(skipped),
        late_start=late_start,
        previous=previous,
        current=current,
        previous_usd=old.cost_usd if old.calls else 0.0,
        current_usd=new.cost_usd if new.calls else 0.0,
        factors_usd={factor: nano / NANO_PER_USD for factor, nano in factors.items()},
    )


def _periods(filters: Filters, zone: tzinfo) -> tuple[Filters, Filters]:
    """The range up to now, and its like just before. All time stands for its last week."""
    now_us = periods.next_start("quarter hour", time.time_ns() // 1000)
    is_running = filters.until_us is None or filters.until_us >= now_us
    until_us = now_us if is_running else filters.until_us or 0
    since_us = until_us - 7 * DAY_US if filters.since_us is None else filters.since_us
    # In a short range, the part of this quarter hour that is still to come would pass for a fall.
    if is_running and until_us - since_us <= DAY_US + QUARTER_HOUR_US:
        until_us -= QUARTER_HOUR_US
    until_us = max(since_us, until_us)
    earlier_us = since_us - (until_us - since_us)
    # Months differ in length, and days do when the clocks change. One that is still running is
    # compared with the same part of the one before.
    for unit in ("month", "day") if filters.since_us else ():
        ends = [since_us] if is_running else [since_us, until_us]
        if all(periods.start_of(unit, us, zone) == us for us in ends):
            earlier_us = since_us
            for _ in periods.edges(since_us, until_us, unit, zone)[1:]:
                earlier_us = periods.start_of(unit, earlier_us - 1, zone)
            break
    earlier_end_us = min(earlier_us + until_us - since_us, since_us) if is_running else since_us
    return (
        replace(filters, since_us=earlier_us, until_us=earlier_end_us),
        replace(filters, since_us=since_us, until_us=until_us),
    )


def _against(filters: Filters, previous: Filters, current: Filters) -> str:
    """The sentence's start, with a place for how far the cost moved."""
    if filters.since_us is None:
        return (
            f"The last 7 days{' of the range' if filters.until_us else ''} are {{}} on the 7 before"
        )
    is_part = previous.until_us != current.since_us
    return f"{{}} on {'the same part of ' if is_part else ''}the period before"


def _headline(old: Totals, new: Totals, causes: list[str], against: str) -> str:
    old_nano = old.cost_nano or 1
    difference = (new.cost_nano or 0) - old_nano
    size = f"{usd(abs(difference) / NANO_PER_USD)} ({percent(abs(difference) / old_nano)})"
    start = against.format(
        f"{'up' if difference > 0 else 'down'} {size}" if difference else "unchanged"
    )
    start = start[0].upper() + start[1:]
    return f"{start}: {'; '.join(causes)}." if causes else f"{start}."


def _compared(previous: Filters, current: Filters, old: Totals, new: Totals, zone: tzinfo) -> str:
    def cost(period: Filters, totals: Totals) -> str:
        when = formatting.time_range(period.since_us or 0, period.until_us or 0, zone)
        return f"{when}: {sentences.cost(totals) if totals.calls else 'no calls'}."

    return f"{cost(current, new)} {cost(previous, old)}"


def _late_start(connection: Connection, previous: Filters, zone: tzinfo) -> str | None:
    """A rise may be only the time before counting began."""
    since_us, until_us = previous.since_us or 0, previous.until_us or 0
    first_us, _ = spend.time_span(connection, Filters()) or (since_us, 0)
    if first_us - since_us < (until_us - since_us) / 10:
        return None
    first = formatting.recent_hour(first_us, zone)
    return f"Counting began on {first}, so the earlier period is incomplete."


def _skipped_note(names: list[str]) -> str | None:
    if not names:
        return None
    tags = ", ".join(name.removeprefix(TAG) for name in names)
    return f"These tags are too large to search for drivers, unless you group by one: {tags}."


def _driver_row(driver: Driver, causes: Causes) -> Row:
    factor = driver.main_factor
    return {
        "by": driver.name,
        "value": driver.value,
        "group": group_label(driver.name, driver.value),
        "factor": factor,
        "cause": causes.words(factor, driver.factors[factor]),
        "explained_usd": round(driver.explained_nano) / NANO_PER_USD,
        "previous_usd": driver.previous_nano / NANO_PER_USD,
        "current_usd": driver.current_nano / NANO_PER_USD,
        "change_usd": (driver.current_nano - driver.previous_nano) / NANO_PER_USD,
    }
