"""Says why a sender's spans or logs gave no call. It keeps names, and never a value."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tokencurve.core import attributes
from tokencurve.core.attributes import label
from tokencurve_collector.model.uncounted import Reason, Uncounted
from tokencurve_collector.sources.otlp import dialects
from tokencurve_collector.sources.otlp.spans import Encoding, Origin, Span

_USAGE = r"(input|output|prompt|completion|total)[._]?token|token[._]?(count|usage)"
_CALL_KEY = re.compile(rf"{_USAGE}|^(gen_ai|llm|ai)\..*model", re.IGNORECASE)
_CALL_RECORD = re.compile(_USAGE.encode(), re.IGNORECASE)
# Such a span may repeat the model or the usage of the calls under it.
_WRAPPER = re.compile(r"agent|workflow|tool|chain|task|retriev", re.IGNORECASE)


def of_sender(origin: Origin, reason: Reason, now_ns: int) -> Uncounted:
    return Uncounted(label(origin.service), reason, label(origin.scope), now_ns // 1000)


def reason_for_spans(spans: Iterable[Any], encoding: Encoding) -> Reason:
    for encoded in map(bytes, spans):
        if b"oken" in encoded or b"odel" in encoded:  # which spares ordinary spans a second parse
            with suppress(ValueError):
                if _looks_like_a_call(encoding.span(encoded), encoding):
                    return Reason.UNREADABLE
    return Reason.NO_CALLS


def reason_for_logs(records: Iterable[Any]) -> Reason:
    for encoded in map(bytes, records):
        if b"oken" in encoded and _CALL_RECORD.search(encoded):
            return Reason.LOGS
    return Reason.NO_CALLS


def _looks_like_a_call(span: Span, encoding: Encoding) -> bool:
    given = span.attributes
    if not dialects.KIND_KEYS.isdisjoint(given):  # its tool has said that it is something else
        return False
    operation = attributes.OPERATION in given and encoding.scalar(given[attributes.OPERATION])
    return not _WRAPPER.search(str(operation or span.name)) and any(map(_CALL_KEY.search, given))
