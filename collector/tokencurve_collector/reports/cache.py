"""Is the prompt cache working? Where it is not: why, and at what cost?"""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, NamedTuple

from tokencurve_collector.analysis import findings, turns
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.group import Group, total_of
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.reports.common import advice, sentences
from tokencurve_collector.reports.common.columns import miss_cost_columns
from tokencurve_collector.reports.common.report import Report, Table, present
from tokencurve_collector.reports.common.timeline import Timeline, timeline
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import cache, samples, spend
from tokencurve_collector.text import formatting
from tokencurve_collector.text.formatting import percent, usd

_MAX_ADVICE = 5
_NOTHING_TO_FIX = "Nothing is worth fixing: no cause of misses adds 1% or more to a service's cost."


@dataclass(frozen=True, kw_only=True)
class CacheReport(Report):
    totals: Totals
    miss_table: Table

    def tables(self) -> list[Table]:
        return [self.miss_table, self.table]

    def to_json(self) -> Any:
        return self.totals.to_dict() | {
            "unread_write_tokens": self.totals.unread_write_tokens,
            "unread_write_usd": self.totals.unread_write_usd,
            "findings": [each.to_dict() for each in self.advice],
            "misses": self.miss_table.rows,
            "by_service_and_strategy": self.table.rows,
        }


class RatiosByTurn(NamedTuple):
    ratios: dict[int, float]
    sampled_sessions: int


def build(connection: Connection, filters: Filters) -> CacheReport:
    groups = spend.grouped_by(connection, filters, "service", "strategy")
    totals = total_of(groups)
    found = findings.of_groups(cache.misses(connection, filters), groups)
    worth_fixing = advice.for_services(connection, filters, found, _MAX_ADVICE)
    knows_every_cost = not any(finding.misses.totals.uncosted_calls for finding in found)
    was_checked = totals.cache_hit_ratio is not None and totals.shows_misses
    has_nothing_to_fix = was_checked and knows_every_cost and not worth_fixing
    names, miss_costs = ("service", "strategy"), miss_cost_columns([totals])
    results = ("cache_hit_ratio", "cache_saving_usd", *miss_costs)
    tokens = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
    return CacheReport(
        headline=_headline(totals, groups),
        notes=present(
            _savings(totals),
            _NOTHING_TO_FIX if has_nothing_to_fix else None,
            _unchecked(totals),
        ),
        advice=worth_fixing,
        table=Table(
            title="By service and strategy",
            rows=[group.to_dict() for group in groups],
            columns=(*names, *tokens, *results, "cost_usd"),
            terminal_columns=(*names, "calls", "input_tokens", *results),
        ),
        totals=totals,
        miss_table=Table(
            title="Misses by cause",
            rows=[advice.finding_row(finding) for finding in found],
            columns=(
                *names,
                "cache_verdict",
                "share_of_turns",
                "missed_tokens",
                *miss_costs,
                "fix",
            ),
            terminal_columns=(
                *names,
                "cache_verdict",
                "share_of_turns",
                "missed_tokens",
                *miss_costs,
            ),
        ),
    )


def hit_ratio_over_time(connection: Connection, filters: Filters, zone: tzinfo) -> Timeline:
    """For a chart. Its totals hold only the hit ratio."""
    fields = ("cacheable_tokens", "cache_hit_tokens")
    return timeline(connection, filters, zone, fields=fields)


def hit_ratio_by_turn(connection: Connection, filters: Filters) -> RatiosByTurn:
    """For a chart."""
    threads = samples.turns(connection, samples.of_sessions(connection, filters))
    return RatiosByTurn(turns.hit_ratios(threads), len(threads))


def _headline(totals: Totals, groups: list[Group]) -> str:
    if totals.cache_hit_ratio is None:
        return "None of these calls reports its cache use." if totals.calls else sentences.NO_CALLS
    ratio = f"{percent(totals.cache_hit_ratio)} of input tokens were read from the cache."
    return " ".join(present(ratio, _miss_costs(totals) or _lowest_ratio(groups)))


def _miss_costs(totals: Totals) -> str | None:
    told = present(
        _miss_cost("Avoidable", totals.avoidable_usd, totals.uncosted_avoidable_calls),
        _miss_cost("Unexplained", totals.unexplained_usd, totals.uncosted_unexplained_calls),
    )
    return " ".join(told) or None


def _miss_cost(kind: str, cost_usd: float | None, uncosted_calls: int) -> str | None:
    calls = formatting.counted(uncosted_calls, "call")
    if not cost_usd:
        return f"{kind} misses on {calls} cost an unknown amount." if uncosted_calls else None
    if uncosted_calls:
        return f"{kind} misses cost {usd(cost_usd)}, plus an unknown amount on {calls}."
    return f"{kind} misses cost {usd(cost_usd)}."


def _unchecked(totals: Totals) -> str | None:
    """What the search for misses leaves out."""
    if totals.cache_hit_ratio is None:
        return None  # the headline says so
    parts = []
    if totals.sessionless_calls:
        parts.append(f"{formatting.counted(totals.sessionless_calls, 'call')} with no session")
    if unreported := totals.input_tokens - totals.cacheable_tokens:
        parts.append(f"{formatting.tokens(unreported)} input tokens with no cache figures")
    return f"Not checked for misses: {', and '.join(parts)}." if parts else None


def _lowest_ratio(groups: list[Group]) -> str | None:
    reporting = [group for group in groups if group.totals.cache_hit_ratio is not None]
    if len(reporting) < 2:
        return None
    worst = min(reporting, key=lambda group: group.totals.cache_hit_ratio or 0)
    return f"The lowest share is {percent(worst.totals.cache_hit_ratio)}, in {worst.title}."


def _savings(totals: Totals) -> str | None:
    if not (saved := totals.saving_usd):
        return None
    sentence = f"Caching saved {usd(saved)}, net of the premium on writes."
    if saved < 0:
        sentence = f"Caching cost {usd(-saved)} more in writes than its reads saved."
    if totals.unpriced_calls:
        sentence += (
            f" That leaves out {formatting.counted(totals.unpriced_calls, 'unpriced call')}."
        )
    if not totals.unread_write_tokens:
        return sentence
    unread = f"{formatting.tokens(totals.unread_write_tokens)} written tokens"
    if totals.unread_write_usd is not None:
        unread += f", worth {usd(totals.unread_write_usd)},"
    return f"{sentence} {unread} were not read by a next turn."
