"""Where is the data, and what is waiting or incomplete?"""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import genai_prices

from tokencurve.core.price_list import FILE_NAME, PriceList
from tokencurve.export.spool import Spool
from tokencurve_collector.errors import NoDataYetError, UserError
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.reports import uncounted
from tokencurve_collector.reports.common import config_hints, sentences
from tokencurve_collector.reports.common.config_hints import ConfigHint
from tokencurve_collector.reports.common.data_source import DataSource
from tokencurve_collector.reports.common.report import present
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import alerts, spend, status
from tokencurve_collector.text.formatting import counted, utc_minute


class Line(NamedTuple):
    label: str
    text: str


class Status(NamedTuple):
    lines: list[Line]
    config_hint: ConfigHint | None = None
    # Why the database could not be read. The lines about the spool matter most just then.
    failure: UserError | None = None


class Activity(NamedTuple):
    stored_calls: int
    undelivered_alerts: int


def build(source: DataSource, home: Path, alert_targets: int) -> Status:
    lines = [
        Line("Home", str(home)),
        Line("Database", str(source.database)),
        _spool_line(home),
        Line("Prices", _source_and_age(source.config.price_list())),
    ]
    try:
        with source.connect() as connection:
            lines += _stored_lines(connection, alert_targets)
            unpriced = unpriced_models(connection)
    except NoDataYetError:
        return Status([*lines, Line("Stored", "nothing yet: start with `tokencurve up`")])
    except UserError as failure:
        return Status(lines, failure=failure)
    return Status(lines + unpriced.lines, unpriced.config_hint)


def unpriced_models(connection: Connection) -> Status:
    found = status.unpriced_models(connection, Filters())
    lines = []
    for each in found:
        name = f"{each.model or 'no model'} at {each.provider or 'an unknown provider'}"
        lines.append(Line("Unpriced", f"{name}, {counted(each.calls, 'call')}"))
    return Status(lines, config_hints.for_prices(found))


def stored_totals(connection: Connection, before_us: int | None = None) -> Totals:
    """Of the calls that have not been pruned."""
    return spend.total(connection, Filters(status.cutoff_us(connection), before_us))


def activity(connection: Connection) -> Activity:
    """It changes whenever a call arrives or an alert is sent, and is cheap enough to poll."""
    return Activity(spend.stored_calls(connection), alerts.undelivered(connection))


def _spool_line(home: Path) -> Line:
    spools = Spool.all_in(home)
    waiting = sum(spool.waiting_spans() for spool in spools)
    lost = sum(spool.lost_spans() for spool in spools)
    return Line("Spool", f"{counted(waiting, 'call')} waiting, {lost:,} lost")


def _source_and_age(prices: PriceList) -> str:
    days = (datetime.now(UTC) - prices.obtained_at).days
    age = f"{counted(days, 'day')} ago" if days > 0 else "less than a day ago"
    when = f"{prices.obtained_at:%Y-%m-%d}, {age}"
    if prices.downloaded_from:
        return f"downloaded from {prices.downloaded_from} on {when}"
    installed = f"installed with genai-prices {genai_prices.__version__} on {when}"
    unused = f" The saved {FILE_NAME} {prices.saved_list_fault}." if prices.saved_list_fault else ""
    return f"{installed}.{unused} For newer ones: `tokencurve prices update`"


def _stored_lines(connection: Connection, alert_targets: int) -> list[Line]:
    totals = stored_totals(connection)
    stored = present(f"{counted(totals.calls, 'call')}.", sentences.gaps(totals))
    lines = [Line("Stored", " ".join(stored))]
    if cutoff_us := status.cutoff_us(connection):
        refused = counted(status.refused_calls(connection), "older call")
        lines.append(Line("Pruned", f"before {utc_minute(cutoff_us)}; {refused} refused"))
    undelivered = alerts.undelivered(connection)
    lines.append(Line("Alerts", f"{counted(alert_targets, 'target')}, {undelivered:,} undelivered"))
    for finding in uncounted.build(connection, Filters(cutoff_us)):
        lines += [Line("Uncounted", finding.problem), Line("", finding.fix)]
    return lines
