"""Text, figures and tables. All go through escaped HTML, so names from spans stay text."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from html import escape
from typing import Any

import streamlit as st
from plotly.graph_objects import Figure

from tokencurve_collector.columns import COLUMNS, spell
from tokencurve_dashboard.view import session_link, viewer_zone

Row = Mapping[str, Any]


def _paragraph(style: str, text: str | None) -> None:
    if text:
        st.html(f'<p class="tc-{style}">{escape(text)}</p>')


def lead(*sentences: str) -> None:
    st.html("".join(f'<p class="tc-lead">{escape(sentence)}</p>' for sentence in sentences))


def note(text: str | None) -> None:
    _paragraph("note", text)


def heading(text: str) -> None:
    _paragraph("heading", text)


def banner(text: str) -> None:
    _paragraph("banner", text)


def metrics(*figures: tuple[str, str, str | None]) -> None:
    """Each is a label, a figure of ours (never a name) and its definition."""
    for column, (label, figure, definition) in zip(st.columns(len(figures)), figures, strict=True):
        column.metric(label, figure.replace("$", r"\$"), help=definition, border=True)


def defined(name: str, figure: str, label: str | None = None) -> tuple[str, str, str | None]:
    return label or COLUMNS[name].heading, figure, COLUMNS[name].definition


def chart(title: str, figure: Figure) -> None:
    heading(title)
    st.plotly_chart(figure, key=title, config={"displayModeBar": False}, alt=title)


def table(rows: Sequence[Row], columns: str) -> None:
    names = columns.split()
    head = "".join(map(_heading_cell, names))
    body = "".join(f"<tr>{''.join(_cell(name, row) for name in names)}</tr>" for row in rows)
    st.html(
        '<div class="tc-scroll"><table class="tc-table">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _heading_cell(name: str) -> str:
    column = COLUMNS[name]
    hover = f' title="{escape(column.definition)}"' if column.definition else ""
    return f'<th class="{column.kind}"{hover}>{column.heading}</th>'


def _cell(name: str, row: Row) -> str:
    kind, figure = COLUMNS[name].kind, row[name]
    content = escape(spell(name, row))
    if figure is None:
        pass
    elif kind == "time":
        content = f"{datetime.fromisoformat(figure).astimezone(viewer_zone()):%b %d, %H:%M:%S}"
    elif name in ("session_id", "message") and row["session_id"]:
        link = escape(session_link(row["service"], row["session_id"]))
        content = f'<a href="{link}">{content}</a>'
    elif name.endswith("level"):
        content = f'<span class="tc-level {content}">{content}</span>'
    elif name == "fill":
        bar = f'<span style="width:{figure:.1%}"></span>'
        content += f'<span class="tc-meter {row["headroom_level"]}">{bar}</span>'
    return f'<td class="{kind} {name}">{content}</td>'
