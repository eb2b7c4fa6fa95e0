"""OTLP in JSON, decoded straight into the few fields that are read."""

import base64
import json
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

from msgspec import DecodeError, Meta, Raw, Struct, field
from msgspec.json import Decoder

from tokencurve_collector.sources.otlp.spans import Encoding, Scalar, Span

Node = TypeVar("Node")
_Time = Annotated[int, Meta(ge=0)] | Annotated[float, Meta(ge=0, le=2.0**64)]
_SNAKE_CASE = re.compile(r"_([a-z])")


class _Camel(Struct, rename="camel", gc=False, frozen=True):
    pass


class _Value(_Camel, frozen=True):
    string_value: str = ""
    int_value: int | float | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str = ""


class _Attribute(_Camel, frozen=True):
    key: str = ""
    value: _Value = _Value()


class _Event(_Camel, frozen=True):
    name: str = ""
    time_unix_nano: _Time = 0
    attributes: tuple[_Attribute, ...] = ()


class _Status(_Camel, frozen=True):
    code: int | str = 0
    message: str = ""


class _Span(Struct, rename="camel", gc=False):
    name: str = ""
    trace_text: str = field(name="traceId", default="")
    span_text: str = field(name="spanId", default="")
    parent_text: str = field(name="parentSpanId", default="")
    start_time_unix_nano: _Time = 0
    end_time_unix_nano: _Time = 0
    listed: tuple[_Attribute, ...] = field(name="attributes", default=())
    events: tuple[_Event, ...] = ()
    status: _Status = _Status()

    def __post_init__(self) -> None:
        self.start_time_unix_nano = int(self.start_time_unix_nano)
        self.end_time_unix_nano = int(self.end_time_unix_nano)

    @property
    def attributes(self) -> dict[str, _Value]:
        return {attribute.key: attribute.value for attribute in self.listed}

    @property
    def trace_id(self) -> bytes:
        return _id(self.trace_text)

    @property
    def span_id(self) -> bytes:
        return _id(self.span_text)

    @property
    def parent_span_id(self) -> bytes:
        return _id(self.parent_text)


class _Scope(_Camel, frozen=True):
    name: str = ""


class _ScopeSpans(_Camel, frozen=True):
    scope: _Scope = _Scope()
    spans: tuple[Raw, ...] = ()


class _Resource(_Camel, frozen=True):
    attributes: tuple[_Attribute, ...] = ()


class _ResourceSpans(_Camel, frozen=True):
    resource: _Resource = _Resource()
    scope_spans: tuple[_ScopeSpans, ...] = ()


class _Export(_Camel, frozen=True):
    resource_spans: tuple[_ResourceSpans, ...] = ()
    # Fails the fast decoder on protobuf's own field names, which it would otherwise ignore.
    snake_case: None = field(name="resource_spans", default=None)


class _ScopeLogs(_Camel, frozen=True):
    scope: _Scope = _Scope()
    spans: tuple[Raw, ...] = field(name="logRecords", default=())


class _ResourceLogs(_Camel, frozen=True):
    resource: _Resource = _Resource()
    scope_spans: tuple[_ScopeLogs, ...] = field(name="scopeLogs", default=())


class _LogsExport(_Camel, frozen=True):
    resource_logs: tuple[_ResourceLogs, ...] = ()
    snake_case: None = field(name="resource_logs", default=None)


def _parser(kind: type[Node]) -> Callable[[bytes | Raw], Node]:
    decode = Decoder(kind, strict=False).decode

    def parse(encoded: bytes | Raw) -> Node:
        try:
            try:
                return decode(encoded)
            except (DecodeError, UnicodeError):
                return decode(_tidied(bytes(encoded)))
        except (DecodeError, RecursionError):
            raise ValueError from None

    return parse


def _tidied(encoded: bytes) -> bytes:
    """Mends nulls, snake_case, a bare NaN, and the half emoji that a cut string can end in."""

    def tidy(node: dict[str, Any]) -> dict[str, Any]:
        return {
            _SNAKE_CASE.sub(lambda letter: letter[1].upper(), key): child
            for key, child in node.items()
            if child is not None
        }

    text = encoded.decode("utf-8-sig", errors="replace")
    document = json.loads(text, object_hook=tidy, parse_constant=str)
    return json.dumps(document, ensure_ascii=False).encode(errors="replace")


def _id(text: str) -> bytes:
    """OTLP writes ids in hex, and plain protobuf JSON in base64. Their lengths tell them apart."""
    try:
        return bytes.fromhex(text) if len(text) in (0, 16, 32) else _from_base64(text)
    except ValueError:
        return b""


def _from_base64(text: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(f"{text}==")
    except ValueError:
        return b""


def _scalar(value: _Value) -> Scalar:
    if value.string_value:
        return value.string_value
    if value.int_value is not None:
        return value.int_value
    if value.bytes_value:
        return _from_base64(value.bytes_value)
    return value.bool_value if value.double_value is None else value.double_value


_parse_export, _parse_logs = _parser(_Export), _parser(_LogsExport)

JSON = Encoding(
    "JSON",
    lambda body: _parse_export(body or b"{}").resource_spans,
    lambda body: _parse_logs(body or b"{}").resource_logs,
    cast(Callable[[Any], Span], _parser(_Span)),
    _scalar,
)
