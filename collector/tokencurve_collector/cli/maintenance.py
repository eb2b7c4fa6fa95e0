"""`tokencurve reprice` and `tokencurve prune`"""

import time
from typing import Annotated

from typer import Option

from tokencurve_collector.cli import options
from tokencurve_collector.errors import UserError


def reprice(home: options.Home = None, database_url: options.DatabaseUrl = None) -> None:
    """Apply today's prices, aliases, discounts and limits to every stored call and total."""
    from tokencurve_collector.cli import data_access, progress
    from tokencurve_collector.cli.status import print_status
    from tokencurve_collector.ingest import maintenance
    from tokencurve_collector.reports import status
    from tokencurve_collector.reports.common.sentences import cost
    from tokencurve_collector.text.formatting import counted

    with data_access.writer(home, database_url, create=False) as writer:
        with writer.database.reading() as connection:
            before = status.stored_totals(connection)
        with progress.bar("Repricing", before.calls) as advance:
            changed = maintenance.reprice(writer.database, writer.policy, advance)
        with writer.database.reading() as connection:
            after, unpriced = status.stored_totals(connection), status.unpriced_models(connection)
    print(
        f"{changed:,} of {counted(before.calls, 'call')} changed. The total was {cost(before)}, "
        f"and is {cost(after)}."
    )
    print_status(unpriced)


def prune(
    before: Annotated[
        str, Option(metavar="TIME", help="An age such as 90d, or an ISO date or time.")
    ],
    dry_run: Annotated[bool, Option("--dry-run", help="Only count what would go.")] = False,
    home: options.Home = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """Delete old calls, sessions and alerts for good. Spend totals are kept."""
    from tokencurve_collector.cli import data_access, progress
    from tokencurve_collector.ingest import maintenance
    from tokencurve_collector.reports import status
    from tokencurve_collector.reports.common.filters import parse_time
    from tokencurve_collector.server import settings
    from tokencurve_collector.text.formatting import counted, utc_minute

    if before.endswith("m"):  # which is minutes, and may well have been meant as months
        raise UserError("Give --before in hours, days or weeks, such as 90d, or as a date.")
    before_us = parse_time(before, "--before")
    if before_us > time.time_ns() // 1000:
        raise UserError("--before must be in the past, since calls before it are refused for good.")
    cutoff, tags = (
        utc_minute(before_us),
        settings.load(home=home, database_url=database_url).prune_tags,
    )
    with data_access.writer(home, database_url, create=False) as writer:
        with writer.database.reading() as connection:
            count = status.stored_totals(connection, before_us).calls
        if dry_run:
            print(f"This would delete {counted(count, 'call')} from before {cutoff}.")
            return
        with progress.bar("Pruning", count) as advance:
            deleted = maintenance.prune(
                writer.database, writer.policy, before_us, advance, tags=tags
            )
    print(f"Deleted {counted(deleted, 'call')} from before {cutoff}. Spend totals are kept.")
