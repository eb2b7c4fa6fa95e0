"""Rollups by tag and day, latency, alerts' tags and budgets, uncounted traffic, and the view."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import op

from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.store.bulk import insert_rows, update_rows

revision = "0004"
down_revision = "0003"

_ALERT_COLUMNS = {
    "tags": sa.Text,
    "period": sa.Text,
    "each_tag": sa.Text,
    "forecast_nano": sa.BigInteger,
    "usual_nano": sa.BigInteger,
    "driver_nano": sa.BigInteger,
    "budget_key": sa.BigInteger,
}

_QUARTER_HOUR_US, _DAY_US = 900 * 10**6, 86_400 * 10**6
_QUARTER_HOUR = f"start_us - start_us % {_QUARTER_HOUR_US}"


def _count(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"


def _when(condition: str, amount: str) -> str:
    return f"CASE WHEN {condition} THEN {amount} END"


# What one call adds to each sum, as of this version.
_REFUSED = "substr(error, 1, 5) = 'http_' OR substr(error, 1, 16) = 'context_overflow'"
_TIMED = "error IS NULL AND duration_us >= 1000"
_CACHEABLE = "input_tokens > 0 AND cache_read_tokens <= input_tokens"
_UNEXPLAINED = "cache_read_tokens IS NOT NULL AND cache_verdict = 'unknown'"
_AVOIDABLE = "cache_read_tokens IS NOT NULL AND cache_verdict <> 'unknown' AND missed_tokens > 0"
_UNSIZED = "missed_tokens IS NULL AND cache_verdict = 'unknown'"
_UNCOSTED = (
    "avoidable_nano IS NULL AND unexplained_nano IS NULL "
    f"AND (missed_tokens > 0 AND cache_verdict <> 'too_short' OR {_UNSIZED})"
)
_COPIED = (
    *(f"{kind}_tokens" for kind in ("input", "cache_read", "cache_write", "output", "reasoning")),
    *(f"{kind}_nano" for kind in ("fresh_input", "cache_read", "cache_write", "visible_output")),
    *("reasoning_nano", "other_nano", "saving_nano", "first_chunk_us", "reread_tokens"),
)
_KINDS = ("fresh_input", "cache_read", "cache_write", "visible_output", "reasoning", "other")
_COST_NANO = " + ".join(f"{kind}_nano" for kind in _KINDS)
_IS_EMPTY = (
    f"coalesce(input_tokens, 0) + coalesce(output_tokens, 0) = 0 AND {_COST_NANO} = 0 "
    "AND (cost_source IS NOT NULL OR coalesce(input_tokens, output_tokens) IS NOT NULL)"
)
_NEW_TOTALS = {
    "empty_calls": _count(_IS_EMPTY),
    "timed_calls": _count(_TIMED),
    "duration_us": _when(_TIMED, "duration_us"),
}
_TOTALS = {
    "calls": "1",
    "failed_calls": _count("error IS NOT NULL"),
    "sessionless_calls": _count("session_key IS NULL"),
    "unmeasured_calls": _count(
        f"(input_tokens IS NULL OR output_tokens IS NULL) AND ({_REFUSED}) IS NOT TRUE"
    ),
    "priced_calls": _count("cost_source IS NOT NULL"),
    "unpriced_calls": _count(
        "cost_source IS NULL AND coalesce(input_tokens, output_tokens) IS NOT NULL"
    ),
    "estimated_calls": _count("cost_source = 'estimate'"),
    "cacheable_tokens": _when(_CACHEABLE, "input_tokens"),
    "cache_hit_tokens": _when(_CACHEABLE, "cache_read_tokens"),
    "overflowed_calls": _count("error = 'context_overflow'"),
    "followup_calls": _count("turn > 1"),
    "streamed_calls": _count("first_chunk_us IS NOT NULL"),
    "avoidable_nano": _when(_AVOIDABLE, "avoidable_nano"),
    "unexplained_calls": _count(_UNEXPLAINED),
    "unexplained_nano": _when(_UNEXPLAINED, "unexplained_nano"),
    "uncosted_avoidable_calls": _count(f"{_AVOIDABLE} AND {_UNCOSTED}"),
    "uncosted_unexplained_calls": _count(f"{_UNEXPLAINED} AND {_UNCOSTED}"),
    **{name: name for name in _COPIED},
    **_NEW_TOTALS,
}
_IS_MISS = "cache_read_tokens IS NOT NULL AND cache_verdict NOT IN ('first', 'hit')"
_MISS_TOTALS = {
    "calls": "1",
    "missed_tokens": "missed_tokens",
    "avoidable_nano": "coalesce(avoidable_nano, unexplained_nano)",
    "unsized_calls": _count(_UNSIZED),
    "uncosted_calls": _count(_UNCOSTED),
}


class _Rollup(NamedTuple):
    table: str
    sums: dict[str, str]
    of_calls: str = "TRUE"
    has_verdict: bool = False


_ROLLUPS = (
    _Rollup("tokencurve_buckets", _TOTALS),
    _Rollup("tokencurve_bucket_misses", _MISS_TOTALS, _IS_MISS, has_verdict=True),
)


def upgrade() -> None:
    for name in _NEW_TOTALS:
        for table in ("tokencurve_buckets", "tokencurve_sessions"):
            op.add_column(table, sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    days = f"SELECT DISTINCT start_us - start_us % {_DAY_US} FROM tokencurve_buckets ORDER BY 1"
    days_us = [day_us for (day_us,) in _read(days)]
    for rollup in _ROLLUPS:
        _slice(rollup, days_us)
    _extend_sessions()
    _extend_alerts()
    _create_view()
    op.create_table(
        "tokencurve_uncounted",
        sa.Column("key", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("service", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("last_us", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_tokencurve_uncounted"),
    )


def _read(query: str) -> Sequence[Any]:
    return op.get_bind().execute(sa.text(query)).all()


def _in_day(day_us: int) -> str:
    return f"start_us >= {day_us} AND start_us < {day_us + _DAY_US}"


def _create(name: str, keys: dict[str, Any], text: list[str], sums: Iterable[str]) -> sa.Table:
    return op.create_table(
        name,
        *(sa.Column(key, kind, nullable=False, autoincrement=False) for key, kind in keys.items()),
        *(sa.Column(each, sa.Text) for each in text),
        *(sa.Column(each, sa.BigInteger, nullable=False) for each in sums),
        sa.PrimaryKeyConstraint(*keys, name=f"pk_{name}"),
        sqlite_with_rowid=False,
    )


def _set_aside(table: str) -> None:
    """A copy, since Postgres would keep the name of a renamed table's key."""
    op.execute(f"CREATE TABLE tokencurve_old AS SELECT * FROM {table}")
    op.create_index("ix_tokencurve_old", "tokencurve_old", ["start_us"])
    op.drop_table(table)


