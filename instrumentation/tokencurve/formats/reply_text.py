"""Finds the first words of the answer in a response of any API, without reasoning or tool calls.

A digest of them tells apart conversations that open with the same message.
See core/session_links.py.
"""

import re
from collections.abc import Iterator
from itertools import islice

from tokencurve.core.prompt import spoken_text
from tokencurve.core.session_links import REPLY_CHARACTERS
from tokencurve.formats.json_values import (
    Json,
    event_around,
    mapping,
    mappings,
    parse,
    parse_event,
    text,
)

_ANSWER_ITEMS = ("message", "model_output")
_ANY_TEXT = re.compile(rb'"(?:content|text)"\s*:\s*"[^"]')
# Takes the text straight out of a delta, which is five times as fast as parsing each event.
# Reasoning and tool calls are nested deeper or named differently, so they do not match.
_DELTA = re.compile(rb'"delta"\s*:\s*\{[^{}]*?"(?:content|text)"\s*:\s*"([^"\\]*(?:\\.[^"\\]*)*)"')
_DELTAS_AT_ONCE = 20


class ReplyStart:
    """Collects the first REPLY_CHARACTERS of an answer as the response arrives."""

    def __init__(self) -> None:
        self.text = ""
        self.is_complete = False

    def read(self, document: Json) -> None:
        self._add(_answer_in(document))

    def feed(self, documents: bytes) -> None:
        """Takes one JSON document, or whole server-sent events."""
        pieces = _answer_pieces(documents)
        while not self.is_complete and (piece := next(pieces, None)) is not None:
            self._add(piece)

    def _add(self, piece: str) -> None:
        self.text = (self.text + piece).lstrip()[:REPLY_CHARACTERS]
        self.is_complete = len(self.text) == REPLY_CHARACTERS


def _answer_in(document: Json) -> str:
    """`document` is a whole response, or an event whose text `_DELTA` does not find."""
    if alternatives := mappings(document.get("choices") or document.get("candidates")):
        first = alternatives[0]
        message = first.get("message") or first.get("content")
        return "" if first.get("index") else spoken_text(mapping(message))
    if message := mapping((mapping(document.get("output")) or document).get("message")):
        return spoken_text(message)  # Bedrock, Cohere and Ollama
    if piece := mapping(mapping(document.get("delta")).get("message")):  # Cohere's streams
        return text(mapping(piece.get("content")).get("text")) or ""
    if "generation_id" in document or "is_finished" in document:  # Cohere's version 1
        return text(document.get("text")) or ""
    whole = mapping(document.get("response")) or document
    items = mappings(whole.get("output") or whole.get("steps"))
    answers = [item for item in items if item.get("type") in _ANSWER_ITEMS]
    return spoken_text(answers[-1] if answers else whole)


def _answer_pieces(documents: bytes) -> Iterator[str]:
    """A generator, so that only as much is parsed as the caller needs."""
    deltas, has_deltas = _DELTA.finditer(documents), False
    while pieces := [found[1] for found in islice(deltas, _DELTAS_AT_ONCE)]:
        has_deltas = True
        yield from map(spoken_text, parse(b'{"content":"%b"}' % b"".join(pieces)))
    if has_deltas:
        return
    if documents.startswith(b"{"):
        if _ANY_TEXT.search(documents):
            yield from map(_answer_in, parse(documents))
        return
    end = 0
    while found := _ANY_TEXT.search(documents, end):
        start, end = event_around(documents, found.start())
        yield from map(_answer_in, parse_event(documents[start:end]))
