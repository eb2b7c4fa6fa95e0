"""Rows of figures as CSV."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(rows: Iterable[Mapping[str, Any]], fields: Sequence[str], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(fields)
    writer.writerows([_cell(row[name]) for name in fields] for row in rows)


def _as_plain_text(text: str) -> str:
    """A spreadsheet would run a session id such as =HYPERLINK(...); the quote stops that."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _cell(figure: Any) -> Any:
    if isinstance(figure, str):
        return _as_plain_text(figure)
    if isinstance(figure, dict):
        return json.dumps(figure, ensure_ascii=False) if figure else ""
    return figure
