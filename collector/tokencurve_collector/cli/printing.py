"""Prints a report as a table, JSON or CSV."""

import json
import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tokencurve_collector import tabular
from tokencurve_collector.cli.views import Report
from tokencurve_collector.columns import COLUMNS, spell

_LEVEL_STYLES = {"warning": "yellow", "critical": "red", "overflowed": "bold red"}
_PIPE_WIDTH = 400  # a pipe has no edge to wrap at


def as_json(report: Report) -> None:
    print(json.dumps(report.document or report.rows, indent=2))


def as_csv(report: Report) -> None:
    fields = list(report.rows[0]) if report.rows else report.columns.split()
    tabular.write_csv(report.rows, fields, sys.stdout)


def as_table(report: Report, *, simulated: bool) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    if simulated:
        console.print("Simulated data, from the demo.", style="yellow")
    for sentence in filter(None, report.sentences):
        console.print(Text(sentence))  # as Text, since names from spans are not markup
    if not report.rows:
        return
    names = report.columns.split()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in map(COLUMNS.__getitem__, names):
        numeric = column.kind not in ("text", "time")
        table.add_column(column.heading, justify="right" if numeric else "left", overflow="fold")
    for row in report.rows:
        cells = [spell(name, row) for name in names]
        styles = [_LEVEL_STYLES.get(row[n], "") if n.endswith("level") else "" for n in names]
        table.add_row(*map(Text, cells, styles))
    console.print(table)
