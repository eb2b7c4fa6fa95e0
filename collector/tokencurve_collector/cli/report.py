"""`tokencurve report`"""

from enum import StrEnum
from typing import Annotated, NamedTuple, assert_never

from typer import Argument, Option

from tokencurve_collector.cli import options
from tokencurve_collector.cli.options import FILTER_NAMES, DataOptions, FilterOptions, Format
from tokencurve_collector.errors import UserError
from tokencurve_collector.model.filters import Order

_TABLE_ROWS = 50
_TABLE_CALLS = 200
_BUT_TIME_RANGE = tuple(name for name in FILTER_NAMES if name not in ("since", "until"))


class Name(StrEnum):
    SUMMARY = "summary"
    SPEND = "spend"
    CHANGE = "change"
    SESSIONS = "sessions"
    SESSION = "session"
    CACHE = "cache"
    HEADROOM = "headroom"
    OVERFLOWS = "overflows"
    ALERTS = "alerts"
    STRATEGIES = "strategies"
    FORECAST = "forecast"


class Usage(NamedTuple):
    answers: str
    # Any option that is in neither list is an error.
    options: tuple[str, ...] = ()
    filters: tuple[str, ...] = FILTER_NAMES


_USAGE = {
    Name.SUMMARY: Usage("What was spent, and on what"),
    Name.SPEND: Usage("Who spent it", ("by", "limit")),
    Name.CHANGE: Usage("Why the cost changed", ("by",)),
    Name.SESSIONS: Usage("Which sessions stand out", ("sort", "search", "limit")),
    Name.SESSION: Usage("How the session with this ID grew", filters=("service",)),
    Name.CACHE: Usage("Why the cache misses, and the cost"),
    Name.HEADROOM: Usage("Which live session overflows next", ("limit",)),
    Name.OVERFLOWS: Usage("Which sessions have overflowed", ("limit",)),
    Name.ALERTS: Usage("Which alerts were raised", ("limit",)),
    Name.STRATEGIES: Usage("Which strategy is cheaper", ("by", "baseline")),
    Name.FORECAST: Usage("What this month will cost", filters=_BUT_TIME_RANGE),
}


@options.expand_groups
def report(
    name: Annotated[Name, Argument(metavar="REPORT", help="One of those below.")] = Name.SUMMARY,
    session_id: Annotated[str | None, Argument(metavar="ID", help="For `session`.")] = None,
    *,
    output: options.Output = Format.TABLE,
    sort: Annotated[Order | None, Option(help="Default: cost.")] = None,
    search: Annotated[str | None, Option(metavar="TEXT", help="A part of a session's id.")] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What to group by, such as model or tag:customer. spend takes A,B too.",
        ),
    ] = None,
    baseline: Annotated[str | None, Option(metavar="NAME", help="What to compare with.")] = None,
    limit: Annotated[
        int | None,
        Option(min=1, max=10**9, metavar="N", help="Rows to list. Default: 50 in a table."),
    ] = None,
    filter_options: FilterOptions,
    data_options: DataOptions,
) -> None:
    """Print what a dashboard page shows."""
    given = {"sort": sort, "search": search, "by": by, "baseline": baseline, "limit": limit}
    _check_usage(name, session_id, given | vars(filter_options))
    options.require_values({"by": by, "baseline": baseline})

    from tokencurve_collector.cli import data_access, printing
    from tokencurve_collector.reports import (
        alerts,
        cache,
        change,
        forecast,
        headroom,
        overflows,
        session,
        sessions,
        spend,
        strategies,
        summary,
    )
    from tokencurve_collector.reports.common.filters import parse_zone
    from tokencurve_collector.reports.common.report import Report

    filters, zone = data_access.filters(filter_options), parse_zone(filter_options.timezone)
    if limit is None and output is Format.TABLE:
        limit = _TABLE_CALLS if name is Name.SESSION else _TABLE_ROWS
    with data_access.connection(data_options) as connection:
        result: Report
        match name:
            case Name.SUMMARY:
                result = summary.build(connection, filters, zone)
            case Name.SPEND:
                result = spend.build(connection, filters, spend.parse_by(by), zone, limit)
            case Name.CHANGE:
                result = change.build(connection, filters, zone, spend.parse_by(by))
            case Name.SESSIONS:
                result = sessions.build(connection, filters, sort or Order.COST, search, limit)
            case Name.SESSION:
                result = session.build(connection, session_id or "", filters.service, limit)
            case Name.CACHE:
                result = cache.build(connection, filters)
            case Name.HEADROOM:
                result = headroom.build(connection, filters, limit)
            case Name.OVERFLOWS:
                result = overflows.build(connection, filters, limit)
            case Name.ALERTS:
                result = alerts.build(connection, filters, limit)
            case Name.STRATEGIES:
                result = strategies.build(connection, filters, by or "strategy", baseline)
            case Name.FORECAST:
                config = data_access.chosen_settings(data_options).alerts
                result = forecast.build(connection, filters, zone, config)
            case _:
                assert_never(name)
        printing.show(result, output, simulated=data_options.demo)


def _check_usage(name: Name, session_id: str | None, given: dict[str, object]) -> None:
    if (name is Name.SESSION) != (session_id is not None):
        raise UserError("For one session, give its id like this: tokencurve report session ID")
    taken = (*_USAGE[name].options, *_USAGE[name].filters)
    others = {option: value for option, value in given.items() if option not in taken}
    options.refuse(others, f"`report {name}`")


def epilog() -> str:
    lines = ["\b", "Reports, and the options that only they take:"]  # \b keeps the line breaks
    for name, usage in _USAGE.items():
        flags = ", ".join(map(options.flag, usage.options))
        if usage.filters == _BUT_TIME_RANGE:
            flags += "no --since or --until"
        elif usage.filters != FILTER_NAMES:
            flags += f"no filter but {', '.join(map(options.flag, usage.filters))}"
        lines.append(f"  {name:<12}{usage.answers:<36}{flags}".rstrip())
    return "\n".join([*lines, "", "Example: tokencurve report sessions --since 24h --sort growth"])
