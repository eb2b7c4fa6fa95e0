"""Sets the costs of a stored call, and of its cache miss."""

import time

from tokencurve.core.pricing.call_costs import Pricer
from tokencurve.core.rates import Rates
from tokencurve_collector.model.call import Call
from tokencurve_collector.model.series import Series


class Catalog(Pricer):
    def price(self, call: Call) -> None:
        """Set the call's costs. One with no usage, or with any unknown model, stays unpriced."""
        costs, call.cost_source = self.costs(call)
        call.fresh_input_nano = costs.fresh_input
        call.cache_read_nano = costs.cache_read
        call.cache_write_nano = costs.cache_write
        call.visible_output_nano = costs.visible_output
        call.reasoning_nano = costs.reasoning
        call.other_nano = costs.other
        call.saving_nano = costs.saving

    def price_miss(self, call: Call) -> None:
        """Set what the missed tokens cost, less what reading them would have."""
        call.avoidable_nano = call.unexplained_nano = None
        if not (missed := call.missed_tokens) or call.cache_verdict == "too_short":
            return
        pricing = self.pricing_of(call)
        if pricing is None or pricing.lacks_read_rate or call.cost_source is None:
            return
        # In a prompt, the tokens read come first, then those written, then the fresh ones.
        written = min(missed, call.cache_write_tokens or 0)
        paid = call.cache_write_nano * written // (call.cache_write_tokens or 1)
        paid += call.fresh_input_nano * (missed - written) // (call.fresh_input_tokens or 1)
        if_read = missed * pricing.rates.for_prompt(call.input_tokens or 0).cache_read // 10**6
        call.set_miss_cost(max(paid - if_read, 0))

    def rates_today(self, series: Series) -> Rates | None:
        pricing = self.pricing_at(series, time.time_ns() // 1000)
        return pricing.rates if pricing else None
