"""What a session costs under each strategy. Strategies compare only within one service."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from tokencurve_collector.analysis.totals import Totals
from tokencurve_collector.store.queries.filters import Filters, sums, trailing_totals
from tokencurve_collector.store.queries.sessions import matching
from tokencurve_collector.store.schema import sessions


class Strategy(NamedTuple):
    service: str
    strategy: str | None
    sessions: int
    totals: Totals

    @property
    def cost_usd_per_session(self) -> float | None:
        return None if self.totals.cost_usd is None else self.totals.cost_usd / self.sessions

    @property
    def cost_usd_per_session_by_kind(self) -> dict[str, float]:
        return {kind: usd / self.sessions for kind, usd in self.totals.cost_usd_by_kind.items()}

    def figures(self) -> dict[str, Any]:
        totals = self.totals.figures()
        inputs = totals["input_tokens"]
        return {
            "service": self.service,
            "strategy": self.strategy,
            "sessions": self.sessions,
            "cost_usd_per_session": self.cost_usd_per_session,
            "input_tokens_per_session": None if inputs is None else inputs / self.sessions,
            "calls_per_session": self.totals.calls / self.sessions,
            **totals,
        }


def by_service(connection: Connection, filters: Filters) -> list[Strategy]:
    """Each service's strategies together, the costliest a session first."""
    names = (sessions.c.service, sessions.c.strategy)
    query = select(*names, func.count(), *sums(sessions)).where(*matching(filters)).group_by(*names)
    found = [
        Strategy(row[0], row[1], row[2], trailing_totals(row)) for row in connection.execute(query)
    ]
    return sorted(
        found, key=lambda s: (s.service, -(s.cost_usd_per_session or 0), s.strategy or "")
    )
