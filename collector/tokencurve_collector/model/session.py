"""A session, as the writer stores it and as reports read it."""

from typing import Any

import msgspec

from tokencurve.core import headroom
from tokencurve_collector.model.call import decode_tags
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.text import formatting


class _ShownColumns(msgspec.Struct, gc=False, kw_only=True):
    """The columns of the sessions table that the writer sets and reports show."""

    key: int
    service: str
    first_us: int
    last_us: int
    strategy: str | None
    model: str | None
    tags: str | None
    inferred: bool
    # These describe the session's fullest thread.
    thread: int | None
    turns: int
    context_tokens: int | None
    context_limit: int | None
    limit_source: str | None
    growth_tokens: float | None
    headroom_tokens: int | None
    turns_left: int | None
    headroom_level: str | None


class SessionSummary(_ShownColumns, kw_only=True):
    """What the sessions table says of a session, apart from its totals."""

    session_id: str | None
    switched_strategy: bool
    longest_thread: int | None
    longest_turns: int
    labels: bytes
    variety: int
    state: bytes  # what its next call is derived from


class Session(_ShownColumns, kw_only=True):
    """A session as reports show it, with its totals."""

    session_id: str
    totals: Totals

    @property
    def fill(self) -> float | None:
        return headroom.fill(self.context_tokens, self.context_limit)

    def to_dict(self) -> dict[str, Any]:
        return {
            "service": self.service,
            "session_id": self.session_id,
            "session_inferred": self.inferred,
            "strategy": self.strategy,
            "model": self.model,
            "first_call": formatting.timestamp(self.first_us),
            "last_call": formatting.timestamp(self.last_us),
            "turns": self.turns,
            "context_tokens": self.context_tokens,
            "context_limit": self.context_limit,
            "limit_source": self.limit_source,
            "fill": self.fill,
            "growth_tokens": None if self.growth_tokens is None else round(self.growth_tokens),
            "headroom_tokens": self.headroom_tokens,
            "turns_left": self.turns_left,
            "headroom_level": self.headroom_level,
            **self.totals.to_dict(),
            "tags": decode_tags(self.tags),
        }
