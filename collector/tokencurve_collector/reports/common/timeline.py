"""Totals over time, in steps long enough to give a readable chart."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from tokencurve_collector.model import periods
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.group import Group, total_of
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend
from tokencurve_collector.text.formatting import moment


class Step(NamedTuple):
    name: periods.Unit
    length: timedelta
    longest_range: timedelta  # beyond which the next step is used


_STEPS = (
    Step("quarter hour", timedelta(minutes=15), timedelta(hours=12)),
    Step("hour", timedelta(hours=1), timedelta(days=3)),
    Step("day", timedelta(days=1), timedelta(days=120)),
    Step("week", timedelta(weeks=1), timedelta.max),
    Step("month", timedelta(days=30), timedelta.max),
)


class Timeline(NamedTuple):
    step: Step
    points: list[tuple[datetime, list[Group]]]  # each step that has calls, oldest first

    @property
    def starts(self) -> list[datetime]:
        return [start for start, _ in self.points]

    @property
    def totals(self) -> list[Totals]:
        return [total_of(groups) for _, groups in self.points]


def timeline(
    connection: Connection,
    filters: Filters,
    zone: tzinfo,
    *names: str,
    fields: Sequence[str],
    unit: periods.Unit | None = None,
    shown: spend.Shown | None = None,
) -> Timeline:
    """Days, weeks and months start at midnight in `zone`. The unit suits the range by default."""
    first_us, end_us = spend.time_span(connection, filters) or (0, 0)
    covered = timedelta(microseconds=end_us - first_us - periods.QUARTER_HOUR_US)
    step = next(s for s in _STEPS if (s.name == unit if unit else covered <= s.longest_range))
    if first_us == end_us:
        return Timeline(step, [])
    # Whole steps where the range allows, since whole days are quicker to read.
    since_us = max(periods.start_of(step.name, first_us, zone), filters.since_us or -(2**62))
    until_us = min(periods.next_start(step.name, end_us - 1, zone), filters.until_us or 2**62)
    edges_us = periods.edges(since_us, until_us, step.name, zone)
    found = spend.over_time(connection, filters, edges_us, *names, fields=fields, shown=shown)
    points: dict[datetime, list[Group]] = defaultdict(list)
    for start_us, groups in zip(edges_us, found, strict=False):
        if groups:
            start = moment(periods.start_of(step.name, start_us, zone)).astimezone(zone)
            # When clocks go back, a local hour happens twice. A chart has one place for both.
            points[start.replace(fold=0)] += groups
    return Timeline(step, list(points.items()))
