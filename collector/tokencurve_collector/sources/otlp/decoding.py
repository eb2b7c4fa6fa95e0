"""Decodes an OTLP trace export, in protobuf or JSON, into calls."""

import gzip
import io
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tokencurve.core import attributes
from tokencurve_collector.model.call import Call, Outcome
from tokencurve_collector.model.uncounted import Reason, Uncounted
from tokencurve_collector.sources.otlp import uncounted
from tokencurve_collector.sources.otlp.dialects import SESSION_KEYS
from tokencurve_collector.sources.otlp.json_encoding import JSON
from tokencurve_collector.sources.otlp.protobuf_encoding import PROTOBUF
from tokencurve_collector.sources.otlp.span_reader import read_span
from tokencurve_collector.sources.otlp.spans import BadSpanError, Encoding, Origin, Span

MAX_BODY_BYTES = 64 * 1024 * 1024  # as the specification advises, after decompression too


class UndecodableError(Exception):
    pass


class TooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"The body is over {MAX_BODY_BYTES >> 20} MiB; send smaller batches.")


class Export(NamedTuple):
    body: bytes
    is_json: bool = False
    encoding: str = "identity"
    sent_us: int | None = None  # by the sender's clock, where it says
    is_logs: bool = False  # these give no calls, and are read only to name their senders


class Received(NamedTuple):
    calls: list[Call]
    outcomes: list[Outcome]
    response: ExportTraceServiceResponse
    uncounted: list[Uncounted]


def decode(export: Export) -> Received:
    """One bad span is reported as a partial success, and does not sink the others."""
    encoding = JSON if export.is_json else PROTOBUF
    received, now_ns = Received([], [], ExportTraceServiceResponse(), []), time.time_ns()
    if export.is_logs:
        with suppress(ValueError, UndecodableError, TooLargeError):  # they are dropped either way
            resources = encoding.resource_logs(_decompress(export.body, export.encoding))
            for origin, records in _scopes(resources, encoding):
                reason = uncounted.reason_for_logs(records)
                received.uncounted.append(uncounted.of_sender(origin, reason, now_ns))
        return received
    try:
        resources = encoding.resource_spans(_decompress(export.body, export.encoding))
    except ValueError:
        # The libraries' messages quote the body, which may hold a prompt.
        message = f"The body is not an OTLP trace export in {encoding.name}."
        raise UndecodableError(message) from None
    for origin, spans in _scopes(resources, encoding):
        _read_scope(received, origin, spans, encoding, now_ns)
    return received


def _read_scope(
    received: Received, origin: Origin, spans: Any, encoding: Encoding, now_ns: int
) -> None:
    calls, outcomes, response, seen = received
    earlier_calls, reason = len(calls), None
    for encoded in spans:
        try:
            if isinstance(found := read_span(_parse(encoded, encoding), origin, now_ns), Call):
                calls.append(found)
            elif isinstance(found, list):
                outcomes += found
            else:
                seen.append(found)
        except BadSpanError as fault:
            response.partial_success.rejected_spans += 1
            response.partial_success.error_message = f"A span was refused: {fault}."
            reason = Reason.REFUSED
    if not reason and len(calls) == earlier_calls and origin.scope != attributes.SCOPE:
        reason = uncounted.reason_for_spans(spans, encoding)
    if reason:
        seen.append(uncounted.of_sender(origin, reason, now_ns))


def _decompress(body: bytes, encoding: str) -> bytes:
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
        elif encoding == "deflate":
            inflater = zlib.decompressobj()
            body = inflater.decompress(body, MAX_BODY_BYTES + 1)
            if not inflater.eof and len(body) <= MAX_BODY_BYTES:
                raise EOFError
        elif encoding != "identity":
            raise UndecodableError("Content-Encoding must be gzip, deflate or absent.")
    except (OSError, EOFError, zlib.error):
        raise UndecodableError(f"The body is not valid {encoding}.") from None
    if len(body) > MAX_BODY_BYTES:
        raise TooLargeError
    return body


def _scopes(resources: Iterable[Any], encoding: Encoding) -> Iterator[tuple[Origin, Any]]:
    for resource_spans in resources:
        given = {each.key: each.value for each in resource_spans.resource.attributes}
        service = given[attributes.SERVICE].string_value if attributes.SERVICE in given else ""
        service = service or attributes.DEFAULT_SERVICE
        session_id = next((encoding.scalar(given[k]) for k in SESSION_KEYS if k in given), None)
        for each in resource_spans.scope_spans:
            if each.spans:
                yield Origin(service, each.scope.name, session_id, encoding.scalar), each.spans


def _parse(encoded: Any, encoding: Encoding) -> Span:
    try:
        return encoding.span(encoded)
    except ValueError:
        raise BadSpanError(f"it is not an OTLP span in {encoding.name}") from None
