"""Prints a report as sentences and tables, as JSON or as CSV."""

import json
import sys

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from tokencurve_collector.cli import chart
from tokencurve_collector.cli.options import Format
from tokencurve_collector.reports.common.advice import Advice
from tokencurve_collector.reports.common.columns import LEVEL_COLUMNS, column, format_cell
from tokencurve_collector.reports.common.report import Report, Table, present
from tokencurve_collector.reports.session import SessionReport
from tokencurve_collector.text import tabular

_LEVEL_STYLES = {"warning": "yellow", "critical": "red", "overflowed": "bold red"}
_PIPE_WIDTH = 400  # wide enough that nothing wraps


def show(report: Report, output: Format, *, simulated: bool) -> None:
    if output is Format.JSON:
        print(json.dumps(report.to_json(), indent=2))
    elif output is Format.CSV:
        rows = report.table.rows
        tabular.write_csv(rows, list(rows[0] if rows else _columns(report.table)), sys.stdout)
    else:
        _print_for_reading(report, simulated=simulated)


def _print_for_reading(report: Report, *, simulated: bool) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)

    def say(text: str) -> None:
        console.print(Text(text))  # as Text, so that a name from a span is never read as markup

    if simulated:
        console.print("Simulated data, from the demo.", style="yellow")
    for sentence in present(report.headline, *report.notes):
        say(sentence)
    for number, advice in enumerate(report.advice, 1):
        say(f"\n{number}. {_advice_text(advice)}")
    thread = report.fullest_thread if isinstance(report, SessionReport) else None
    if thread and (drawn := chart.growth(thread)):
        console.print(Text(drawn, no_wrap=True, overflow="crop"))
    tables = [table for table in report.tables() if table.rows]
    if len(tables) > 1:
        say("")
    for table in tables:
        if len(tables) > 1:
            console.print(Text(table.title, style="bold"))
        console.print(_rich_table(table))
    if report.footnote:
        say(report.footnote)
    if hint := report.config_hint:
        say(f"{hint.instruction}\n\n{hint.toml}")


def _advice_text(advice: Advice) -> str:
    examples = f"See {', '.join(advice.examples)}." if advice.examples else None
    return " ".join(present(advice.problem, advice.fix, examples))


def _columns(table: Table) -> list[str]:
    return list(table.terminal_columns or table.columns)


def _rich_table(table: Table) -> RichTable:
    names = _columns(table)
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in names:
        heading, kind, _ = column(name)
        justify: JustifyMethod = "left" if kind in ("text", "time") else "right"
        drawn.add_column(Text(heading), justify=justify, overflow="fold")
    for row in table.rows:
        cells = [format_cell(name, row) for name in names]
        styles = [_LEVEL_STYLES.get(row[n], "") if n in LEVEL_COLUMNS else "" for n in names]
        drawn.add_row(*map(Text, cells, styles))
    return drawn
