"""Cache misses, outcomes, inferred sessions, learned limits, pruning and more kinds of alert."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NEW_TOTALS = (
    "overflowed_calls followup_calls streamed_calls first_chunk_us reread_tokens saving_nano "
    "avoidable_nano"
)
# By table: the columns' type, their names, and what existing rows get where that is not null.
_ADDED: dict[str, list[tuple[Any, str, Any]]] = {
    "series": [
        (sa.Integer, "port", None),
        (sa.Text, "agent price_entry", None),
        (sa.Text, "source", "tokencurve"),
    ],
    "calls": [
        (sa.BigInteger, "parent_span_id avoidable_nano", None),
        (sa.BigInteger, "saving_nano", "0"),
        (sa.LargeBinary, "superseded_ids", None),
        (sa.Boolean, "undated inferred", None),
        (sa.Text, "previous_response_id cache_miss_reason", None),
        (sa.Integer, "max_output_tokens context_window refusal_limit cache_lifetime_seconds", None),
        (sa.Integer, "missed_tokens reread_tokens", None),
    ],
    "buckets": [(sa.BigInteger, _NEW_TOTALS, "0")],
    "sessions": [
        (sa.Text, "limit_source", None),
        (sa.Integer, "longest_thread longest_turns", None),
        (sa.Boolean, "inferred switched_strategy", sa.false()),
        (sa.BigInteger, _NEW_TOTALS, "0"),
    ],
    "alerts": [
        (sa.BigInteger, "budget_nano recovered_us second_key", None),
        (sa.Double, "cache_hit_ratio usual_hit_ratio", None),
    ],
}
_NEW_TABLES = ("checkpoints", "bucket_misses", "session_misses", "outcomes", "ends", "limits")
_BUCKET = "start_us - start_us % 900000000"


def _required(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, autoincrement=False) for name in names.split()]


def _table(name: str, keys: str, *columns: sa.Column[Any], **options: Any) -> None:
    primary_key = sa.PrimaryKeyConstraint(*keys.split(), name=f"pk_tokencurve_{name}")
    op.create_table(f"tokencurve_{name}", *columns, primary_key, **options)


def upgrade() -> None:
    for table, groups in _ADDED.items():
        for kind, names, default in groups:
            for name in names.split():
                column = sa.Column(name, kind, nullable=default is None, server_default=default)
                op.add_column(f"tokencurve_{table}", column)
    with op.batch_alter_table("tokencurve_alerts") as alerts:
        alerts.alter_column("service", nullable=True)
    op.create_index("ix_tokencurve_alerts_second", "tokencurve_alerts", ["second_key"])
    _create_tables()
    op.execute("UPDATE tokencurve_sessions SET longest_thread = thread, longest_turns = turns")
    op.execute(
        "UPDATE tokencurve_calls SET refusal_limit = context_limit WHERE limit_source = 'error'"
    )
    _count_stored_calls(
        "buckets", "bucket_misses", {"start_us": _BUCKET, "series_key": "series_key"}
    )
    _count_stored_calls("sessions", "session_misses", {"key": "session_key"})


def _create_tables() -> None:
    _table(
        "checkpoints",
        "session_key start_us",
        *_required(sa.BigInteger, "session_key start_us"),
        *_required(sa.LargeBinary, "state"),
    )
    for name, keys in (("bucket_misses", "start_us series_key"), ("session_misses", "session_key")):
        _table(
            name,
            f"{keys} verdict",
            *_required(sa.BigInteger, keys),
            *_required(sa.Text, "verdict"),
            *_required(sa.BigInteger, "calls missed_tokens avoidable_nano"),
            sqlite_with_rowid=False,
        )
    _table(
        "outcomes",
        "session_key name",
        *_required(sa.BigInteger, "session_key"),
        *_required(sa.Text, "name"),
        *_required(sa.BigInteger, "at_us"),
        *_required(sa.Double, "figure"),
        sqlite_with_rowid=False,
    )
    _table(
        "ends",
        "key start_us span_id",
        *_required(sa.BigInteger, "key start_us span_id"),
        sa.Column("session_id", sa.Text),
        *_required(sa.Boolean, "is_opening"),
        *_required(sa.LargeBinary, "system history"),
        sa.Column("exchange", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    _table(
        "limits",
        "endpoint_key since_us",
        *_required(sa.BigInteger, "endpoint_key since_us"),
        sa.Column("tokens", sa.Integer),
    )
    _table("pruning", "key", *_required(sa.BigInteger, "key cutoff_us finished_us refused_calls"))


def _count_stored_calls(totals: str, misses: str, keys: dict[str, str]) -> None:
    """Bring the new totals up to what the calls already stored add to them."""
    groups = ", ".join(keys.values())
    named = ", ".join(f"{group} AS of_{key}" for key, group in keys.items())
    same = " AND ".join(f"tokencurve_{totals}.{key} = of_{key}" for key in keys)
    op.execute(
        f"UPDATE tokencurve_{totals} SET overflowed_calls = overflows, followup_calls = followups, "
        f"streamed_calls = streams, first_chunk_us = waits FROM (SELECT {named}, "
        "count(*) FILTER (WHERE error = 'context_overflow') AS overflows, "
        "count(*) FILTER (WHERE turn > 1) AS followups, count(first_chunk_us) AS streams, "
        f"coalesce(sum(first_chunk_us), 0) AS waits FROM tokencurve_calls GROUP BY {groups}) "
        f"AS counted WHERE {same}"
    )
    op.execute(
        f"INSERT INTO tokencurve_{misses} SELECT {groups}, cache_verdict, count(*), 0, 0 "
        "FROM tokencurve_calls WHERE cache_verdict NOT IN ('first', 'hit') "
        f"AND cache_read_tokens IS NOT NULL GROUP BY {groups}, cache_verdict"
    )


def downgrade() -> None:
    for table in (*_NEW_TABLES, "pruning"):
        op.drop_table(f"tokencurve_{table}")
    op.drop_index("ix_tokencurve_alerts_second")
    op.execute("DELETE FROM tokencurve_alerts WHERE kind NOT IN ('headroom', 'overflow')")
    with op.batch_alter_table("tokencurve_alerts") as alerts:
        alerts.alter_column("service", nullable=False)
    for table, groups in _ADDED.items():
        for name in " ".join(names for _, names, _ in groups).split():
            op.execute(f"ALTER TABLE tokencurve_{table} DROP COLUMN {name}")
