"""Gives a call its context limit where neither the app nor an overflow error named one."""

from functools import lru_cache

from tokencurve.models import known_limit
from tokencurve_collector.calls import Call, Series
from tokencurve_collector.catalog.prices import listing_for

FROM_SETTING = "setting"
FROM_ERROR = "error"
FROM_CATALOG = "catalog"


def set_limit(call: Call) -> None:
    if call.context_limit is None and (limit := _catalog_limit(call.series)):
        call.context_limit, call.limit_source = limit, FROM_CATALOG


@lru_cache(maxsize=4096)
def _catalog_limit(series: Series) -> int | None:
    # An embedding request holds many inputs, each with the whole limit to itself.
    listing = None if series.operation == "embeddings" else listing_for(series)
    return known_limit(listing) if listing else None
