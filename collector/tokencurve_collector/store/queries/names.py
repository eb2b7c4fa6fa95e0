"""The names that stored calls have: services, models and the like, and tags with their values."""

from collections import defaultdict

from sqlalchemy import Connection, func, select

from tokencurve.core.attributes import label
from tokencurve_collector.model import slices
from tokencurve_collector.model.filters import TAG, Filters
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.store.queries import buckets
from tokencurve_collector.store.queries.filters import Conditions
from tokencurve_collector.store.queries.sums import cost_nano
from tokencurve_collector.store.schema import buckets as table
from tokencurve_collector.store.schema import series

_MAX_TAG_NAMES = 200
_ROWS_SEARCHED_FOR_VALUES = 5000


def known_names(connection: Connection, name: str) -> list[str]:
    column = series.c[name]
    return sorted(connection.scalars(select(column).where(column.is_not(None)).distinct()))


def tag_names(connection: Connection) -> list[str]:
    """Each is one look-up in the table's key."""
    found: list[str] = []
    later = table.c.slice >= slices.HAS_TAG
    while len(found) < _MAX_TAG_NAMES:
        after = connection.scalar(select(func.min(table.c.slice)).where(later)) or ""
        if not after.startswith(slices.HAS_TAG):
            break
        found.append(after.removeprefix(slices.HAS_TAG))
        later = table.c.slice > after
    return sorted(found)


def recent_values(connection: Connection, filters: Filters, tag: str, limit: int) -> list[str]:
    """A tag's costliest values in the last days of the range. Quick, however many it has."""
    latest = (
        select(table.c.value, cost_nano(table).label("cost"))
        .where(*_days_of(tag, filters))
        .order_by(table.c.start_us.desc())
        .limit(_ROWS_SEARCHED_FOR_VALUES)
        .subquery()
    )
    query = select(latest.c.value).group_by(latest.c.value)
    return list(connection.scalars(query.order_by(func.sum(latest.c.cost).desc()).limit(limit)))


def has_more_values(connection: Connection, filters: Filters, tag: str, count: int) -> bool:
    """Among all the calls of the range's days."""
    values = select(table.c.value_key).where(*_days_of(tag, filters))
    few = values.distinct().limit(count + 1).subquery()
    return (connection.scalar(select(func.count()).select_from(few)) or 0) > count


def _days_of(tag: str, filters: Filters) -> Conditions:
    since_us, until_us = buckets.ends_of(filters)
    return [
        table.c.slice == TAG + label(tag),
        table.c.minutes == slices.DAY_MINUTES,
        table.c.start_us.between(since_us - DAY_US + 1, until_us - 1),
    ]


def price_entries(connection: Connection) -> dict[tuple[str | None, str | None], list[str]]:
    """The entries of the price list that calls matched, by service and model."""
    found = defaultdict(list)
    columns = series.c["service", "model", "price_entry"]
    query = select(*columns).where(series.c.price_entry.is_not(None)).distinct().order_by(*columns)
    for row in connection.execute(query):
        found[row.service, row.model].append(row.price_entry)
    return dict(found)
