"""Alembic's entry point. Database.migrate() supplies the connection and the transaction."""

from alembic import context

from tokencurve_collector.store.database import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    render_as_batch=True,  # SQLite can alter a column only by copying its table
)
context.run_migrations()
