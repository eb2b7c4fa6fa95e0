"""Decodes an OTLP trace export, in protobuf or JSON, into calls."""

import base64
import gzip
import io
import json
import re
import time
import zlib
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tokencurve import attributes
from tokencurve_collector.calls import Call, Outcome
from tokencurve_collector.receive.gen_ai import BadSpanError, read_span

MAX_BODY_BYTES = 64 * 1024 * 1024  # as the specification advises, after decompression too

_HEX_ID = re.compile(r"(?:[0-9a-fA-F]{16}){1,2}")
_ID_KEYS = ("traceId", "spanId", "parentSpanId")


class UndecodableError(Exception):
    pass


class TooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"The body is over {MAX_BODY_BYTES >> 20} MiB; send smaller batches.")


class Export(NamedTuple):
    body: bytes
    is_json: bool = False
    encoding: str = "identity"


class Received(NamedTuple):
    calls: list[Call]
    outcomes: list[Outcome]
    response: ExportTraceServiceResponse


def decode(export: Export) -> Received:
    """One bad span is reported as a partial success, and does not sink the others."""
    request = _parse(_decompress(export.body, export.encoding), export.is_json)
    received, now_ns = Received([], [], ExportTraceServiceResponse()), time.time_ns()
    calls, outcomes, response = received
    for resource_spans in request.resource_spans:
        service = attributes.DEFAULT_SERVICE
        for attribute in resource_spans.resource.attributes:
            if attribute.key == attributes.SERVICE:
                service = attributes.label(attribute.value.string_value) or service
        for scope_spans in resource_spans.scope_spans:
            source = attributes.label(scope_spans.scope.name)
            for span in scope_spans.spans:
                try:
                    if isinstance(found := read_span(span, service, source, now_ns), Call):
                        calls.append(found)
                    else:
                        outcomes += found
                except BadSpanError as fault:
                    response.partial_success.rejected_spans += 1
                    response.partial_success.error_message = f"A span was refused: {fault}."
    return received


def _decompress(body: bytes, encoding: str) -> bytes:
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
        elif encoding == "deflate":
            body = zlib.decompressobj().decompress(body, MAX_BODY_BYTES + 1)
        elif encoding != "identity":
            raise UndecodableError("Content-Encoding must be gzip, deflate or absent.")
    except (OSError, EOFError, zlib.error):
        raise UndecodableError(f"The body is not valid {encoding}.") from None
    if len(body) > MAX_BODY_BYTES:
        raise TooLargeError
    return body


def _parse(body: bytes, is_json: bool) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    try:
        if not is_json:
            request.ParseFromString(body)
        elif isinstance(document := json.loads(body or b"{}", object_hook=_convert_ids), dict):
            json_format.ParseDict(document, request, ignore_unknown_fields=True)
        else:
            raise TypeError
    except (DecodeError, json_format.ParseError, ValueError, TypeError, RecursionError):
        # The libraries' messages quote the body, which may hold a prompt.
        kind = "JSON" if is_json else "protobuf"
        raise UndecodableError(f"The body is not an OTLP trace export in {kind}.") from None
    return request


def _convert_ids(node: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hex, which protobuf would misread as base64 without complaint."""
    if "spanId" in node:
        for key in _ID_KEYS:
            if isinstance(given := node.get(key), str) and _HEX_ID.fullmatch(given):
                node[key] = base64.b64encode(bytes.fromhex(given)).decode()
    return node
