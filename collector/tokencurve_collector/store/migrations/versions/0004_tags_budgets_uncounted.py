"""The tags and budget figures of alerts, and the traffic that could not be counted."""

import sqlalchemy as sa
from alembic import op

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


def upgrade() -> None:
    _extend_alerts()
    op.create_table(
        "tokencurve_uncounted",
        sa.Column("key", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("service", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("last_us", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_tokencurve_uncounted"),
    )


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


def downgrade() -> None:
    op.drop_table("tokencurve_uncounted")
    for name in _ALERT_COLUMNS:
        op.execute(f"ALTER TABLE tokencurve_alerts DROP COLUMN {name}")
