"""Calls, their totals, and the alert outbox."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_COSTS = (
    "fresh_input_nano cache_read_nano cache_write_nano visible_output_nano reasoning_nano "
    "other_nano"
)
_TOTALS = (
    "calls failed_calls sessionless_calls unmeasured_calls priced_calls unpriced_calls "
    "estimated_calls input_tokens cache_read_tokens cache_write_tokens output_tokens "
    f"reasoning_tokens cacheable_tokens cache_hit_tokens {_COSTS}"
)


def _columns(kind: Any, names: str, *, nullable: bool = True) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable, autoincrement=False) for name in names.split()]


def _table(name: str, keys: str, *columns: sa.Column[Any], **options: Any) -> None:
    op.create_table(
        f"tokencurve_{name}",
        *_columns(sa.BigInteger, keys, nullable=False),
        *columns,
        sa.PrimaryKeyConstraint(*keys.split(), name=f"pk_tokencurve_{name}"),
        **options,
    )


def upgrade() -> None:
    _table(
        "series",
        "key",
        *_columns(sa.Text, "service", nullable=False),
        *_columns(sa.Text, "strategy"),
        *_columns(sa.Text, "operation", nullable=False),
        *_columns(sa.Text, "provider host model request_model"),
        *_columns(sa.BigInteger, "calls", nullable=False),
    )
    _table(
        "calls",
        "start_us span_id",
        *_columns(sa.BigInteger, "series_key", nullable=False),
        *_columns(sa.LargeBinary, "trace_id", nullable=False),
        *_columns(sa.BigInteger, "duration_us", nullable=False),
        *_columns(sa.BigInteger, "first_chunk_us session_key"),
        *_columns(sa.Text, "session_id response_id tags error"),
        *_columns(sa.LargeBinary, "fingerprint"),
        *_columns(sa.Integer, "input_tokens cache_read_tokens cache_write_tokens"),
        *_columns(sa.Integer, "output_tokens reasoning_tokens context_tokens context_limit"),
        *_columns(sa.Text, "limit_source service_tier billed_parts"),
        *_columns(sa.BigInteger, "provider_cost_nano"),
        *_columns(sa.Text, "cost_source"),
        *_columns(sa.BigInteger, _COSTS, nullable=False),
        *_columns(sa.Integer, "thread turn"),
        *_columns(sa.Text, "cache_verdict headroom_level"),
        *_columns(sa.Integer, "turns_left"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_tokencurve_calls_session", "tokencurve_calls", ["session_key", "start_us"])
    _table(
        "buckets",
        "start_us series_key",
        *_columns(sa.BigInteger, _TOTALS, nullable=False),
        sqlite_with_rowid=False,
    )
    _table(
        "sessions",
        "key",
        *_columns(sa.Text, "service session_id", nullable=False),
        *_columns(sa.BigInteger, "first_us last_us", nullable=False),
        *_columns(sa.Text, "strategy model tags"),
        *_columns(sa.Integer, "thread turns context_tokens context_limit"),
        *_columns(sa.Double, "growth_tokens"),
        *_columns(sa.Integer, "headroom_tokens turns_left"),
        *_columns(sa.Text, "headroom_level"),
        *_columns(sa.LargeBinary, "state", nullable=False),
        *_columns(sa.BigInteger, _TOTALS, nullable=False),
    )
    op.create_index("ix_tokencurve_sessions_last", "tokencurve_sessions", ["last_us"])
    _table(
        "alerts",
        "key",
        *_columns(sa.BigInteger, "raised_us", nullable=False),
        *_columns(sa.Text, "kind level service", nullable=False),
        *_columns(sa.Text, "session_id strategy model"),
        *_columns(sa.Integer, "thread turn context_tokens context_limit turns_left"),
        *_columns(sa.BigInteger, "cost_nano"),
    )
    op.create_index("ix_tokencurve_alerts_raised", "tokencurve_alerts", ["raised_us"])
    _table(
        "deliveries",
        "alert_key target_key",
        *_columns(sa.Integer, "attempts", nullable=False),
        *_columns(sa.BigInteger, "due_us delivered_us"),
        *_columns(sa.Text, "failure"),
    )
    op.create_index(
        "ix_tokencurve_deliveries_due", "tokencurve_deliveries", ["target_key", "due_us"]
    )


def downgrade() -> None:
    for table in ("deliveries", "alerts", "sessions", "buckets", "calls", "series"):
        op.drop_table(f"tokencurve_{table}")
