"""Turns the shared options into filters and an open database. It is slow to import."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tokencurve_collector.cli.options import DataOptions, FilterOptions, refuse, require_values
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports.common.data_source import Connection, DataSource
from tokencurve_collector.reports.common.filters import parse_range, parse_zone
from tokencurve_collector.server import settings
from tokencurve_collector.store.database import Database
from tokencurve_collector.text.tag_syntax import parse_tags

if TYPE_CHECKING:
    from tokencurve_collector.ingest.writer import Writer


def filters(given: FilterOptions) -> Filters:
    require_values(vars(given))
    zone = parse_zone(given.timezone)
    since_us, until_us = parse_range(given.since, given.until, zone, ("--since", "--until"))
    return Filters(
        since_us=since_us,
        until_us=until_us,
        service=given.service,
        model=given.model,
        strategy=given.strategy,
        served_model=given.served_model,
        provider=given.provider,
        agent=given.agent,
        tags=parse_tags(given.tag or ()),
    )


def chosen_settings(given: DataOptions) -> settings.Settings:
    if given.demo:
        refuse({"database_url": given.database_url}, "--demo, which has its own database")
    chosen = settings.load(home=given.home, database_url=given.database_url)
    return chosen.for_demo() if given.demo else chosen


def source(given: DataOptions) -> DataSource:
    chosen = chosen_settings(given)
    return DataSource(chosen.database, chosen)


@contextmanager
def connection(given: DataOptions) -> Iterator[Connection]:
    with closing(source(given)) as opened, opened.connect() as connected:
        yield connected


@contextmanager
def writer(home: Path | None, database_url: str | None, *, create: bool) -> Iterator["Writer"]:
    from tokencurve_collector.ingest.writer import Writer  # which commands that only read skip

    chosen = settings.load(home=home, database_url=database_url)
    with closing(Database(chosen.database)) as database:
        if create:
            database.migrate()
        with database.reading():  # refuses a database that is missing, or of another version
            pass
        yield Writer(database, chosen, chosen.alerts)
