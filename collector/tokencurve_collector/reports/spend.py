"""Who spent it: the totals of each service, model, tag value or day, or of two at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo

from tokencurve_collector.errors import UserError
from tokencurve_collector.model import periods
from tokencurve_collector.model.filters import NAMES, TAG, Filters
from tokencurve_collector.model.group import OTHERS, Group, group_label, regroup, total_of
from tokencurve_collector.model.totals import TOTAL_NAMES, Totals
from tokencurve_collector.reports.common import sentences
from tokencurve_collector.reports.common.report import Report, Row, Table, present
from tokencurve_collector.reports.common.timeline import Timeline, timeline
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend
from tokencurve_collector.store.queries.names import tag_names
from tokencurve_collector.store.queries.sums import COST_FIELDS
from tokencurve_collector.text.formatting import percent

PERIODS: dict[str, periods.Unit] = {"day": "day", "week": "week", "month": "month"}
# Stands for the groups beyond the limit, in a row whose `others` is true.
OTHERS_LABEL = "(others)"
# A download is built in memory.
MAX_DOWNLOADED = 100_000
_CHART_GROUPS = 7
# A tag's values past these are added up in the database, before any groups are ranked.
_MIN_VALUES_READ = 100
_HOW_TO_TAG = 'To tag calls, make them inside tokencurve.tags(customer="acme").'
_FIGURES = ("cost_usd", "share_of_cost", "calls", "failed_calls")
_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_RESULTS = ("cache_hit_ratio", "latency_seconds")


@dataclass(frozen=True, kw_only=True)
class SpendReport(Report):
    totals: Totals
    by: Sequence[str]
    largest: list[Group]  # over the whole range, without the others


def choices(connection: Connection) -> list[str]:
    """What the calls can be grouped by."""
    return [*NAMES, *(TAG + name for name in tag_names(connection)), *PERIODS]


def parse_by(given: str | None) -> list[str]:
    """Such as "model" or "day,tag:customer"."""
    names: list[str] = []
    for part in (given or "service").split(","):
        if names and names[-1].startswith(TAG) and not _is_name(part.strip()):
            names[-1] += f",{part}"  # the comma is in the tag's name
        else:
            names.append(part.strip())
    return checked(names)


def _is_name(name: str) -> bool:
    return name in (*NAMES, *PERIODS) or name.startswith(TAG)


def checked(by: list[str]) -> list[str]:
    for name in by:
        if not _is_name(name):
            raise UserError(
                f"Cannot group by {name!r}: give {', '.join([*NAMES, *PERIODS])}, or a tag as "
                f"{TAG}{name or 'NAME'}."
            )
    if len(by) > 2 or len(set(by)) < len(by) or sum(name in PERIODS for name in by) > 1:
        raise UserError("Group by one name or two different ones, of which one may be a time.")
    return by


def build(
    connection: Connection,
    filters: Filters,
    by: Sequence[str] = ("service",),
    zone: tzinfo = UTC,
    limit: int | None = None,
) -> SpendReport:
    """`limit` is the number of groups to list, in each period if `by` has one."""
    names = [name for name in by if name not in PERIODS]
    shown: spend.Shown = {}
    if limit is not None:
        shown = spend.costliest_values(connection, filters, names, max(limit, _MIN_VALUES_READ))
    groups = spend.grouped_by(connection, filters, *names, shown=shown)
    totals = total_of(groups)
    largest = [group for group in groups if OTHERS not in group.names.values()][:limit]

    if len(names) == len(by):
        listed = _with_others(groups, largest)
    else:
        listed = list(_by_period(connection, filters, by, zone, largest, shown))
    headline = _headline(totals, largest if names else listed)
    return SpendReport(
        headline=headline or sentences.spend(totals),
        notes=present(
            headline and sentences.spend(totals),
            *(_unnamed(connection, name, groups, totals) for name in names),
            sentences.gaps(totals),
        ),
        table=Table(
            title="Spend by group",
            rows=[_row(group, by, totals) for group in listed],
            columns=(*by, *_FIGURES, *_TOKENS, "reasoning_tokens", *_RESULTS),
            terminal_columns=(*by, *_FIGURES, "input_tokens", "output_tokens", *_RESULTS),
            read_all=lambda connection: (
                build(connection, filters, by, zone, MAX_DOWNLOADED).table.rows
            ),
        ),
        totals=totals,
        by=by,
        largest=largest,
    )


def cost_over_time(
    connection: Connection, filters: Filters, report: SpendReport, zone: tzinfo
) -> Timeline:
    """For a chart: the largest groups and the others. Its totals hold only the costs."""
    names = [name for name in report.by if name not in PERIODS]
    unit = next((PERIODS[name] for name in report.by if name in PERIODS), None)
    drawn = report.largest[:_CHART_GROUPS]
    shown = {name: {value for g in drawn if (value := g.names[name]) is not None} for name in names}
    found = timeline(connection, filters, zone, *names, fields=COST_FIELDS, unit=unit, shown=shown)
    points = [(start, _with_others(groups, drawn)) for start, groups in found.points]
    return Timeline(found.step, points)


def _with_others(groups: list[Group], kept: list[Group]) -> list[Group]:
    """The groups that have the names of one in `kept`, and then one for all the rest."""
    keys = {tuple(group.names.values()) for group in kept}
    listed = [group for group in groups if tuple(group.names.values()) in keys]
    if rest := [group for group in groups if tuple(group.names.values()) not in keys]:
        listed.append(Group(dict.fromkeys(rest[0].names, OTHERS), total_of(rest)))
    return listed


def _by_period(
    connection: Connection,
    filters: Filters,
    by: Sequence[str],
    zone: tzinfo,
    largest: list[Group],
    shown: spend.Shown,
) -> Iterator[Group]:
    [period] = [name for name in by if name in PERIODS]
    names = [name for name in by if name != period]
    found = timeline(
        connection, filters, zone, *names, fields=TOTAL_NAMES, unit=PERIODS[period], shown=shown
    )
    for start, groups in found.points:
        for group in _with_others(groups, largest):
            yield Group(group.names | {period: start.date().isoformat()}, group.totals)


def _row(group: Group, by: Sequence[str], whole: Totals) -> Row:
    names, totals = group
    cost, whole_cost = totals.cost_nano, whole.cost_nano
    return {
        **{name: OTHERS_LABEL if names[name] == OTHERS else names[name] for name in by},
        **totals.to_dict(),
        "share_of_cost": cost / whole_cost if cost is not None and whole_cost else None,
        "latency_seconds": totals.latency_seconds,
        "first_chunk_seconds": totals.first_chunk_seconds,
        "others": OTHERS in names.values(),
    }


def _headline(totals: Totals, groups: list[Group]) -> str | None:
    named = [group for group in groups if None not in group.names.values()]
    top = max(named, key=lambda group: group.totals.cost_nano or 0, default=None)
    if top is None or not (top.totals.cost_nano and totals.cost_nano):
        return None
    who = " with ".join(group_label(name, value) for name, value in top.names.items())
    if top.totals.calls == totals.calls:
        return f"All of the {sentences.cost(totals)} is in one group, {who}."
    share = percent(top.totals.cost_nano / totals.cost_nano)
    costs = f"{sentences.cost(top.totals)} of {sentences.cost(totals)}"
    return f"The costliest is {who}, at {costs} ({share})."


def _unnamed(connection: Connection, name: str, groups: list[Group], whole: Totals) -> str | None:
    """What a grouping cannot place."""
    without = next((g.totals for g in regroup(groups, name) if g.names[name] is None), None)
    if without is None:
        return None
    what = name.removeprefix(TAG)
    if without.calls < whole.calls:
        verb = "has" if without.calls == 1 else "have"
        return f"{without.calls:,} of them, costing {sentences.cost(without)}, {verb} no {what}."
    if not name.startswith(TAG):
        return f"None of them names its {what}."
    tags = tag_names(connection)
    return f"None of them has the tag {what!r}. " + (
        f"Tags in use: {', '.join(tags)}." if tags else _HOW_TO_TAG
    )
