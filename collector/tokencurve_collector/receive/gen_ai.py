"""Reads a span that uses the current `gen_ai.*` names, as the shim's do.

Only the attributes named here are kept, because other tools' spans carry prompt text.
"""

import re
from typing import Any

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tokencurve import attributes
from tokencurve.attributes import MAX_COST_USD, MAX_TOKENS, label
from tokencurve.fingerprint import Fingerprint
from tokencurve.limits import FROM_SETTING
from tokencurve.links import Links
from tokencurve_collector.calls import (
    NANO_PER_USD,
    Call,
    Outcome,
    decode_parts,
    encode_tags,
    series_of,
    stable_key,
)

# Agent and workflow spans repeat their children's usage, so only these count.
_MODEL_CALLS = frozenset({"chat", "generate_content", "text_completion", "embeddings"})
_MAX_PARTS = 256
_EARLIEST_NS = 1_577_836_800 * 10**9  # 2020
_MAX_AHEAD_NS = _MAX_DURATION_NS = 7 * 24 * 3600 * 10**9
_ERROR_NAME = re.compile(r"[\w.]{1,64}", re.ASCII)

_NAMES = frozenset(
    {
        attributes.OPERATION,
        attributes.PROVIDER,
        attributes.HOST,
        attributes.REQUEST_MODEL,
        attributes.RESPONSE_MODEL,
        attributes.RESPONSE_ID,
        attributes.PREVIOUS_RESPONSE_ID,
        attributes.AGENT,
        attributes.CACHE_MISS_REASON,
        attributes.SESSION_ID,
        attributes.STRATEGY,
        attributes.SERVICE_TIER,
        attributes.ERROR,
    }
)
_COUNTS = frozenset(
    {
        attributes.INPUT_TOKENS,
        attributes.CACHE_READ_TOKENS,
        attributes.CACHE_WRITE_TOKENS,
        attributes.OUTPUT_TOKENS,
        attributes.REASONING_TOKENS,
        attributes.CONTEXT_TOKENS,
        attributes.CONTEXT_LIMIT,
        attributes.REFUSAL_LIMIT,
        attributes.CONTEXT_WINDOW,
        attributes.MAX_OUTPUT_TOKENS,
        attributes.CACHE_LIFETIME_SECONDS,
        attributes.PORT,
    }
)


class BadSpanError(Exception):
    """Its message names the attribute at fault, and never quotes a value."""


def read_span(span: Span, service: str, source: str, now_ns: int) -> Call | list[Outcome]:
    """A span that is not a model call gives its outcomes, which most have none of."""
    names: dict[str, str] = {}
    counts: dict[str, int] = {}
    rest: dict[str, AnyValue] = {}
    for attribute in span.attributes:
        key, value = attribute.key, attribute.value
        if key in _NAMES:
            if name := value.string_value or _as_text(value):
                names[key] = label(name)
        elif key in _COUNTS and 0 < (count := value.int_value) <= MAX_TOKENS:
            counts[key] = count
        else:
            rest[key] = value
    if (operation := names.get(attributes.OPERATION)) not in _MODEL_CALLS:
        if operation == attributes.OUTCOME and (session_id := names.get(attributes.SESSION_ID)):
            at_us = min(span.start_time_unix_nano, now_ns + _MAX_AHEAD_NS) // 1000
            return _read_outcomes(stable_key(service, session_id), at_us, rest)
        return []

    span_id, start_ns = span.span_id, span.start_time_unix_nano
    if len(span_id) != 8 or len(trace_id := span.trace_id) != 16:
        raise BadSpanError("its trace id or span id has the wrong length")
    if not _EARLIEST_NS <= start_ns <= now_ns + _MAX_AHEAD_NS:
        raise BadSpanError("its start time is before 2020 or more than a week ahead")
    requested = names.get(attributes.REQUEST_MODEL)
    series = series_of(
        service,
        names.get(attributes.STRATEGY),
        operation,
        names.get(attributes.PROVIDER),
        names.get(attributes.HOST),
        names.get(attributes.RESPONSE_MODEL, requested),
        requested,
        counts.get(attributes.PORT),
        names.get(attributes.AGENT),
        source,
    )
    call = Call(
        series,
        start_ns // 1000,
        int.from_bytes(span_id, signed=True),
        series.key,
        trace_id,
        min(max(span.end_time_unix_nano - start_ns, 0), _MAX_DURATION_NS) // 1000,
    )
    if len(parent := span.parent_span_id) == 8:
        call.parent_span_id = int.from_bytes(parent, signed=True)
    if rest:
        _read_rest(call, rest, counts)
    if session_id := names.get(attributes.SESSION_ID):
        call.session_id, call.session_key = session_id, stable_key(service, session_id)
    call.response_id = names.get(attributes.RESPONSE_ID)
    call.previous_response_id = names.get(attributes.PREVIOUS_RESPONSE_ID)
    if (reason := names.get(attributes.CACHE_MISS_REASON)) and _ERROR_NAME.fullmatch(reason):
        call.cache_miss_reason = reason
    call.service_tier = names.get(attributes.SERVICE_TIER)
    if error := names.get(attributes.ERROR):
        call.error = error if _ERROR_NAME.fullmatch(error) else "error"  # or it is a raw message
    elif span.HasField("status") and span.status.code == Status.STATUS_CODE_ERROR:
        call.error = "error"

    call.input_tokens = counts.get(attributes.INPUT_TOKENS)
    call.cache_read_tokens = counts.get(attributes.CACHE_READ_TOKENS)
    call.cache_write_tokens = counts.get(attributes.CACHE_WRITE_TOKENS)
    call.output_tokens = counts.get(attributes.OUTPUT_TOKENS)
    call.reasoning_tokens = counts.get(attributes.REASONING_TOKENS)
    if operation == "embeddings":
        if call.input_tokens is not None:
            call.output_tokens = call.output_tokens or 0
    else:
        call.context_tokens = counts.get(attributes.CONTEXT_TOKENS, call.input_tokens)
    if limit := counts.get(attributes.CONTEXT_LIMIT):
        call.context_limit, call.limit_source = limit, FROM_SETTING
    call.refusal_limit = counts.get(attributes.REFUSAL_LIMIT) or None
    call.context_window = counts.get(attributes.CONTEXT_WINDOW)
    call.max_output_tokens = counts.get(attributes.MAX_OUTPUT_TOKENS)
    call.cache_lifetime_seconds = counts.get(attributes.CACHE_LIFETIME_SECONDS)
    return call


