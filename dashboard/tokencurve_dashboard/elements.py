"""Text, figures and charts. All go through escaped HTML, so names from spans stay text."""

from collections.abc import Sequence
from functools import cache
from html import escape
from typing import Any, NamedTuple

import streamlit as st
from plotly.graph_objects import Figure

from tokencurve_collector.reports.common.advice import Advice
from tokencurve_collector.reports.common.columns import COLUMNS
from tokencurve_collector.reports.common.config_hints import ConfigHint
from tokencurve_collector.reports.uncounted import Finding
from tokencurve_dashboard import server, url_parameters


class Metric(NamedTuple):
    label: str
    value: str  # it is read as Markdown, so it must never hold a name from a span
    definition: str | None


def column_metric(name: str, value: str, label: str | None = None) -> Metric:
    """With the heading and the definition of a table's column."""
    return Metric(label or COLUMNS[name].heading, value, COLUMNS[name].definition)


def headline(*sentences: str | None) -> None:
    st.html("".join(f'<p class="tc-lead">{escape(each)}</p>' for each in sentences if each))


def statement(sentence: str | None, link_text: str = "", url: str = "") -> None:
    """An answer below the headline."""
    if sentence:
        more = f" {anchor(link_text, url)}" if url else ""
        st.html(f'<p class="tc-statement">{escape(sentence)}{more}</p>')


def note(*sentences: str | None) -> None:
    if text := " ".join(filter(None, sentences)):
        st.html(f'<p class="tc-note">{escape(text)}</p>')


def heading(text: str, caption: str = "") -> None:
    st.html(f'<p class="tc-heading">{escape(text)}<span>{escape(caption)}</span></p>')


def banner(text: str) -> None:
    st.html(f'<p class="tc-banner">{escape(text)}</p>')


def anchor(text: str, url: str) -> str:
    return f'<a href="{escape(url)}">{escape(text)}</a>'


def link(text: str, url: str) -> None:
    st.html(f'<p style="margin:0">{anchor(text, url)}</p>')


def config_hint(hint: ConfigHint | None) -> None:
    if hint:
        note(hint.instruction)
        st.code(hint.toml, language="toml")


def advice_cards(advice: Sequence[Advice]) -> None:
    if advice:
        st.html(f'<div class="tc-findings">{"".join(map(_advice_card, advice))}</div>')


def uncounted_cards(findings: Sequence[Finding]) -> None:
    if findings:
        heading("Not counted")
        cards = (f"<div><b>{escape(problem)}</b>{escape(fix)}</div>" for problem, fix in findings)
        st.html(f'<div class="tc-findings">{"".join(cards)}</div>')


def _advice_card(advice: Advice) -> str:
    links = [
        anchor(each, url_parameters.of_session(advice.service, each)) for each in advice.examples
    ]
    examples = f" See {', '.join(links)}." if links else ""
    return f"<div><b>{escape(advice.problem)}</b>{escape(advice.fix)}{examples}</div>"


def metrics(*shown: Metric) -> None:
    for column, metric in zip(st.columns(len(shown)), shown, strict=True):
        column.metric(
            metric.label,
            metric.value.replace("$", r"\$"),
            help=metric.definition,
            border=True,
            height="stretch",
        )


def chart(title: str, figure: Figure, caption: str = "") -> None:
    heading(title, caption)
    drawing = {"figure": figure.to_json(), "height": figure.layout.height, "title": title}
    _chart_component()(key=title, data=drawing | {"plotly": f".{server.PLOTLY_PATH}"})


@cache
def _chart_component() -> Any:
    return st.components.v2.component(
        "tokencurve_chart",
        html='<div class="tc-chart" role="img"></div>',
        js=(server.APP_FOLDER / "chart.js").read_text(encoding="utf-8"),
        isolate_styles=False,  # Plotly keeps its styles in the document's head
    )
