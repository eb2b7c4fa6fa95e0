"""Reads JSON from the wire, which may have any shape or be cut off. Nothing here raises."""

import json
from typing import Any

from tokencurve.core.attributes import MAX_TOKENS

Json = dict[str, Any]

_NUMBER = (int, float)
_EARLIEST_SECONDS = 1_577_836_800  # 2020: a collector refuses an earlier start


def parse(document: bytes | bytearray | str) -> list[Json]:
    """A list with the JSON object in `document`, or an empty list if it holds none."""
    try:
        parsed = json.loads(document)
    except (ValueError, RecursionError):
        return []
    return [parsed] if isinstance(parsed, dict) else []


def parse_event(event: bytes) -> list[Json]:
    """Like `parse`, for the data of one server-sent event."""
    data = event.partition(b"data:")[2].strip()
    if b"\n" in data:
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
    return parse(data.decode(errors="replace"))


def parse_response(content: bytes) -> list[Json]:
    """Every document in a complete body: a JSON object, an array or lines of them, or events."""
    start = content.lstrip()[:1]  # OpenRouter sends blank lines for as long as a reply takes
    if start == b"{":
        return parse(content) or [each for line in content.splitlines() for each in parse(line)]
    if start == b"[":
        return [each for whole in parse(b'{"all":%b}' % content) for each in mappings(whole["all"])]
    events = content.replace(b"\r\n", b"\n").split(b"\n\n")
    return [document for event in events for document in parse_event(event)]


def event_around(events: bytes, position: int) -> tuple[int, int]:
    """The start and end of the server-sent event that contains `position`."""
    end = events.find(b"\n\n", position)
    return max(events.rfind(b"\n\n", 0, position), 0), end if end >= 0 else len(events)


def mapping(node: object) -> Json:
    return node if isinstance(node, dict) else {}


def mappings(node: object) -> list[Json]:
    return [item for item in node if isinstance(item, dict)] if isinstance(node, list) else []


def text(node: object) -> str | None:
    return node if isinstance(node, str) and node else None


def count(*candidates: object) -> int | None:
    """The first of `candidates` that is a plausible number of tokens."""
    for candidate in candidates:
        if isinstance(candidate, _NUMBER) and 0 <= candidate <= MAX_TOKENS:
            return int(candidate)
    return None


def unix_seconds(moment: object) -> int | None:
    if isinstance(moment, _NUMBER) and _EARLIEST_SECONDS <= moment < 2**32:
        return int(moment)
    return None


def as_messages(node: object) -> list[Any]:
    """A request's messages. An iterator gives none: reading it would leave nothing to send."""
    if isinstance(node, list | tuple):
        return list(node)
    return [node] if isinstance(node, str | dict) else []
