"""What is missing from the data: pruned calls, calls with no price, and uncounted traffic."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.uncounted import Reason, Uncounted
from tokencurve_collector.store.queries.filters import on_names, on_time
from tokencurve_collector.store.schema import buckets, pruning, series, uncounted


class UnpricedModel(NamedTuple):
    provider: str | None
    model: str | None
    calls: int


def cutoff_us(connection: Connection) -> int:
    """Calls before this have been pruned."""
    return connection.scalar(select(pruning.c.cutoff_us)) or 0


def refused_calls(connection: Connection) -> int:
    """How many calls arrived from before the cut-off."""
    return connection.scalar(select(pruning.c.refused_calls)) or 0


def uncounted_since(connection: Connection, since_us: int, service: str | None) -> list[Uncounted]:
    """The latest first."""
    query = (
        select(uncounted)
        .where(uncounted.c.last_us >= since_us, *on_names(Filters(service=service), uncounted))
        .order_by(uncounted.c.last_us.desc(), uncounted.c.name)
    )
    rows = connection.execute(query)
    return [Uncounted(row.service, Reason(row.kind), row.name, row.last_us) for row in rows]


def call_senders(connection: Connection) -> dict[str, set[str]]:
    """Each service that has given a call, with the instrumentation scopes that did."""
    senders = defaultdict(set)
    for row in connection.execute(select(series.c.service, series.c.source).distinct()):
        senders[row.service].add(row.source)
    return dict(senders)


def unpriced_models(connection: Connection, filters: Filters) -> list[UnpricedModel]:
    """The most used first. Pruned calls are left out, since nothing can price them now."""
    calls = func.sum(buckets.c.unpriced_calls).label("unpriced")
    query = (
        select(series.c.provider, series.c.model, calls)
        .join_from(buckets, series, series.c.key == buckets.c.series_key)
        .where(buckets.c.unpriced_calls > 0, buckets.c.start_us >= cutoff_us(connection))
        .where(*on_names(filters, series), *on_time(filters, buckets.c.start_us))
        .group_by(series.c.provider, series.c.model)
        .order_by(calls.desc(), series.c.model)
    )
    rows = connection.execute(query)
    return [UnpricedModel(row.provider, row.model, int(row.unpriced)) for row in rows]
