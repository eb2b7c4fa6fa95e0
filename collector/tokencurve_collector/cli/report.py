"""`tokencurve report`"""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from tokencurve_collector.cli import options
from tokencurve_collector.errors import UserError
from tokencurve_collector.store.queries import Order


class View(StrEnum):
    SUMMARY = "summary"
    SESSIONS = "sessions"
    SESSION = "session"
    CACHE = "cache"
    HEADROOM = "headroom"
    STRATEGIES = "strategies"
    ALERTS = "alerts"


_TABLE_ROWS = 50


def report(
    view: Annotated[View, Argument()] = View.SUMMARY,
    session_id: Annotated[str | None, Argument(help="For `report session`.")] = None,
    output: options.Output = options.Format.TABLE,
    sort: Annotated[Order, Option(help="For `report sessions`.")] = Order.COST,
    search: Annotated[str, Option(metavar="TEXT", help="For `report sessions`: in the id.")] = "",
    by: Annotated[
        str, Option(metavar="NAME", help="For `report strategies`: strategy, model or a tag.")
    ] = "strategy",
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="For `report strategies`: what to compare with.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(
            min=1,
            max=10**9,
            metavar="N",
            help="Sessions or alerts to list. Default: 50 in a table.",
        ),
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    service: options.Service = None,
    model: options.Model = None,
    strategy: options.Strategy = None,
    tag: options.Tag = None,
    demo: options.ReadDemo = False,
    home: options.Home = None,
    database_url: options.DatabaseUrl = None,
) -> None:
    """Print what a dashboard page shows."""
    from tokencurve_collector.cli import printing, reading, views

    if (view is View.SESSION) != (session_id is not None):
        raise UserError("For one session, give its id like this: tokencurve report session ID")
    filters = reading.filters(since, until, service, model, strategy, tag)
    limit = limit or (_TABLE_ROWS if output is options.Format.TABLE else None)
    with reading.connect(home, database_url, demo) as connection:
        filters = filters.narrowed(connection)
        shown = {
            View.SUMMARY: lambda: views.summary(connection, filters),
            View.SESSIONS: lambda: views.session_list(connection, filters, sort, limit, search),
            View.SESSION: lambda: views.one_session(connection, session_id or "", service),
            View.CACHE: lambda: views.cache_use(connection, filters),
            View.HEADROOM: lambda: views.headroom(connection, filters, limit),
            View.STRATEGIES: lambda: views.comparison(connection, filters, by, baseline),
            View.ALERTS: lambda: views.alert_list(connection, filters, limit),
        }[view]()
    printing.show(shown, output, simulated=demo)
