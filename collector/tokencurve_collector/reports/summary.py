"""What was spent, on what, and what should be fixed first?"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any

from tokencurve_collector.analysis import findings
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.group import Group, regroup, total_of
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.reports import change, headroom
from tokencurve_collector.reports.common import advice, config_hints, sentences
from tokencurve_collector.reports.common.report import Report, Row, Table, present
from tokencurve_collector.reports.common.timeline import Timeline, timeline
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import cache, sessions, spend, status
from tokencurve_collector.store.queries.names import price_entries
from tokencurve_collector.store.queries.sums import COST_FIELDS
from tokencurve_collector.text.formatting import counted

_MAX_ADVICE = 3
_MAX_AT_RISK = 3
_USAGE_COLUMNS = (
    "calls",
    "input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cache_hit_ratio",
    "cost_usd",
)


@dataclass(frozen=True, kw_only=True)
class SummaryReport(Report):
    totals: Totals
    by_service: list[Group]
    by_model: list[Group]
    cost_change: float | None  # against the period before; 0.25 is a quarter more
    trend: str | None  # why it changed
    sessions_at_risk: int
    at_risk_table: Table  # the worst of them
    # Counting may scan every session, and only the JSON has the number.
    count_sessions: Callable[[], int]

    def tables(self) -> list[Table]:
        return [self.at_risk_table, self.table]

    def to_json(self) -> Any:
        return self.totals.to_dict() | {
            "sessions": self.count_sessions(),
            "cost_usd_by_kind": self.totals.cost_usd_by_kind if self.totals.priced_calls else None,
            "cost_change": self.cost_change,
            "by_service_and_model": self.table.rows,
            "findings": [each.to_dict() for each in self.advice],
            "sessions_at_risk": self.sessions_at_risk,
            "most_at_risk": self.at_risk_table.rows,
        }


def build(connection: Connection, filters: Filters, zone: tzinfo = UTC) -> SummaryReport:
    groups = spend.grouped_by(connection, filters, "service", "model", "strategy")
    totals, changed = total_of(groups), change.build(connection, filters, zone)
    trend = None if changed.ratio is None else changed.headline
    by_strategy = regroup(groups, "service", "strategy")
    found = findings.of_groups(cache.misses(connection, filters), by_strategy)
    at_risk_count = headroom.count_live(connection, filters).at_risk
    at_risk = headroom.at_risk(connection, filters, _MAX_AT_RISK) if at_risk_count else []
    unpriced = status.unpriced_models(connection, filters) if totals.unpriced_calls else []
    return SummaryReport(
        headline=sentences.spend(totals),
        notes=present(trend, trend and changed.late_start, _coverage(totals)),
        advice=advice.for_services(connection, filters, found, _MAX_ADVICE),
        table=Table(
            title="By service and model",
            rows=_rows(connection, regroup(groups, "service", "model")),
            columns=("service", "model", "price_entry", *_USAGE_COLUMNS),
            terminal_columns=("service", "model", *_USAGE_COLUMNS),
        ),
        config_hint=config_hints.for_prices(unpriced),
        footnote=_sessionless(totals),
        totals=totals,
        by_service=regroup(groups, "service"),
        by_model=regroup(groups, "model"),
        cost_change=changed.ratio,
        trend=trend,
        sessions_at_risk=at_risk_count,
        at_risk_table=Table(
            title="Sessions at risk",
            rows=[session.to_dict() for session in at_risk],
            columns=(
                "session_id",
                "service",
                "model",
                "headroom_level",
                "fill",
                "turns_left",
                "cost_usd",
            ),
        ),
        count_sessions=lambda: sessions.count(connection, filters),
    )


def cost_over_time(connection: Connection, filters: Filters, zone: tzinfo) -> Timeline:
    """For a chart. Its totals hold only the costs."""
    return timeline(connection, filters, zone, fields=COST_FIELDS)


def _rows(connection: Connection, groups: list[Group]) -> list[Row]:
    entries = price_entries(connection)
    rows: list[Row] = []
    for group in groups:
        matched = entries.get((group.names["service"], group.names["model"]), [])
        rows.append(group.to_dict() | {"price_entry": ", ".join(matched) or None})
    return rows


def _coverage(totals: Totals) -> str | None:
    return sentences.gaps(totals) or ("Every call is priced." if totals.priced_calls else None)


def _sessionless(totals: Totals) -> str | None:
    if not totals.sessionless_calls:
        return None
    calls = counted(totals.sessionless_calls, "call")
    return f"{calls} had no session. {sentences.HOW_SESSIONS_FORM}"
