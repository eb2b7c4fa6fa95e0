"""`tokencurve status`"""

from tokencurve_collector.cli import options


def status(home: options.Home = None, database_url: options.DatabaseUrl = None) -> None:
    """Say where the data is, and what is waiting or incomplete."""
    from tokencurve.spool import Spool
    from tokencurve_collector import settings, wording
    from tokencurve_collector.errors import NoDataYetError
    from tokencurve_collector.store.database import Database
    from tokencurve_collector.store.queries import alerts, spend
    from tokencurve_collector.store.queries.filters import Filters

    chosen = settings.load(home=home, database_url=database_url)
    database = Database(chosen.database)
    spools = Spool.all_in(chosen.home)
    print(f"Home      {chosen.home}")
    print(f"Database  {database}")
    print(
        f"Spool     {wording.counted(sum(spool.waiting_spans() for spool in spools), 'call')} "
        f"waiting, {sum(spool.lost_spans() for spool in spools):,} lost"
    )
    try:
        with database.reading() as connection:
            totals, undelivered = spend.total(connection, Filters()), alerts.undelivered(connection)
    except NoDataYetError:
        print("Stored    nothing yet: start with `tokencurve up`")
        return
    print(
        f"Stored    {wording.counted(totals.calls, 'call')}. {wording.gaps(totals) or ''}".strip()
    )
    targets = wording.counted(len(chosen.alerts.notify), "target")
    print(f"Alerts    {targets}, {undelivered:,} undelivered")
