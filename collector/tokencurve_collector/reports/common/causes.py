"""The factors of a change in cost, in words: what changed, for whom, and since when."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import NamedTuple

from tokencurve_collector.analysis import change, drivers
from tokencurve_collector.analysis.drivers import Driver
from tokencurve_collector.model import periods
from tokencurve_collector.model.call import NANO_PER_USD
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.group import group_label, total_of
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend
from tokencurve_collector.text import formatting
from tokencurve_collector.text.formatting import usd

_MAX_CAUSES = 3
_MIN_CAUSE_SHARE = 0.1  # of all the factors' movement
_MIN_TRACED_SHARE = 0.02  # of the cost; who is behind a smaller factor is mostly chance
_HIT_FIELDS = ("cache_hit_tokens", "cacheable_tokens")


class Factor(NamedTuple):
    title: str
    when_dearer: str
    when_cheaper: str
    # A ratio that rises with it, from a group's totals and those of all the matching calls.
    ratio: Callable[[Totals, Totals], tuple[int, int]]


def _token_price(own: Totals, _: Totals) -> tuple[int, int]:
    return own.cost_nano or 0, own.input_tokens + own.output_tokens


FACTORS = {
    "calls": Factor(
        "Calls", "more calls", "fewer calls", lambda own, whole: (own.calls, whole.calls)
    ),
    "model_mix": Factor("Model mix", "dearer models", "cheaper models", _token_price),
    "prompt_size": Factor(
        "Prompt size",
        "longer prompts",
        "shorter prompts",
        lambda own, _: (own.input_tokens, change.calls_of(own)),
    ),
    "cache": Factor(
        "Cache",
        "a lower hit ratio",
        "a higher hit ratio",
        lambda own, _: (-own.cache_hit_tokens, own.cacheable_tokens),
    ),
    "output_size": Factor(
        "Output size",
        "longer output",
        "shorter output",
        lambda own, _: (own.output_tokens, change.calls_of(own)),
    ),
    "price": Factor("Price", "higher prices or fees", "lower prices or fees", _token_price),
}


@dataclass(frozen=True)
class Causes:
    """Words the largest factors, each with who drove it and since when."""

    connection: Connection
    previous: Filters
    current: Filters
    zone: tzinfo
    factors: Mapping[str, int]
    found: Sequence[Driver]
    old: Totals
    new: Totals

    def words(self, factor: str, nano: float) -> str:
        if (
            factor in ("model_mix", "price")
            and self._unpriced_rise() * (-1 if nano > 0 else 1) > 0.05
        ):
            return f"{'fewer' if nano > 0 else 'more'} calls having no known price"
        if factor == "cache" and self._writes_moved_most():
            return "more cache writes" if nano > 0 else "fewer cache writes"
        return FACTORS[factor].when_dearer if nano > 0 else FACTORS[factor].when_cheaper

    def _unpriced_rise(self) -> float:
        """In their share of the calls. The cost leaves them out, which is no saving."""
        was, now = (t.unpriced_calls / (change.calls_of(t) or 1) for t in (self.old, self.new))
        return now - was

    def _writes_moved_most(self) -> bool:
        """Writes that are never read raise the cost, and leave the hit ratio as it was."""

        def moved(field: str) -> float:
            was, now = (getattr(t, field) / (t.input_tokens or 1) for t in (self.old, self.new))
            return float(abs(now - was))

        return moved("cache_write_tokens") > 4 * moved("cache_read_tokens")

    def phrases(self) -> list[str]:
        factors, net = self.factors, sum(self.factors.values())
        least = _MIN_CAUSE_SHARE * sum(map(abs, factors.values()))
        largest = sorted(factors, key=lambda factor: -abs(factors[factor]))[:_MAX_CAUSES]
        told = [factor for factor in largest if abs(factors[factor]) > least]
        told.sort(key=lambda factor: factors[factor] * net < 0)  # any that pull against it go last
        return [self._phrase(factor, net) for factor in told]

    def _phrase(self, factor: str, net: int) -> str:
        nano = self.factors[factor]
        amount = usd(abs(nano) / NANO_PER_USD)
        if nano * net <= 0:
            amount += " extra" if nano > 0 else " less"
        if abs(nano) < _MIN_TRACED_SHARE * max(self.old.cost_nano or 0, self.new.cost_nano or 0):
            return f"{amount} from {self.words(factor, nano)}"
        driver = drivers.behind(self.found, self.factors, factor)
        who = self._who(driver, factor) if driver else ""
        since_us = self._began_us(factor, driver)
        since = f" since {formatting.recent_hour(since_us, self.zone)}" if since_us else ""
        return f"{amount} from {self.words(factor, nano)}{who}{since}"

    def _who(self, driver: Driver, factor: str) -> str:
        own = driver.factors[factor]
        if driver.name == "service":
            return f"{'' if own / self.factors[factor] > 0.9 else ', mostly'} in {driver.value}"
        who = f", mostly {group_label(driver.name, driver.value)}"
        for each in self.found:  # a service that is a driver too, and holds nearly all of it
            if (
                each.name == "service"
                and driver.by_service.get(each.value, {}).get(factor, 0) / own > 0.9
            ):
                return f"{who} in {each.value}"
        return who

    def _began_us(self, factor: str, driver: Driver | None) -> int | None:
        everything = replace(self.current, since_us=self.previous.since_us)
        own = everything.narrowed(driver.name, driver.value) if driver else everything
        if driver and not driver.previous_nano:
            span = spend.time_span(self.connection, own)
            return span and periods.start_of("hour", span[0], self.zone)
        if factor == "calls" and not driver:  # all calls have no share to watch, only a rhythm
            return None

        def step(edges_us: list[int], clarity: float) -> int | None:
            def totals(filters: Filters, fields: Sequence[str]) -> list[Totals]:
                found = spend.over_time(self.connection, filters, edges_us, fields=fields)
                return [total_of(groups) for groups in found]

            owns = totals(own, (*change.FIELDS, *_HIT_FIELDS))
            wholes = totals(everything, ()) if factor == "calls" else owns
            ratios = [*map(FACTORS[factor].ratio, owns, wholes)]
            index = drivers.step_in(ratios, clarity, rising=self.factors[factor] > 0)
            return None if index is None else edges_us[index]

        since_us, until_us = everything.since_us or 0, everything.until_us or 0
        if until_us - since_us <= 4 * DAY_US:
            return step(periods.edges(since_us, until_us, "hour", self.zone), 0.8)
        # The day first, which is quick to read, and then the hour within a day of it.
        since_us = max(since_us, until_us - 730 * DAY_US)
        if (day_us := step(periods.edges(since_us, until_us, "day"), 0.8)) is None:
            return None
        near = max(day_us - 2 * DAY_US, since_us), min(day_us + 2 * DAY_US, until_us)
        return step(periods.edges(*near, "hour", self.zone), 0.5)
