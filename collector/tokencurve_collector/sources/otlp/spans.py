"""The shape of a span, whether it came as protobuf or JSON, and checks for its values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tokencurve.core.attributes import MAX_TOKENS, label

# Names past 256 characters are shortened. One this long is no name, and may be content.
MAX_ATTRIBUTE_LENGTH = 4096

Scalar = str | int | float | bytes | None
# The listed attributes of one span. A dialect rewrites them into the current `gen_ai.*` names.
Found = dict[str, Any]


class BadSpanError(Exception):
    """Its message names the attribute at fault, and never quotes a value."""


class Attribute(Protocol):
    key: str
    value: Any


class Event(Protocol):
    name: str
    time_unix_nano: int
    attributes: Sequence[Attribute]


class Status(Protocol):
    code: int | str
    message: str


class Span(Protocol):
    name: str
    trace_id: bytes
    span_id: bytes
    parent_span_id: bytes
    start_time_unix_nano: int
    end_time_unix_nano: int
    attributes: Mapping[str, Any]
    events: Sequence[Event]
    status: Status


class Encoding(NamedTuple):
    """Spans are parsed one by one, so that a damaged one does not sink its export."""

    name: str
    resource_spans: Callable[[bytes], Iterable[Any]]  # raises ValueError
    resource_logs: Callable[[bytes], Iterable[Any]]  # the same, with log records for spans
    span: Callable[[Any], Span]  # raises ValueError
    scalar: Callable[[Any], Scalar]


class Origin(NamedTuple):
    """What the spans of one scope share."""

    service: str
    scope: str
    session_id: Scalar
    scalar: Callable[[Any], Scalar]


def name(key: str, given: Scalar) -> str | None:
    if type(given) is not str:
        return None if given is None or isinstance(given, bytes) else str(given)
    if len(given) > MAX_ATTRIBUTE_LENGTH:
        raise BadSpanError(f"{key} is over {MAX_ATTRIBUTE_LENGTH:,} characters long")
    return label(given) or None


def number(given: Scalar, most: float) -> float | None:
    """None unless it is from 0 to `most`. Some SDKs send every number as a double or a string."""
    if given is None or isinstance(given, bool | bytes):
        return None
    try:
        return figure if 0 <= (figure := float(given)) <= most else None
    except (ValueError, OverflowError):
        return None


def billed_number(key: str, given: Scalar, most: int) -> float | None:
    """For figures that are billed: a wrong one refuses the span."""
    if given is None:
        return None
    if (figure := number(given, most)) is None:
        raise BadSpanError(f"{key} is not a number from 0 to {most:,}")
    return figure


def token_count(key: str, given: Scalar) -> int | None:
    if given is None or (type(given) is int and 0 <= given <= MAX_TOKENS):
        return given
    return round(billed_number(key, given, MAX_TOKENS) or 0)


def tokens(found: Found, key: str) -> int | None:
    return token_count(key, found.get(key))


def setting(given: Scalar) -> int | None:
    """For figures that only describe a call: a wrong one is left out."""
    return None if (figure := number(given, MAX_TOKENS)) is None else round(figure)


def is_true(given: Scalar) -> bool:
    return given in (True, "true", "True")


def has_failed(span: Span) -> bool:
    return span.status.code in (2, "STATUS_CODE_ERROR")
