"""The tables. Times are microseconds since 1970 in UTC, and money is billionths of a dollar.

Nothing joins calls to sessions, and neither has a foreign key, so that each can be spread over
machines by its own key. The prefix lets them share an app's database. A change here needs a
migration.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from tokencurve_collector.analysis.totals import Totals

# The newest migration. Read commands compare this, to avoid loading Alembic.
REVISION = "0001"
# Every time zone's midnight falls on a quarter hour, so these add up to exact local days.
BUCKET_US = 15 * 60 * 10**6

metadata = MetaData(naming_convention={"pk": "pk_%(table_name)s"})


def _key(name: str) -> Column[int]:
    return Column(name, BigInteger, primary_key=True, autoincrement=False)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


series = Table(
    "tokencurve_series",
    metadata,
    _key("key"),
    *_required(Text, "service"),
    *_optional(Text, "strategy"),
    *_required(Text, "operation"),
    *_optional(Text, "provider", "host", "model", "request_model"),
    *_required(BigInteger, "calls"),
)

calls = Table(
    "tokencurve_calls",
    metadata,
    # Time comes first because rows then arrive in key order, which inserts four times faster.
    _key("start_us"),
    _key("span_id"),
    *_required(BigInteger, "series_key"),
    *_required(LargeBinary, "trace_id"),
    *_required(BigInteger, "duration_us"),
    *_optional(BigInteger, "first_chunk_us", "session_key"),
    *_optional(Text, "session_id", "response_id", "tags", "error"),
    *_optional(LargeBinary, "fingerprint"),
    *_optional(Integer, "input_tokens", "cache_read_tokens", "cache_write_tokens"),
    *_optional(Integer, "output_tokens", "reasoning_tokens", "context_tokens", "context_limit"),
    *_optional(Text, "limit_source", "service_tier", "billed_parts"),
    *_optional(BigInteger, "provider_cost_nano"),
    *_optional(Text, "cost_source"),
    *_required(BigInteger, "fresh_input_nano", "cache_read_nano", "cache_write_nano"),
    *_required(BigInteger, "visible_output_nano", "reasoning_nano", "other_nano"),
    *_optional(Integer, "thread", "turn"),
    *_optional(Text, "cache_verdict", "headroom_level"),
    *_optional(Integer, "turns_left"),
    Index("ix_tokencurve_calls_session", "session_key", "start_us"),
    sqlite_with_rowid=False,
)

buckets = Table(
    "tokencurve_buckets",
    metadata,
    _key("start_us"),
    _key("series_key"),
    *_required(BigInteger, *Totals._fields),
    sqlite_with_rowid=False,
)

sessions = Table(
    "tokencurve_sessions",
    metadata,
    _key("key"),
    *_required(Text, "service", "session_id"),
    *_required(BigInteger, "first_us", "last_us"),
    *_optional(Text, "strategy", "model", "tags"),
    # These describe the session's fullest thread.
    *_optional(Integer, "thread", "turns", "context_tokens", "context_limit"),
    *_optional(Double, "growth_tokens"),
    *_optional(Integer, "headroom_tokens", "turns_left"),
    *_optional(Text, "headroom_level"),
    *_required(LargeBinary, "state"),
    *_required(BigInteger, *Totals._fields),
    Index("ix_tokencurve_sessions_last", "last_us"),
)

alerts = Table(
    "tokencurve_alerts",
    metadata,
    _key("key"),
    *_required(BigInteger, "raised_us"),
    *_required(Text, "kind", "level", "service"),
    *_optional(Text, "session_id", "strategy", "model"),
    *_optional(Integer, "thread", "turn", "context_tokens", "context_limit", "turns_left"),
    *_optional(BigInteger, "cost_nano"),
    Index("ix_tokencurve_alerts_raised", "raised_us"),
)

deliveries = Table(
    "tokencurve_deliveries",
    metadata,
    _key("alert_key"),
    _key("target_key"),  # a digest, because a webhook's URL is a secret
    *_required(Integer, "attempts"),
    *_optional(BigInteger, "due_us", "delivered_us"),  # neither is set once it is given up
    *_optional(Text, "failure"),
    Index("ix_tokencurve_deliveries_due", "target_key", "due_us"),
)
