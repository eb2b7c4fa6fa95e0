"""Spend as plain lists of billionths of a dollar, for forecasts and alerts.

Calls with no price add nothing, so whoever shows these figures says what they leave out.
"""

from collections.abc import Sequence

from sqlalchemy import Connection

from tokencurve_collector.model.filters import Filters
from tokencurve_collector.store.queries import spend
from tokencurve_collector.store.queries.sums import COST_FIELDS


def over_time(connection: Connection, filters: Filters, edges_us: Sequence[int]) -> list[int]:
    """The cost between each two edges."""
    found = spend.over_time(connection, filters, edges_us, fields=COST_FIELDS)
    return [sum(group.totals.cost_nano or 0 for group in groups) for groups in found]


def of_values(
    connection: Connection,
    filters: Filters,
    edges_us: Sequence[int],
    name: str,
    values: Sequence[str],
) -> dict[str, list[int]]:
    """The same for some values of a name, however many others it has."""
    costs = {value: [0] * (len(edges_us) - 1) for value in values}
    found = spend.over_time(
        connection, filters, edges_us, name, fields=COST_FIELDS, shown={name: values}
    )
    for period, groups in enumerate(found):
        for group in groups:
            if (value := group.names[name]) in costs:
                costs[value][period] = group.totals.cost_nano or 0
    return costs
