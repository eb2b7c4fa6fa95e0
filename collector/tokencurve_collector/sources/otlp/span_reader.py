"""Reads a span into a call, by the current `gen_ai.*` names. Dialects translate into those.

Each field's declaration in `model/` names the attribute that fills it. No other attribute is read
unless it is listed here or in a dialect, because other tools' spans carry prompt text.
"""

from functools import lru_cache
from typing import Any

from tokencurve.core import attributes
from tokencurve.core.attributes import MAX_TAGS
from tokencurve.core.caching import cache_rules
from tokencurve.core.model_limits import FROM_SETTING
from tokencurve.core.session_links import Links
from tokencurve_collector.model.call import CALL_FIELDS, Call, Outcome, encode_tags
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.series import AWAITED, SERIES_FIELDS, Series, series_of
from tokencurve_collector.model.uncounted import Reason, Uncounted
from tokencurve_collector.sources import value_limits
from tokencurve_collector.sources.otlp import dialects
from tokencurve_collector.sources.otlp.dialects.dialect import ELAPSED_SECONDS, OMITS_ZERO_READS
from tokencurve_collector.sources.otlp.failures import read_failure
from tokencurve_collector.sources.otlp.spans import (
    BadSpanError,
    Found,
    Origin,
    Scalar,
    Span,
    has_failed,
    name,
    number,
)
from tokencurve_collector.sources.otlp.values import READERS

_MAX_AHEAD_NS = _MAX_DURATION_NS = value_limits.WEEK_SECONDS * 10**9

# By attribute: the field that it fills, and the function that reads it.
_CALL_READERS = {f.attribute: (f.name, READERS[f.kind]) for f in CALL_FIELDS if f.attribute}
_SERIES_READERS = {f.attribute: (f.name, READERS[f.kind]) for f in SERIES_FIELDS if f.attribute}
_ALSO_READ = {attributes.SESSION_ID, attributes.LINKS, attributes.BACKGROUND, ELAPSED_SECONDS}
_LISTED = frozenset({*_CALL_READERS, *_SERIES_READERS, *_ALSO_READ, *dialects.KEYS})
_PREFIXES = (attributes.TAG_PREFIX, attributes.OUTCOME_PREFIX)


def read_span(span: Span, origin: Origin, now_ns: int) -> Call | Uncounted | list[Outcome]:
    """A span that is not a model call gives its outcomes, which most have none of."""
    given = span.attributes
    if attributes.OPERATION not in given and dialects.SIGNS.isdisjoint(given):
        return []
    scalar = origin.scalar
    found: Found = {}
    prefixed: Found = {}
    for key in given:
        if key in _LISTED:
            found[key] = scalar(given[key])
        elif key.startswith(_PREFIXES):
            prefixed[key] = scalar(given[key])

    if found.get(attributes.OPERATION) == attributes.OUTCOME:
        return _read_outcomes(span, origin, found, prefixed, now_ns)
    if origin.scope != attributes.SCOPE:
        dialects.translate(found, span, origin)
    if (operation := found.get(attributes.OPERATION)) not in dialects.MODEL_CALLS:
        return _read_uncounted(span, origin, now_ns) if operation == attributes.UNCOUNTED else []
    if attributes.ERROR in found or has_failed(span):
        read_failure(found, span)
    call = _read_call(span, origin, found, now_ns)
    _complete(call, found)
    if prefixed:
        if origin.scope == attributes.SCOPE:  # nested sessions can add up to more, unchecked
            prefixed = {key: prefixed[key] for key in sorted(prefixed)[:MAX_TAGS]}
        tags = _with_prefix(attributes.TAG_PREFIX, prefixed)
        call.tags = encode_tags({key: name("a tag", tags[key]) or "" for key in tags})
    return call


