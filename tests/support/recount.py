"""Recounts what the writer keeps as totals."""

import json
from collections import defaultdict

from msgspec.structs import astuple
from sqlalchemy import select

from tokencurve_collector.analysis.cache import is_miss
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.totals import TOTAL_NAMES, Totals
from tokencurve_collector.store import schema
from tokencurve_collector.store.queries import calls

TOTALLED = (
    schema.buckets,
    schema.sessions,
    schema.bucket_misses,
    schema.session_misses,
)
DATA_TABLES = (schema.series, schema.calls, *TOTALLED)


def contents(database, tables=DATA_TABLES):
    with database.reading() as connection:
        return [sorted(map(tuple, connection.execute(select(t))), key=repr) for t in tables]


def buckets_of(call):
    tags = json.loads(call.tags or "{}")
    slices = [("all", 0), *((f"has:{name}", 0) for name in tags)]
    slices += [(f"tag:{name}", stable_key(value)) for name, value in tags.items()]
    found = [(*each, minutes) for each in slices for minutes in (15, 1440)]
    if len(tags) > 1:
        found.append(("tags", stable_key(call.tags), 15))
    return [
        (
            name,
            minutes,
            call.start_us - call.start_us % (minutes * 60 * 10**6),
            key,
            call.series_key,
        )
        for name, key, minutes in found
    ]


def recounted(database):
    """The totals of all stored calls, having checked every kept total against them."""
    sums = defaultdict(dict)

    def add(table, key, amounts):
        before = sums[table].get(key, [0] * len(amounts))
        sums[table][key] = [a + b for a, b in zip(before, amounts, strict=True)]

    with database.reading() as connection:
        for call in calls.all_calls(connection, Filters()):
            amounts = astuple(Totals.of([call]))
            add(None, None, amounts)
            add(schema.series, (call.series_key,), [1])
            for bucket in buckets_of(call):
                add(schema.buckets, bucket, amounts)
            if call.session_key is not None:
                add(schema.sessions, (call.session_key,), amounts)
            if is_miss(call):
                cost_nano = (call.avoidable_nano or 0) + (call.unexplained_nano or 0)
                unsized = call.cache_verdict == "unknown" and call.missed_tokens is None
                wasted = bool(call.missed_tokens) and call.cache_verdict != "too_short"
                unpriced = wasted and (call.avoidable_nano, call.unexplained_nano) == (None, None)
                miss = [1, call.missed_tokens or 0, cost_nano, unsized, unsized or unpriced]
                for bucket in buckets_of(call):
                    add(schema.bucket_misses, (*bucket, call.cache_verdict), miss)
                add(schema.session_misses, (call.session_key, call.cache_verdict), miss)
        for table in (schema.series, *TOTALLED):
            names = [name for name in TOTAL_NAMES if name in table.c]
            names = schema.MISS_SUMS if "verdict" in table.c else names
            width = len(table.primary_key)
            rows = connection.execute(select(*table.primary_key, *table.c[tuple(names)]))
            kept = {tuple(row[:width]): list(row[width:]) for row in rows}
            assert kept == sums[table], table.name
    return Totals(*sums[None].get(None, ()))
