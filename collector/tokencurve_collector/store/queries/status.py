"""What is missing from the data: pruned calls, calls with no price, and uncounted traffic."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection, select

from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.uncounted import Reason, Uncounted
from tokencurve_collector.store.queries import spend
from tokencurve_collector.store.queries.filters import on_names
from tokencurve_collector.store.schema import pruning, series, uncounted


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
    unpruned = replace(filters, since_us=max(filters.since_us or 0, cutoff_us(connection)))
    groups = spend.grouped_by(connection, unpruned, "provider", "model", fields=["unpriced_calls"])
    found = [
        UnpricedModel(names["provider"], names["model"], totals.unpriced_calls)
        for names, totals in groups
        if totals.unpriced_calls
    ]
    return sorted(found, key=lambda each: (-each.calls, each.model or ""))
