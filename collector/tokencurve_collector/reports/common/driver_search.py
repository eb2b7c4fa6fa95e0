"""Reads the groups of every name and tag, and finds those that drove a change in cost."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from tokencurve_collector.analysis import change, drivers
from tokencurve_collector.analysis.drivers import Driver
from tokencurve_collector.model.filters import NAMES, TAG, Filters
from tokencurve_collector.model.group import Group, total_of
from tokencurve_collector.model.slices import PRUNED
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend
from tokencurve_collector.store.queries.names import has_more_values, tag_names

# The rollup rows that the search of the tags may read, which takes a few hundredths of a second.
_MAX_TAG_ROWS = 25_000
# Of a tag with more values than this, only those that cost enough to be a driver are read in full.
_FEW_VALUES = 20
_MAX_VALUES = 200
# While it has calls, a release has about all of them. A rollout leaves some to the one before.
_TAKEOVER_SHARE = 0.75


class Period(NamedTuple):
    filters: Filters
    groups: list[Group]  # by all of NAMES


class Found(NamedTuple):
    drivers: list[Driver]  # the most telling first
    too_large: list[str]  # the tags that were not searched


def search(
    connection: Connection,
    previous: Period,
    current: Period,
    factors: Mapping[str, int],
    wanted: Sequence[str],
) -> Found:
    """`wanted` names tags to search, however many values they have."""
    costs = [total_of(each.groups).cost_nano or 0 for each in (previous, current)]
    if not (all(costs) and drivers.is_worth_explaining(factors, max(costs))):
        return Found([], [])
    found = [each for n in NAMES for each in drivers.candidates(n, previous.groups, current.groups)]
    both = replace(current.filters, since_us=previous.filters.since_us)
    tags, too_large = _tags_to_search(connection, both, wanted)
    least = drivers.least_to_explain(factors, max(costs))
    for name in tags:
        found += _tag_candidates(connection, previous.filters, current.filters, name, least)
    for place, driver in enumerate(found):
        if abs(driver.factors["calls"]) > least and _took_over(connection, both, driver):
            found[place] = driver.without_calls()
    return Found(drivers.most_telling(found, factors, max(costs)), too_large)


def _took_over(connection: Connection, both: Filters, driver: Driver) -> bool:
    """Whether the value that came or went was all of its services' traffic while it lasted."""
    if driver.came_or_went is None or driver.name in ("service", "model", "provider"):
        return False
    own = both.narrowed(driver.name, driver.came_or_went)
    since_us, until_us = spend.time_span(connection, own) or (0, 0)

    def calls(filters: Filters) -> int:
        during = replace(filters, since_us=since_us, until_us=until_us)
        groups = spend.grouped_by(connection, during, "service", fields=())
        return sum(g.totals.calls for g in groups if g.names["service"] in driver.by_service)

    return calls(own) >= _TAKEOVER_SHARE * calls(both)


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
    connection: Connection, previous: Filters, current: Filters, name: str, least_nano: float
) -> list[Driver]:
    both = replace(current, since_us=previous.since_us)
    shown = {}
    if has_more_values(connection, both, name.removeprefix(TAG), _FEW_VALUES):
        shown[name] = set(spend.largest(connection, both, name, _MAX_VALUES, int(least_nano / 2)))
    before, after = (
        spend.grouped_by(
            connection, each, "service", "model", name, fields=change.FIELDS, shown=shown
        )
        for each in (previous, current)
    )
    if any(group.names[name] == PRUNED for group in before + after):
        return []  # its values are not known for all of the time
    return drivers.candidates(name, before, after)
