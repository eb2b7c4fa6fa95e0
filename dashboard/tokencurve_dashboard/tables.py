"""Draws a report's table as escaped HTML, with a CSV download."""

import io
import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from html import escape
from urllib.parse import quote

import streamlit as st

from tokencurve_collector.reports.common.columns import LEVEL_COLUMNS, column, format_cell
from tokencurve_collector.reports.common.report import Row, Table
from tokencurve_collector.text import tabular
from tokencurve_dashboard import elements, server, url_parameters
from tokencurve_dashboard.controls import viewer_zone

MAX_ROWS = 200
# Longer text may be cut off by its cell, so hovering shows all of it.
_SHORT_TEXT = 16

# From a column's name and a row, where that cell leads.
Link = Callable[[str, Row], str | None]


def draw(table: Table, *, latest_first: bool = False, link: Link = lambda *_: None) -> None:
    """A table with no rows is left out. `latest_first` reverses one that starts with the oldest."""
    if not table.rows:
        return
    title = f"{table.title}, latest first" if latest_first else table.title
    with st.container(horizontal=True, vertical_alignment="bottom"):
        elements.heading(title)
        st.download_button(
            "Download CSV",
            lambda: _as_csv(table, reverse=latest_first),
            re.sub(r"\W+", "-", title.lower()) + ".csv",
            "text/csv",
            key=f"download {title}",
            on_click="ignore",
            type="tertiary",
        )
    rows, zone = table.rows[::-1] if latest_first else table.rows, viewer_zone()
    head = "".join(map(_heading_cell, table.columns))
    body = "".join(
        f"<tr>{''.join(_cell(name, row, zone, link) for name in table.columns)}</tr>"
        for row in rows[:MAX_ROWS]
    )
    st.html(
        f'<div class="tc-scroll"><table class="tc-table" aria-label="{escape(table.title)}">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )
    if len(rows) > MAX_ROWS:
        elements.note(f"The download has the other {len(rows) - MAX_ROWS:,} rows.")


def _as_csv(table: Table, *, reverse: bool) -> str:
    out, fields = io.StringIO(), list(table.rows[0])
    with server.site.source.connect() as connection:
        rows = table.read_all(connection) if table.read_all else table.rows
        tabular.write_csv(reversed(list(rows)) if reverse else rows, fields, out)
    return out.getvalue()


def _heading_cell(name: str) -> str:
    heading, kind, definition = column(name)
    hover = f' title="{escape(definition)}"' if definition else ""
    return f'<th class="{kind}"{hover}>{escape(heading)}</th>'


def _cell(name: str, row: Row, zone: tzinfo, link: Link) -> str:
    kind, text = column(name).kind, format_cell(name, row)
    content = escape(text) if row[name] is None else _content(name, row, text, zone)
    if url := link(name, row):
        content = elements.anchor(text, url)
    hover = f' title="{escape(text)}"' if kind == "text" and len(text) > _SHORT_TEXT else ""
    return f'<td class="{kind} {quote(name, safe=":")}"{hover}>{content}</td>'


def _content(name: str, row: Row, text: str, zone: tzinfo) -> str:
    if column(name).kind == "time":
        when = datetime.fromisoformat(row[name]).astimezone(zone)
        is_recent = datetime.now(zone) - when < timedelta(days=180)
        shown = f"{when:%b %d, %H:%M:%S}" if is_recent else f"{when:%b %d %Y, %H:%M}"
        return f'<time datetime="{escape(row[name])}">{shown}</time>'
    if name in ("session_id", "message") and row["session_id"]:
        return elements.anchor(text, url_parameters.of_session(row["service"], row["session_id"]))
    if name in LEVEL_COLUMNS:
        return f'<span class="tc-level {escape(text)}">{escape(text)}</span>'
    if name == "fill":
        bar = f'<span style="width:{row[name]:.1%}"></span>'
        return f'{escape(text)}<span class="tc-meter {row["headroom_level"]}">{bar}</span>'
    return escape(text)
