"""Something that a person should be told."""

import msgspec

from tokencurve.core import headroom


class Alert(msgspec.Struct):
    """A row of the alerts table. One that shares either key with an earlier one is a repeat."""

    key: int
    raised_us: int
    kind: str
    level: str
    service: str | None
    session_id: str | None = None
    strategy: str | None = None
    model: str | None = None
    thread: int | None = None
    turn: int | None = None
    context_tokens: int | None = None
    context_limit: int | None = None
    turns_left: int | None = None
    cost_nano: int | None = None  # the session's or the period's, so far
    budget_nano: int | None = None
    cache_hit_ratio: float | None = None
    usual_hit_ratio: float | None = None
    recovered_us: int | None = None
    second_key: int | None = None
    tags: str | None = None  # the session's or the group's, encoded as a call's are
    period: str | None = None  # the "hour", "day" or "month" that a spend alert is about
    each_tag: str | None = None  # the tag's name, where each of its values has the budget
    forecast_nano: int | None = None  # for the whole period
    usual_nano: int | None = None  # what that hour usually costs
    driver_nano: int | None = None  # what the group that it names has cost in that hour
    budget_key: int | None = None  # shared by the alerts of one budget in one period

    @property
    def fill(self) -> float | None:
        return headroom.fill(self.context_tokens, self.context_limit)
