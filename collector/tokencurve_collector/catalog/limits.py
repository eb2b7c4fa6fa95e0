"""Gives a call its context limit where neither the app nor an overflow error named one."""

from tokencurve import limits
from tokencurve.limits import FROM_ERROR as FROM_ERROR
from tokencurve.limits import FROM_SETTING as FROM_SETTING
from tokencurve_collector.calls import Call
from tokencurve_collector.catalog.prices import listing_for


def set_limit(call: Call) -> None:
    series = call.series
    if call.context_limit is None and series.operation != "embeddings":
        listed = limits.listed(series.provider, series.model, listing_for(series))
        found = listed.limit(learned=None, window=None, max_output_tokens=None, accepted_tokens=0)
        call.context_limit, call.limit_source = found or (None, None)
