"""Finds the words of the answer in a reply of any API, apart from reasoning and tool calls."""

from tokencurve._documents import Json, mapping, mappings, text
from tokencurve.prompt import spoken_text

_ANSWER_ITEMS = ("message", "model_output")


def said_in(document: Json) -> str:
    """`document` is a whole reply, or one event of a stream."""
    if alternatives := mappings(document.get("choices") or document.get("candidates")):
        first = alternatives[0]
        message = first.get("delta") or first.get("message") or first.get("content")
        return "" if first.get("index") else spoken_text(mapping(message))
    if "delta" in document:
        return text(mapping(document["delta"]).get("text")) or ""
    # A Responses stream repeats its whole output as it ends.
    whole = mapping(document.get("response")) or document
    items = mappings(whole.get("output") or whole.get("steps"))
    answers = [item for item in items if item.get("type") in _ANSWER_ITEMS]
    return spoken_text(answers[-1] if answers else whole)
