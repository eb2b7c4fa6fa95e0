"""What traffic was seen that the totals leave out, and how can it be counted?"""

import time
from collections import defaultdict
from typing import NamedTuple

from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.periods import HOUR_US, quarter_hour_of
from tokencurve_collector.model.uncounted import STALE_US, Reason, Uncounted
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend, status
from tokencurve_collector.text.formatting import UNKNOWN, counted, utc_minute

_LISTED = 5

_RECORD = (
    "Report its tokens with tokencurve.record(), and then list it under ignore_uncounted in "
    "config.toml."
)
_OR_IGNORE = "If it makes no model calls, list it under ignore_uncounted in config.toml."
# What happened, with a place for the list of senders, and the fix.
_WORDING = {
    Reason.API: ("Billed APIs that report no usage were used: {}.", _RECORD),
    Reason.ENDPOINT: (
        "Unknown endpoints of a provider were called, and may be billed: {}.",
        f"A newer tokencurve may count it. {_RECORD}",
    ),
    Reason.REFUSED: (
        "Spans with bad values were refused: {}.",
        "The collector's log names the attribute to correct.",
    ),
    Reason.UNREADABLE: (
        "Spans that look like model calls could not be read: {}.",
        "Give them gen_ai.operation.name, gen_ai.request.model and gen_ai.usage.input_tokens and "
        "output_tokens, or use tokencurve.instrument() in their place.",
    ),
    Reason.LOGS: (
        "Logs with token counts were dropped, since only traces are read: {}.",
        "Turn on the sender's trace export, or load its usage with `tokencurve import`.",
    ),
    Reason.NO_CALLS: (
        "Telemetry arrives from senders that have never given a model call: {}.",
        f"Instrument its model client, as tokencurve.instrument() does. {_OR_IGNORE}",
    ),
}
_ASK_FOR_USAGE = (
    "Read each stream to its end, and have it include usage, as OpenAI's "
    'stream_options={"include_usage": true} does. If the server gives none, report the tokens '
    "with tokencurve.record()."
)


class Finding(NamedTuple):
    problem: str
    fix: str


def build(connection: Connection, filters: Filters) -> list[Finding]:
    """One finding for each reason. Of the filters, only the service applies to a sender."""
    since_us = time.time_ns() // 1000 - STALE_US
    senders = status.call_senders(connection)
    seen = status.uncounted_since(connection, since_us, filters.service)
    explained = {each.service for each in seen if each.kind is not Reason.NO_CALLS}
    by_reason = defaultdict(list)
    for each in seen:
        adds_nothing = each.kind is Reason.NO_CALLS and each.service in explained
        if not (adds_nothing or _is_mended(connection, each, senders)):
            by_reason[each.kind].append(each)
    findings = [
        Finding(problem.format(_listed([*map(_describe, by_reason[reason])])), fix)
        for reason, (problem, fix) in _WORDING.items()
        if by_reason[reason]
    ]
    return findings + _calls_without_usage(connection, filters)


def _is_mended(connection: Connection, seen: Uncounted, senders: dict[str, set[str]]) -> bool:
    def has_calls_since(since_us: int) -> bool:
        filters = Filters(quarter_hour_of(since_us), service=seen.service)
        return bool(spend.total(connection, filters, ["calls"]).calls)

    # An API may be used once a week, so other calls say nothing about it.
    if seen.service not in senders or seen.kind in (Reason.API, Reason.ENDPOINT):
        return False
    if seen.kind is Reason.NO_CALLS:
        return True
    is_known_scope = seen.kind is Reason.UNREADABLE and seen.name in senders[seen.service]
    if seen.kind is Reason.LOGS or is_known_scope:  # they repeat the calls that come beside them
        return has_calls_since(seen.last_us - HOUR_US)
    return has_calls_since(seen.last_us + HOUR_US)  # the service has gone on without them


def _describe(seen: Uncounted) -> str:
    sender = f"{seen.name} in {seen.service}" if seen.name else seen.service
    return f"{sender} (last seen {utc_minute(seen.last_us)})"


def _calls_without_usage(connection: Connection, filters: Filters) -> list[Finding]:
    groups = spend.grouped_by(connection, filters, "service", "model", fields=["unmeasured_calls"])
    lacking = [group for group in groups if group.totals.unmeasured_calls]
    names = [
        f"{counted(totals.unmeasured_calls, 'call')} to {names['model'] or f'an {UNKNOWN} model'} "
        f"in {names['service']}"
        for names, totals in sorted(lacking, key=lambda group: -group.totals.unmeasured_calls)
    ]
    problem = f"Calls ended without their full usage: {_listed(names)}."
    return [Finding(problem, _ASK_FOR_USAGE)] if names else []


def _listed(names: list[str]) -> str:
    more = [f"and {len(names) - _LISTED:,} more"] if len(names) > _LISTED else []
    return "; ".join(names[:_LISTED] + more)
