"""Takes a tag's values out of the totals of pruned calls, and keeps what they cost together."""

from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, Table, and_, case, select

from tokencurve_collector.ingest.bucket_rows import Gain, add_to_buckets
from tokencurve_collector.model.call import decode_tags, encode_tags
from tokencurve_collector.model.filters import TAG
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.slices import PRUNED, QUARTER_HOUR_MINUTES, TAG_SETS, Slice
from tokencurve_collector.store import schema
from tokencurve_collector.store.bulk import among
from tokencurve_collector.store.queries.filters import tag_value


def quarter_hours_with(connection: Connection, tag: str, before_us: int) -> Sequence[int]:
    """Those that still have a value of the tag."""
    start_us = schema.buckets.c.start_us
    query = select(start_us).where(
        _has_value(connection, schema.buckets, tag), start_us < before_us
    )
    return connection.scalars(query.distinct()).all()


def forget(connection: Connection, tag: str, starts_us: Sequence[int]) -> None:
    for table in (schema.buckets, schema.bucket_misses):
        add_to_buckets(connection, table, _moves(connection, table, tag, starts_us))


def _has_value(connection: Connection, table: Table, tag: str) -> ColumnElement[bool]:
    row = table.c
    return and_(
        row.slice.in_([TAG + tag, TAG_SETS]),
        row.minutes == QUARTER_HOUR_MINUTES,
        case((row.slice == TAG_SETS, tag_value(connection, row.value, tag)), else_=row.value)
        != PRUNED,
    )


def _moves(
    connection: Connection, table: Table, tag: str, starts_us: Sequence[int]
) -> Iterator[Gain]:
    during = among(connection, table.c.start_us, starts_us)
    calls_at = table.c.keys().index("calls")
    for row in connection.execute(select(table).where(_has_value(connection, table, tag), during)):
        is_set = row.slice == TAG_SETS
        value = encode_tags(decode_tags(row.value) | {tag: PRUNED}) if is_set else PRUNED
        place = row.start_us, row.series_key, [row.verdict] if "verdict" in table.c else []
        amounts = tuple(row[calls_at:])
        yield [Slice(row.slice, row.value, row.value_key)], *place, tuple(-n for n in amounts)
        yield [Slice(row.slice, value, stable_key(value))], *place, amounts
