"""The tables. Times are microseconds since 1970 in UTC, and money is billionths of a dollar.

Nothing joins calls to sessions, and neither has a foreign key, so that each can be spread over
machines by its own key. The prefix lets them share an app's database. A change here needs a
migration.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    literal_column,
)

from tokencurve_collector.model.call import CALL_FIELDS
from tokencurve_collector.model.fields import DeclaredField, Kind
from tokencurve_collector.model.series import SERIES_FIELDS
from tokencurve_collector.model.session_labels import ALIKE
from tokencurve_collector.model.totals import TOTAL_NAMES, MissTotals

# The newest migration. Read commands compare this, to avoid loading Alembic.
REVISION = "0004"

metadata = MetaData(naming_convention={"pk": "pk_%(table_name)s"})


def _key(name: str) -> Column[int]:
    return Column(name, BigInteger, primary_key=True, autoincrement=False)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


_COLUMN_TYPES: dict[Kind, Any] = {
    **dict.fromkeys([Kind.NAME, Kind.CODE, Kind.TAGS, Kind.PARTS], Text),
    **dict.fromkeys([Kind.TOKENS, Kind.NUMBER, Kind.LIMIT], Integer),
    **dict.fromkeys([Kind.TIME, Kind.DURATION, Kind.MONEY, Kind.KEY, Kind.SPAN_ID], BigInteger),
    **dict.fromkeys([Kind.TRACE_ID, Kind.SPAN_IDS, Kind.FINGERPRINT], LargeBinary),
    Kind.FLAG: Boolean,
}


def _declared(field: DeclaredField) -> Column[Any]:
    return Column(
        field.name, _COLUMN_TYPES[field.kind], nullable=field.optional, autoincrement=False
    )


series = Table(
    "tokencurve_series",
    metadata,
    *map(_declared, SERIES_FIELDS),
    *_optional(Text, "price_entry"),
    *_required(BigInteger, "calls"),
    PrimaryKeyConstraint("key"),
)

calls = Table(
    "tokencurve_calls",
    metadata,
    *map(_declared, CALL_FIELDS),
    # Time comes first because rows then arrive in key order, which inserts four times faster.
    PrimaryKeyConstraint("start_us", "span_id"),
    Index("ix_tokencurve_calls_session", "session_key", "start_us"),
    sqlite_with_rowid=False,
)


def _bucket_columns() -> list[Column[Any]]:
    """One series, in one slice of the calls, over a quarter hour or a day. See model/slices.py."""
    return [
        Column("slice", Text, primary_key=True),
        Column("minutes", Integer, primary_key=True, autoincrement=False),
        _key("start_us"),
        _key("value_key"),
        _key("series_key"),
        Column("value", Text),
    ]


buckets = Table(
    "tokencurve_buckets",
    metadata,
    *_bucket_columns(),
    *_required(BigInteger, *TOTAL_NAMES),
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
    *_optional(Text, "headroom_level", "limit_source"),
    *_optional(Integer, "longest_thread", "longest_turns"),
    *_required(Boolean, "inferred", "switched_strategy"),
    *_required(LargeBinary, "state"),
    *_required(BigInteger, *TOTAL_NAMES),
    # What filters find it by. See model/session_labels.py.
    *_required(LargeBinary, "labels"),
    *_required(Integer, "variety"),
    Index("ix_tokencurve_sessions_last", "last_us"),
)
# The number is written into the SQL, so that SQLite sees that the index below applies.
IS_VARIED = sessions.c.variety > literal_column(str(ALIKE))
Index(
    "ix_tokencurve_sessions_varied",
    *sessions.c["variety", "last_us", "first_us"],
    sqlite_where=IS_VARIED,
    postgresql_where=IS_VARIED,
)

# A long session's state at every 128th call, so that a late call need not rerun all of it.
checkpoints = Table(
    "tokencurve_checkpoints",
    metadata,
    _key("session_key"),
    _key("start_us"),
    *_required(LargeBinary, "state"),
)

MISS_SUMS = MissTotals.__struct_fields__

# The cache misses of each bucket and each session, by verdict.
bucket_misses = Table(
    "tokencurve_bucket_misses",
    metadata,
    *_bucket_columns(),
    Column("verdict", Text, primary_key=True),
    *_required(BigInteger, *MISS_SUMS),
    sqlite_with_rowid=False,
)

session_misses = Table(
    "tokencurve_session_misses",
    metadata,
    _key("session_key"),
    Column("verdict", Text, primary_key=True),
    *_required(BigInteger, *MISS_SUMS),
    sqlite_with_rowid=False,
)

outcomes = Table(
    "tokencurve_outcomes",
    metadata,
    _key("session_key"),
    Column("name", Text, primary_key=True),
    *_required(BigInteger, "at_us"),
    *_required(Double, "figure"),
    sqlite_with_rowid=False,
)

# Digests of each untagged conversation's last turn, used to find the session of its next call.
# Rows last a day.
ends = Table(
    "tokencurve_ends",
    metadata,
    _key("key"),
    _key("start_us"),
    _key("span_id"),
    *_optional(Text, "session_id"),
    *_required(Boolean, "is_opening"),
    *_required(LargeBinary, "system", "history"),
    *_optional(LargeBinary, "exchange"),
    sqlite_with_rowid=False,
)

# Context limits that were learned from overflow errors.
limits = Table(
    "tokencurve_limits",
    metadata,
    _key("endpoint_key"),
    _key("since_us"),
    *_optional(Integer, "tokens"),
)

# One row, once anything has been pruned. Calls before the cut-off are refused.
pruning = Table(
    "tokencurve_pruning",
    metadata,
    _key("key"),
    *_required(BigInteger, "cutoff_us", "finished_us", "refused_calls"),
)

# Traffic that was seen and could not be counted. There is no count, so a resend changes nothing.
uncounted = Table(
    "tokencurve_uncounted",
    metadata,
    _key("key"),
    *_required(Text, "service", "kind", "name"),
    *_required(BigInteger, "last_us"),
)

alerts = Table(
    "tokencurve_alerts",
    metadata,
    _key("key"),
    *_required(BigInteger, "raised_us"),
    *_required(Text, "kind", "level"),
    *_optional(Text, "service", "session_id", "strategy", "model"),
    *_optional(Integer, "thread", "turn", "context_tokens", "context_limit", "turns_left"),
    *_optional(BigInteger, "cost_nano", "budget_nano"),
    *_optional(Double, "cache_hit_ratio", "usual_hit_ratio"),
    *_optional(BigInteger, "recovered_us", "second_key"),
    *_optional(Text, "tags", "period", "each_tag"),
    *_optional(BigInteger, "forecast_nano", "usual_nano", "driver_nano", "budget_key"),
    Index("ix_tokencurve_alerts_second", "second_key"),
    Index("ix_tokencurve_alerts_raised", "raised_us"),
)

# One row for each alert and each target that must get it.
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

# The column that Citus shards each large table by. The rest stay on the coordinator.
SHARD_COLUMNS = {
    calls: "span_id",
    sessions: "key",
    checkpoints: "session_key",
    session_misses: "session_key",
    outcomes: "session_key",
}