def _slice(rollup: _Rollup, days_us: list[int]) -> None:
    _set_aside(rollup.table)
    keys: dict[str, Any] = {"slice": sa.Text, "minutes": sa.Integer}
    keys |= dict.fromkeys(["start_us", "value_key", "series_key"], sa.BigInteger)
    keys |= {"verdict": sa.Text} if rollup.has_verdict else {}
    table = _create(rollup.table, keys, ["value"], rollup.sums)
    for day_us in days_us:
        parts = defaultdict(list)
        for name, value, start_us, rest, amounts in _shares(rollup, day_us):
            key = (0 if value is None else stable_key(value), *rest, value)
            parts[name, 15, start_us, *key].append(amounts)
            if name != "tags":
                parts[name, 1440, day_us, *key].append(amounts)
        rows = [(*key, *map(sum, zip(*parts[key], strict=True))) for key in sorted(parts)]
        insert_rows(op.get_bind(), table, table.c.keys(), rows)
    op.drop_table("tokencurve_old")


def _shares(rollup: _Rollup, day_us: int) -> Iterator[tuple[str, str | None, int, Any, Any]]:
    """Amounts to add up, each after its slice, value, quarter hour, and series with any verdict."""
    width = 1 + rollup.has_verdict
    # The old rows stay the totals of all calls, since only they still count the pruned ones.
    kept = ["start_us", "series_key", "verdict"][: 1 + width] + list(rollup.sums)
    for start_us, *rest in _read(
        f"SELECT {', '.join(kept)} FROM tokencurve_old WHERE {_in_day(day_us)}"
    ):
        yield "all", None, start_us, rest[:width], rest[width:]
    keys = ", ".join([_QUARTER_HOUR, "tags", "series_key", "cache_verdict"][: 2 + width])
    sums = (f"CAST(coalesce(sum({each}), 0) AS BIGINT)" for each in rollup.sums.values())
    for start_us, tags, *rest in _read(
        f"SELECT {keys}, {', '.join(sums)} FROM tokencurve_calls "
        f"WHERE {_in_day(day_us)} AND {rollup.of_calls} GROUP BY {keys}"
    ):
        key, amounts = rest[:width], rest[width:]
        new = [n * (name in _NEW_TOTALS) for name, n in zip(rollup.sums, amounts, strict=True)]
        yield "all", None, start_us, key, new
        decoded = json.loads(tags or "{}")
        for name, value in decoded.items():
            yield f"has:{name}", None, start_us, key, amounts
            yield f"tag:{name}", value, start_us, key, amounts
        if len(decoded) > 1:
            yield "tags", tags, start_us, key, amounts


