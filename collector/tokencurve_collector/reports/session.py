"""How has one session grown against its limit, and what did each call cost?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from tokencurve.core.attributes import OVERFLOW
from tokencurve.core.headroom import OVERFLOWED
from tokencurve_collector.analysis import curves, findings, prompt_parts
from tokencurve_collector.errors import UserError
from tokencurve_collector.model.call import Call
from tokencurve_collector.model.export_row import to_row
from tokencurve_collector.model.session import Session
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.reports.common import advice, config_hints, sentences
from tokencurve_collector.reports.common.report import Report, Row, Table, present
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import calls, sessions
from tokencurve_collector.store.queries.names import known_names
from tokencurve_collector.text.formatting import percent, turns_left_clause

_MAX_ADVICE = 2
_CALL_COLUMNS = (
    "thread",
    "turn",
    "context_tokens",
    "cache_read_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cache_verdict",
    "headroom_level",
    "cost_usd",
)
_LIMIT_SOURCES = {
    "setting": "set by the app",
    "config": "set in config.toml",
    "error": "named in an overflow error",
    "input_cap": "the model's input cap",
    "catalog": "the model's listed window",
}


class Limit(NamedTuple):
    tokens: int
    source: str  # in words


@dataclass(frozen=True)
class Thread:
    """A thread's calls in order, and what a chart of them shows."""

    calls: list[Call]
    growth_tokens: float | None  # known only for the session's fullest thread

    @property
    def limit(self) -> Limit | None:
        """The latest that is known."""
        for call in reversed(self.calls):
            if call.context_limit:
                return Limit(call.context_limit, _LIMIT_SOURCES[call.limit_source or "setting"])
        return None

    @property
    def peak_context_tokens(self) -> int:
        return max(call.context_tokens or 0 for call in self.calls)

    @cached_property
    def cuts(self) -> list[tuple[Call, str]]:
        return curves.cuts(self.calls)

    def cache_breaks(self) -> list[Call]:
        return curves.cache_breaks(self.calls)

    def forecast(self) -> list[tuple[int, float]]:
        return curves.forecast(self.calls, self.growth_tokens)

    def cumulative_cost_usd(self) -> list[float]:
        return curves.cumulative_cost_usd(self.calls)

    def downsample(self, max_points: int) -> list[Call]:
        return curves.downsample(self.calls, max_points)

    def estimated_parts(self, max_points: int) -> list[tuple[Call, prompt_parts.Parts]]:
        sampled = self.downsample(max_points)
        return [(call, parts) for call in sampled if (parts := prompt_parts.parts(call))]


@dataclass(frozen=True, kw_only=True)
class SessionReport(Report):
    session: Session
    outcomes: dict[str, float]
    threads: dict[int, Thread]  # by number
    thread_table: Table

    @property
    def fullest_thread(self) -> Thread | None:
        return self.threads.get(self.session.thread or 0)

    def tables(self) -> list[Table]:
        return [self.thread_table, self.table] if len(self.threads) > 1 else [self.table]

    def to_json(self) -> Any:
        return self.session.to_dict() | {
            "outcomes": self.outcomes,
            "by_call": self.table.rows,
            "by_thread": self.thread_table.rows,
            "findings": [each.to_dict() for each in self.advice],
        }


def build(
    connection: Connection, session_id: str, service: str | None = None, limit: int | None = None
) -> SessionReport:
    """With a `limit`, the table has only that many of the latest calls."""
    session = find(connection, session_id, service)
    every_call = calls.session_calls(connection, session.key)
    threads = threads_of(session, every_call)
    listed = every_call[-limit:] if limit else every_call
    outcomes = sessions.outcomes_of(connection, [session.key])
    needs_limit = session.context_limit is None and session.turns > 0
    return SessionReport(
        headline=_headline(session, threads.get(session.thread or 0)),
        notes=present(sentences.spend(session.totals), sentences.gaps(session.totals)),
        advice=advice.for_session(findings.of_session(session, every_call), _MAX_ADVICE),
        table=Table(
            title="Calls",
            rows=list(_call_rows(listed, threads)),
            columns=("timestamp", *_CALL_COLUMNS, "error"),
            terminal_columns=_CALL_COLUMNS,
            read_all=lambda _: _call_rows(every_call, threads),
        ),
        config_hint=config_hints.for_limits(present(session.model)) if needs_limit else None,
        footnote=_footnote(len(listed), len(every_call)),
        session=session,
        outcomes={outcome.name: outcome.figure for outcome in outcomes},
        threads=threads,
        thread_table=Table(
            title="Threads",
            rows=[_thread_row(thread.calls) for thread in threads.values()],
            columns=("thread", "model", "turns", "context_tokens", "cache_hit_ratio", "cost_usd"),
        ),
    )


def find(connection: Connection, session_id: str, service: str | None) -> Session:
    """The service is needed only if several have a session with this id."""
    services = [service] if service else known_names(connection, "service")
    found = [each for name in services if (each := sessions.get(connection, name, session_id))]
    if not found:
        raise UserError(f"There is no session {session_id!r}: see `tokencurve report sessions`.")
    if len(found) > 1:
        names = ", ".join(session.service for session in found)
        raise UserError(f"Several services have that session ({names}): name the service.")
    return found[0]


def threads_of(session: Session, every_call: list[Call]) -> dict[int, Thread]:
    return {
        number: Thread(its_calls, session.growth_tokens if number == session.thread else None)
        for number, its_calls in curves.by_thread(every_call).items()
    }


def _call_rows(listed: Sequence[Call], threads: dict[int, Thread]) -> Iterator[Row]:
    cuts = {call.position: cut for thread in threads.values() for call, cut in thread.cuts}
    for call in listed:
        parts = prompt_parts.parts(call)
        yield to_row(call) | {
            "cut": cuts.get(call.position),
            "estimated_parts": parts._asdict() if parts else None,
        }


def _thread_row(thread: list[Call]) -> Row:
    last = thread[-1]
    return {
        "thread": last.thread,
        "model": last.series.model,
        "turns": len(thread),
        "context_tokens": last.context_tokens,
        **Totals.of(thread).to_dict(),
    }


def _footnote(listed: int, total: int) -> str | None:
    if listed == total:
        return None
    return f"These are the latest {listed:,} of {total:,} calls. The CSV has them all."


def _headline(session: Session, thread: Thread | None) -> str:
    if session.headroom_level == OVERFLOWED:
        return _overflow_headline(session, thread.calls if thread else [])
    if session.context_tokens is None:
        return "No call in this session has shown the size of its context."
    holds = f"On turn {session.turns:,} the context holds {session.context_tokens:,} tokens"
    if session.context_limit is None:
        return f"{holds}. The model's limit is unknown."
    fill = f"{percent(session.fill)} of its {session.context_limit:,} limit"
    return f"{holds}, {fill}{turns_left_clause(session.turns_left)}."


def _overflow_headline(session: Session, thread: list[Call]) -> str:
    limit = f" of {session.context_limit:,} tokens" if session.context_limit else ""
    overflowed = f"This session overflowed its context limit{limit}"
    first = next((call for call in thread if call.error == OVERFLOW), None)
    if first is None:  # it has been pruned
        return f"{overflowed}."
    headline = f"{overflowed} on turn {first.turn:,}."
    # Retries of a refused prompt are the same overflow. One after a prompt that fitted is new.
    latest = first
    for earlier, call in pairwise(thread):
        if call.error == OVERFLOW and earlier.headroom_level != OVERFLOWED:
            latest = call
    if latest is first:
        return headline
    return f"{headline} It fitted again, and last overflowed on turn {latest.turn:,}."
