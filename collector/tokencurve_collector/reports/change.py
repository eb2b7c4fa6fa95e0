"""Why did the cost change from the period before, and who drove it?"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from itertools import accumulate
from typing import Any

from tokencurve_collector.analysis import change, drivers
from tokencurve_collector.analysis.drivers import Driver
from tokencurve_collector.model import periods
from tokencurve_collector.model.call import NANO_PER_USD
from tokencurve_collector.model.filters import NAMES, TAG, Filters
from tokencurve_collector.model.group import group_label, total_of
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.model.totals import Totals, add_up
from tokencurve_collector.reports.common import sentences
from tokencurve_collector.reports.common.causes import FACTORS, Causes
from tokencurve_collector.reports.common.report import Report, Row, Table, present
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend
from tokencurve_collector.store.queries.names import tag_names
from tokencurve_collector.text import formatting
from tokencurve_collector.text.formatting import percent, usd

_MAX_DRIVERS = 8
# The rollup rows that the search of the tags may read, which takes a few hundredths of a second.
_MAX_TAG_ROWS = 25_000
_MAX_VALUES = 200  # of a tag: a driver moves a hundredth of the cost, so it is among these
_FIELDS = (*change.FIELDS, "unmeasured_calls", "unpriced_calls", "estimated_calls")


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
    found: list[Driver] = []
    skipped: list[str] = []
    costs = old.cost_nano or 0, new.cost_nano or 0
    if all(costs) and drivers.is_worth_explaining(factors, max(costs)):
        found = [each for name in NAMES for each in drivers.candidates(name, before, after)]
        both = replace(current, since_us=previous.since_us)
        tags, skipped = _tags_to_search(connection, both, by)
        for name in tags:
            found += _tag_candidates(connection, previous, current, name)
        found = drivers.most_telling(found, factors, max(costs))

    causes = Causes(connection, previous, current, zone, factors, found, old, new)
    if old.cost_nano:
        headline = _headline(old, new, causes.phrases(), is_last_week=filters.since_us is None)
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
    """The range up to now, and as long a time just before it. All time stands for its last week."""
    now_us = periods.next_start("quarter hour", time.time_ns() // 1000)
    until_us = now_us if filters.until_us is None else min(filters.until_us, now_us)
    since_us = until_us - 7 * DAY_US if filters.since_us is None else filters.since_us
    until_us = max(since_us, until_us)
    earlier_us = since_us - (until_us - since_us)
    # Months differ in length, and days do when the clocks change.
    for unit in ("month", "day"):
        if all(us > 0 and periods.start_of(unit, us, zone) == us for us in (since_us, until_us)):
            earlier_us = since_us
            for _ in periods.edges(since_us, until_us, unit, zone)[1:]:
                earlier_us = periods.start_of(unit, earlier_us - 1, zone)
            break
    return (
        replace(filters, since_us=earlier_us, until_us=since_us),
        replace(filters, since_us=since_us, until_us=until_us),
    )


def _tags_to_search(
    connection: Connection, both: Filters, wanted: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Those that are wanted or quick to read, and then the others."""
    names = [TAG + tag for tag in tag_names(connection) if tag not in dict(both.tags)]
    sizes = {name: spend.rows_to_group(connection, both, name, _MAX_TAG_ROWS + 1) for name in names}
    names = sorted(filter(sizes.get, names), key=lambda name: sizes[name])
    rows = accumulate(sizes[name] for name in names)
    searched = [
        n for n, read in zip(names, rows, strict=True) if read <= _MAX_TAG_ROWS or n in wanted
    ]
    return searched, [name for name in names if name not in searched]


def _tag_candidates(
    connection: Connection, previous: Filters, current: Filters, name: str
) -> list[Driver]:
    both = replace(current, since_us=previous.since_us)
    shown = spend.costliest_values(connection, both, [name], _MAX_VALUES)
    before, after = (
        spend.grouped_by(
            connection, each, "service", "model", name, fields=change.FIELDS, shown=shown
        )
        for each in (previous, current)
    )
    return drivers.candidates(name, before, after)


def _headline(old: Totals, new: Totals, causes: list[str], *, is_last_week: bool) -> str:
    old_nano = old.cost_nano or 1
    difference = (new.cost_nano or 0) - old_nano
    size = f"{usd(abs(difference) / NANO_PER_USD)} ({percent(abs(difference) / old_nano)})"
    moved = f"{'up' if difference > 0 else 'down'} {size}" if difference else "unchanged"
    if is_last_week:
        start = f"The last 7 days are {moved} on the 7 before"
    else:
        start = f"{moved[0].upper()}{moved[1:]} on the period before"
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
