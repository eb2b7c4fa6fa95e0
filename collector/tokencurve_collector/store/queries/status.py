"""What is missing from the data, and why."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select

from tokencurve_collector.store.queries.filters import Filters
from tokencurve_collector.store.schema import buckets, pruning, series


class Unpriced(NamedTuple):
    provider: str | None
    model: str | None
    calls: int


def cutoff_us(connection: Connection) -> int:
    """Calls before this have been pruned."""
    return connection.scalar(select(pruning.c.cutoff_us)) or 0


def refused_calls(connection: Connection) -> int:
    return connection.scalar(select(pruning.c.refused_calls)) or 0


def unpriced_models(connection: Connection, filters: Filters) -> list[Unpriced]:
    """The most used first. Pruned calls are left out, since nothing can price them now."""
    count = func.sum(buckets.c.unpriced_calls)
    query = (
        select(series.c.provider, series.c.model, count)
        .join_from(buckets, series, series.c.key == buckets.c.series_key)
        .where(buckets.c.unpriced_calls > 0, buckets.c.start_us >= cutoff_us(connection))
        .where(*filters.named(series), *filters.during(buckets.c.start_us))
        .group_by(series.c.provider, series.c.model)
        .order_by(count.desc(), series.c.model)
    )
    return [Unpriced(provider, model, int(n)) for provider, model, n in connection.execute(query)]