def _extend_sessions() -> None:
    for name, kind, default in (("labels", sa.LargeBinary, ""), ("variety", sa.Integer, "2")):
        op.add_column(
            "tokencurve_sessions", sa.Column(name, kind, nullable=False, server_default=default)
        )
    table = sa.Table("tokencurve_sessions", sa.MetaData(), sa.Column("key", primary_key=True))
    names = ("served_model", "model", "model", "provider", "strategy", "agent")
    of_series = {
        key: {(name, value) for name, value in zip(names, values, strict=True) if value is not None}
        for key, *values in _read(
            "SELECT key, model, model, request_model, provider, strategy, agent "
            "FROM tokencurve_series"
        )
    }
    sums = ", ".join(f"CAST(coalesce(sum({each}), 0) AS BIGINT)" for each in _NEW_TOTALS.values())
    # A part of the keys at a time, to bound the memory.
    for low in range(-(2**63), 2**63, 2**59):
        found = _read(
            f"SELECT session_key, series_key, tags, {sums} FROM tokencurve_calls "
            f"WHERE session_key BETWEEN {low} AND {low + 2**59 - 1} GROUP BY 1, 2, 3 ORDER BY 1"
        )
        rows = [
            _session_row(key, list(parts), of_series)
            for key, parts in groupby(found, itemgetter(0))
        ]
        update_rows(op.get_bind(), table, [*_NEW_TOTALS, "labels", "variety"], rows)
    op.create_index(
        "ix_tokencurve_sessions_varied",
        "tokencurve_sessions",
        ["variety", "last_us", "first_us"],
        sqlite_where=sa.text("variety > 0"),
        postgresql_where=sa.text("variety > 0"),
    )


def _session_row(key: int, parts: list[Any], of_series: dict[int, set[Any]]) -> tuple[Any, ...]:
    kinds = {
        frozenset(of_series[series_key]).union(
            (f"tag:{name}", value) for name, value in json.loads(tags or "{}").items()
        )
        for _, series_key, tags, *_ in parts
    }
    labels = sorted(stable_key(*pair).to_bytes(8, signed=True) for pair in set().union(*kinds))
    listed = (b"".join(labels), int(len(kinds) > 1)) if len(labels) <= 64 else (b"", 2)
    return (*map(sum, zip(*(part[3:] for part in parts), strict=True)), *listed, key)


def _extend_alerts() -> None:
    for name, kind in _ALERT_COLUMNS.items():
        op.add_column("tokencurve_alerts", sa.Column(name, kind))
    op.execute("UPDATE tokencurve_alerts SET period = 'day' WHERE kind = 'daily_spend'")
    # Read and then written, since Citus keeps these two tables on different machines.
    connection = op.get_bind()
    tagged = connection.execute(
        sa.text(
            "SELECT a.key, s.tags FROM tokencurve_alerts AS a JOIN tokencurve_sessions AS s "
            "ON s.service = a.service AND s.session_id = a.session_id WHERE s.tags IS NOT NULL"
        )
    )
    if rows := [dict(row) for row in tagged.mappings()]:
        connection.execute(
            sa.text("UPDATE tokencurve_alerts SET tags = :tags WHERE key = :key"), rows
        )


def _create_view() -> None:
    if op.get_bind().dialect.name == "sqlite":
        started_at = (
            "datetime(start_us / 1000000, 'unixepoch') || printf('.%06d', start_us % 1000000)"
        )
        tags, nano_to_usd = "coalesce(tags, '{}')", "/ 1e9"
    else:
        started_at = (
            "to_timestamp(start_us / 1000000) + start_us % 1000000 * interval '1 microsecond'"
        )
        tags, nano_to_usd = "CAST(coalesce(tags, '{}') AS jsonb)", "* 0.000000001"
    op.execute(
        f"""CREATE VIEW tokencurve_call_log AS SELECT
            {started_at} AS started_at, start_us,
            CAST(duration_us AS DOUBLE PRECISION) / 1000000 AS duration_seconds,
            service, session_id, strategy, agent, {tags} AS tags,
            provider, model, request_model, operation, response_id, error,
            input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens,
            CASE WHEN cost_source IS NOT NULL THEN ({_COST_NANO}) {nano_to_usd} END AS cost_usd,
            cost_source, turn, context_tokens, cache_verdict
        FROM tokencurve_calls LEFT JOIN tokencurve_series ON tokencurve_series.key = series_key"""
    )


def downgrade() -> None:
    op.execute("DROP VIEW tokencurve_call_log")
    op.drop_table("tokencurve_uncounted")
    for name in _ALERT_COLUMNS:
        op.execute(f"ALTER TABLE tokencurve_alerts DROP COLUMN {name}")
    op.drop_index("ix_tokencurve_sessions_varied", "tokencurve_sessions")
    for name in (*_NEW_TOTALS, "labels", "variety"):
        op.execute(f"ALTER TABLE tokencurve_sessions DROP COLUMN {name}")
    for rollup in _ROLLUPS:
        _set_aside(rollup.table)
        keys: dict[str, Any] = dict.fromkeys(["start_us", "series_key"], sa.BigInteger)
        keys |= {"verdict": sa.Text} if rollup.has_verdict else {}
        sums = [name for name in rollup.sums if name not in _NEW_TOTALS]
        names = ", ".join(_create(rollup.table, keys, [], sums).c.keys())
        op.execute(
            f"INSERT INTO {rollup.table} SELECT {names} FROM tokencurve_old "
            "WHERE slice = 'all' AND minutes = 15"
        )
        op.drop_table("tokencurve_old")