def _read_outcomes(session_key: int, at_us: int, rest: dict[str, AnyValue]) -> list[Outcome]:
    outcomes = []
    for key, value in rest.items():
        if key.startswith(attributes.OUTCOME_PREFIX):
            figure = _scalar(value)
            if not isinstance(figure, int | float) or not abs(figure) <= attributes.MAX_OUTCOME:
                raise BadSpanError("an outcome is not a number within range")
            name = label(key.removeprefix(attributes.OUTCOME_PREFIX))
            outcomes.append(Outcome(session_key, name, at_us, float(figure)))
    return outcomes[: attributes.MAX_TAGS]


def _read_rest(call: Call, rest: dict[str, AnyValue], counts: dict[str, int]) -> None:
    tags: dict[str, str] = {}
    for key, value in rest.items():
        if key in _COUNTS:
            if (count := _as_number(key, value, MAX_TOKENS)) is not None:
                counts[key] = round(count)
        elif key == attributes.FINGERPRINT:
            packed = value.bytes_value
            call.fingerprint = packed if Fingerprint.unpack(packed) else None
        elif key == attributes.LINKS:
            call.links = Links.unpack(value.bytes_value)
        elif key.startswith(attributes.TAG_PREFIX):
            if len(tags) < attributes.MAX_TAGS:
                tags[label(key.removeprefix(attributes.TAG_PREFIX))] = label(_as_text(value))
        elif key == attributes.FIRST_CHUNK_SECONDS:
            if 0 <= (seconds := value.double_value or value.int_value) < _MAX_DURATION_NS / 1e9:
                call.first_chunk_us = round(seconds * 1e6)
        elif key == attributes.BILLED_PARTS:
            call.billed_parts = _checked_parts(value.string_value)
        elif key == attributes.PROVIDER_COST_USD:
            usd = _as_number(key, value, MAX_COST_USD)
            call.provider_cost_nano = None if usd is None else round(usd * NANO_PER_USD)
    call.tags = encode_tags(tags)


def _scalar(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    scalar = kind in ("string_value", "int_value", "double_value", "bool_value")
    return getattr(value, kind) if kind and scalar else None


def _as_text(value: AnyValue) -> str:
    return "" if (scalar := _scalar(value)) is None else str(scalar)


def _as_number(key: str, value: AnyValue, most: int) -> float | None:
    """Some SDKs send every number as a double or a string."""
    if (scalar := _scalar(value)) is None:
        return None
    try:
        if 0 <= (number := float(scalar)) <= most:
            return number
    except ValueError:
        pass
    raise BadSpanError(f"{key} is not a number from 0 to {most:,}")


def _checked_parts(encoded: str) -> str | None:
    try:
        parts = decode_parts(encoded)
    except (msgspec.DecodeError, RecursionError):
        raise BadSpanError(f"{attributes.BILLED_PARTS} is not a list of counts") from None
    counts = [count for part in parts for count in msgspec.structs.astuple(part)[1:]]
    if len(parts) > _MAX_PARTS or min(counts, default=0) < 0 or sum(counts) > 4 * MAX_TOKENS:
        raise BadSpanError(f"{attributes.BILLED_PARTS} has counts out of range")
    for part in parts:
        part.model = part.model and label(part.model)
    return msgspec.json.encode(parts).decode() if parts else None