def _read_call(span: Span, origin: Origin, found: Found, now_ns: int) -> Call:
    span_id, start_ns = span.span_id, span.start_time_unix_nano
    if len(span_id) != 8 or len(trace_id := span.trace_id) != 16:
        raise BadSpanError("its trace id or span id has the wrong length")
    if not value_limits.is_plausible_time(start_ns // 1000, now_ns // 1000):
        raise BadSpanError(f"its start time is {value_limits.TIME_RANGE}")
    series = _series(origin.service, origin.scope, *map(found.get, _SERIES_READERS))
    duration_ns = span.end_time_unix_nano - start_ns
    call = Call(
        start_us=start_ns // 1000,
        span_id=int.from_bytes(span_id, signed=True),
        trace_id=trace_id,
        duration_us=min(duration_ns, _MAX_DURATION_NS) // 1000 if duration_ns > 0 else 0,
        series=series,
    )
    if len(parent := span.parent_span_id) == 8:
        call.parent_span_id = int.from_bytes(parent, signed=True) or None
    if (session_id := found.get(attributes.SESSION_ID, origin.session_id)) is not None:
        call.session_id, call.session_key = _session(series.service, session_id)
    for key, given in found.items():
        if key in _CALL_READERS:
            field, read = _CALL_READERS[key]
            setattr(call, field, read(key, given))
    return call


def _complete(call: Call, found: Found) -> None:
    """Fills the fields that follow from others, or from an attribute that is not stored."""
    series = call.series
    if series.operation == "embeddings":
        call.context_tokens = None
        if call.input_tokens is not None:
            call.output_tokens = call.output_tokens or 0
    elif attributes.CONTEXT_TOKENS not in found:
        call.context_tokens = call.input_tokens
    may_have_missed = OMITS_ZERO_READS in found and call.context_tokens and call.input_tokens
    if may_have_missed and cache_rules(series.provider, series.host, series.model).caches:
        call.cache_read_tokens = call.cache_read_tokens or 0
    if call.context_limit:
        call.limit_source = FROM_SETTING
    if type(links := found.get(attributes.LINKS)) is bytes:
        call.links = Links.unpack(links)
    if attributes.BACKGROUND in found and call.output_tokens is None and not call.error:
        call.set_series(series.changed(source=AWAITED))
    if ELAPSED_SECONDS in found and not call.duration_us:
        call.duration_us = round(
            (number(found[ELAPSED_SECONDS], value_limits.WEEK_SECONDS) or 0) * 1e6
        )
        call.start_us -= call.duration_us


@lru_cache(maxsize=4096, typed=True)
def _series(service: str, scope: str, *values: Scalar) -> Series:
    """`values` are those of the attributes in `_SERIES_READERS`."""
    names: dict[str, Any] = {
        field: read(key, given)
        for (key, (field, read)), given in zip(_SERIES_READERS.items(), values, strict=True)
    }
    if scope != attributes.SCOPE:
        endpoint = dialects.Endpoint(**{key: names[key] for key in dialects.Endpoint._fields})
        names |= endpoint.in_our_names()._asdict()
    names["model"] = names["model"] or names["request_model"]
    return series_of(
        service=name(attributes.SERVICE, service) or attributes.DEFAULT_SERVICE,
        source=name("the scope's name", scope) or "",
        **names,
    )


@lru_cache(maxsize=4096, typed=True)
def _session(service: str, given: Scalar) -> tuple[str, int] | tuple[None, None]:
    session_id = name(attributes.SESSION_ID, given)
    return (session_id, stable_key(service, session_id)) if session_id else (None, None)


def _read_outcomes(
    span: Span, origin: Origin, found: Found, prefixed: Found, now_ns: int
) -> list[Outcome]:
    service = name(attributes.SERVICE, origin.service) or attributes.DEFAULT_SERVICE
    named = (found[key] for key in dialects.SESSION_KEYS if key in found)
    _, session_key = _session(service, next(named, origin.session_id))
    if session_key is None:
        raise BadSpanError(f"an outcome has no {attributes.SESSION_ID}")
    at_us = min(span.start_time_unix_nano, now_ns + _MAX_AHEAD_NS) // 1000
    outcomes = []
    for key, figure in _with_prefix(attributes.OUTCOME_PREFIX, prefixed).items():
        if not isinstance(figure, int | float) or not abs(figure) <= attributes.MAX_OUTCOME:
            raise BadSpanError("an outcome is not a number within range")
        outcomes.append(Outcome(session_key, key, at_us, float(figure)))
    return outcomes


def _read_uncounted(span: Span, origin: Origin, now_ns: int) -> Uncounted:
    given = span.attributes
    kind, what = (
        name(key, origin.scalar(given[key])) if key in given else None
        for key in (attributes.UNCOUNTED_KIND, attributes.UNCOUNTED_NAME)
    )
    if not what or kind not in (Reason.API, Reason.ENDPOINT):
        raise BadSpanError("it does not say what traffic is uncounted")
    service = name(attributes.SERVICE, origin.service) or attributes.DEFAULT_SERVICE
    return Uncounted(service, Reason(kind), what, min(span.start_time_unix_nano, now_ns) // 1000)


def _with_prefix(prefix: str, prefixed: Found) -> Found:
    keys = [key for key in prefixed if key.startswith(prefix)]
    if len(keys) > MAX_TAGS:
        raise BadSpanError(f"it has more than {MAX_TAGS} {prefix}* attributes")
    return {name("an attribute's name", key[len(prefix) :]) or "": prefixed[key] for key in keys}
