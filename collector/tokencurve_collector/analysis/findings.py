"""Turns counts of cache misses into the few things worth fixing."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tokencurve_collector.analysis.cache import is_miss
from tokencurve_collector.model.call import NANO_PER_USD, UNKNOWN_CAUSE, Call
from tokencurve_collector.model.group import Group
from tokencurve_collector.model.session import Session
from tokencurve_collector.model.totals import MissTotals, Totals

# A cause that wastes less of its own service's spend than this is not worth anyone's time.
_MIN_SHARE = 0.01


class Cause(NamedTuple):
    description: str
    fix: str


CAUSES = {
    "system_changed": Cause(
        "The system prompt changes", "Move the changing part to a message after the history."
    ),
    "tools_changed": Cause(
        "The tool list changes", "Send the same tools, in the same order, on every turn."
    ),
    "model_changed": Cause(
        "The model changes", "Each model has a cache of its own, so keep a conversation on one."
    ),
    "settings_changed": Cause(
        "A request setting changes",
        "Keep the cache key, reasoning effort, output format and service tier the same.",
    ),
    "history_edited": Cause(
        "An earlier message changes",
        "Leave sent messages as they are, and put changing notes after the history.",
    ),
    "history_trimmed": Cause(
        "Old turns are dropped", "Trim in large steps, so that the turns between them can hit."
    ),
    "expired": Cause(
        "The cache expires before the next call",
        "Ask for a longer cache lifetime, if one covers the pauses and is worth its dearer writes.",
    ),
    "not_requested": Cause(
        "The history has no cache breakpoint", "Set a cache breakpoint on the newest message."
    ),
    "too_short": Cause(
        "The prompt is under the provider's minimum", "Nothing: such prompts cannot be cached."
    ),
    "provider_miss": Cause(
        "The provider misses an unchanged prompt",
        "Send a prompt cache key or use explicit caching, where the provider has either.",
    ),
    UNKNOWN_CAUSE: Cause(
        "The cache misses for no known cause",
        "Count these calls with instrument(), which can compare prompts.",
    ),
}


class Misses(NamedTuple):
    """The misses of one service and strategy that have the same cause."""

    service: str
    strategy: str | None
    verdict: str
    totals: MissTotals
    # The buckets of the first and the last that paid for tokens again, by their start.
    first_us: int | None = None
    last_us: int | None = None


class Finding(NamedTuple):
    """Misses, weighed against all the calls of their service and strategy."""

    misses: Misses
    all_calls: Totals

    @property
    def cause(self) -> Cause:
        return CAUSES[self.misses.verdict]

    @property
    def is_unexplained(self) -> bool:
        return self.misses.verdict == UNKNOWN_CAUSE

    @property
    def share_of_turns(self) -> float:
        return min(self.misses.totals.calls / max(self.all_calls.followup_calls, 1), 1)

    @property
    def missed_tokens(self) -> int | None:
        """None for unexplained misses whose size the counts do not show."""
        missed = self.misses.totals
        return None if missed.unsized_calls and not missed.missed_tokens else missed.missed_tokens

    @property
    def cost_usd(self) -> float | None:
        """What the misses cost beyond reading the same tokens from the cache."""
        missed = self.misses.totals
        if not self.all_calls.priced_calls or (missed.uncosted_calls and not missed.avoidable_nano):
            return None
        return missed.avoidable_nano / NANO_PER_USD

    @property
    def matters(self) -> bool:
        """Judged by cost, or by tokens where some of those have no price."""
        missed, spent_nano = self.misses.totals, self.all_calls.cost_nano
        if spent_nano and missed.avoidable_nano >= spent_nano * _MIN_SHARE:
            return True
        if spent_nano and missed.uncosted_calls == missed.unsized_calls:
            return False  # every token that was paid for again has a price
        if self.misses.verdict == "too_short" or not missed.missed_tokens:
            return False
        return missed.missed_tokens >= self.all_calls.input_tokens * _MIN_SHARE


def of_groups(misses: Iterable[Misses], groups: Iterable[Group]) -> list[Finding]:
    """The costliest first. `groups` are the totals by service and strategy."""
    totals = {(group.names["service"], group.names["strategy"]): group.totals for group in groups}
    found = [Finding(each, totals.get((each.service, each.strategy), Totals())) for each in misses]
    return sorted(found, key=_costliest_first)


def of_session(session: Session, calls: Iterable[Call]) -> list[Finding]:
    """The costliest first."""
    by_verdict: dict[str, MissTotals] = defaultdict(MissTotals)
    for call in calls:
        if call.cache_verdict and is_miss(call):
            by_verdict[call.cache_verdict].add(call)
    found = [
        Finding(Misses(session.service, session.strategy, verdict, totals), session.totals)
        for verdict, totals in by_verdict.items()
    ]
    return sorted(found, key=_costliest_first)


def _costliest_first(finding: Finding) -> tuple[int, int, int, str]:
    misses, totals = finding.misses, finding.misses.totals
    names = str((misses.service, misses.strategy, misses.verdict))
    return -totals.avoidable_nano, -totals.missed_tokens, -totals.calls, names
