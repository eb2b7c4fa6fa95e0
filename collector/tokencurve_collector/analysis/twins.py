"""Counts a call once when several spans report it."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import astuple

from tokencurve.attributes import SCOPE
from tokencurve.limits import FROM_SETTING
from tokencurve_collector.calls import Call, decode_tags, encode_tags, series_of, stable_key

# Each instrumentation reads the clock at a slightly different point, and some round it.
_NESTING_SLACK_US = 100_000
_OVERLAP_SLACK_US = 2000

_COUNTS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "context_tokens",
)
_DETAILS = (
    "first_chunk_us",
    "response_id",
    "previous_response_id",
    "service_tier",
    "billed_parts",
    "provider_cost_nano",
    "max_output_tokens",
    "context_window",
)


def settle(calls: Sequence[Call]) -> list[Call]:
    """The calls that count. Each takes on what only the spans that it supersedes knew."""
    groups: dict[object, list[Call]] = defaultdict(list)
    by_id: dict[tuple[bytes, int | None], Call] = {}
    children: dict[tuple[bytes, int | None], list[Call]] = defaultdict(list)
    several_sources = len({call.series.source for call in calls}) > 1
    for call in calls:
        by_id[call.trace_id, call.span_id] = call
        if call.parent_span_id is not None:
            children[call.trace_id, call.parent_span_id].append(call)
        if several_sources:
            groups[call.trace_id, call.output_tokens].append(call)
            if call.response_id:
                groups[call.response_id].append(call)
    if not several_sources and not any(parent in by_id for parent in children):
        return list(calls)

    gone: set[tuple[int, int]] = set()
    # The richest first, so that a parent meets its children as they will finally stand.
    for call in sorted(calls, key=_rank, reverse=True):
        if call.series.source == SCOPE:
            continue
        own = children.get((call.trace_id, call.span_id), [])
        own = [child for child in own if child.position not in gone]
        if len(own) > 1 and _is_sum_of(call, own):
            for child in own:
                _inherit_names(child, call)
            heirs = own
        else:
            related = [
                *own,
                *filter(None, [by_id.get((call.trace_id, call.parent_span_id))]),
                *groups.get((call.trace_id, call.output_tokens), ()),
                *groups.get(call.response_id, ()),
            ]
            twins = [
                other for other in related if other.position not in gone and _outranks(other, call)
            ]
            if not twins:
                continue
            heirs = [min(twins, key=lambda twin: abs(twin.start_us - call.start_us))]
            _absorb(heirs[0], call)
        gone.add(call.position)
        for heir in heirs:
            if heir.parent_span_id == call.span_id:
                heir.parent_span_id = call.parent_span_id
                children[heir.trace_id, heir.parent_span_id].append(heir)
    return [call for call in calls if call.position not in gone]


def _rank(call: Call) -> tuple[bool, int, int]:
    """The span nearest the wire stands for the call, whichever arrives first."""
    return call.series.source == SCOPE, -call.duration_us, call.span_id


def _outranks(richer: Call, poorer: Call) -> bool:
    """Whether the two are one call, and `richer` is the span to keep."""
    if _rank(richer) <= _rank(poorer) or not _is_same_kind(richer, poorer):
        return False
    is_family = richer.trace_id == poorer.trace_id and (
        richer.parent_span_id == poorer.span_id or poorer.parent_span_id == richer.span_id
    )
    same_source = richer.series.source == poorer.series.source
    ids = {richer.response_id, poorer.response_id}
    same_response = len(ids) == 1 and None not in ids
    if not is_family and (same_source or (len(ids) == 2 and None not in ids)):
        return False
    if not (_holds(richer, poorer) or _holds(poorer, richer)):
        return False
    if richer.output_tokens is None or poorer.output_tokens is None:
        return is_family or same_response or richer.output_tokens == poorer.output_tokens
    if richer.output_tokens != poorer.output_tokens:
        return False
    return same_response or (is_family and not same_source) or _agree_on_input(richer, poorer)


def _is_same_kind(one: Call, other: Call) -> bool:
    return (one.series.operation == "embeddings") == (other.series.operation == "embeddings")


def _holds(outer: Call, inner: Call) -> bool:
    return (
        outer.start_us - _NESTING_SLACK_US <= inner.start_us <= outer.end_us + _OVERLAP_SLACK_US
        and outer.start_us - _OVERLAP_SLACK_US <= inner.end_us <= outer.end_us + _NESTING_SLACK_US
    )


def _agree_on_input(one: Call, other: Call) -> bool:
    """Some instrumentations leave cached tokens out of the input."""
    if one.input_tokens is None or other.input_tokens is None:
        return True
    return any(
        whole.fresh_input_tokens == part.input_tokens or whole.input_tokens == part.input_tokens
        for whole, part in ((one, other), (other, one))
    )


def _is_sum_of(parent: Call, children: list[Call]) -> bool:
    inputs = sum(child.input_tokens or 0 for child in children)
    outputs = sum(child.output_tokens or 0 for child in children)
    totals = (parent.input_tokens or 0, parent.output_tokens or 0)
    return parent.input_tokens is not None and totals == (inputs, outputs)


def _absorb(kept: Call, gone: Call) -> None:
    exact = kept.series.source == SCOPE
    for name in (*_COUNTS, *_DETAILS):
        ours, theirs = getattr(kept, name), getattr(gone, name)
        if ours is None:
            setattr(kept, name, theirs)
        elif theirs and name in _COUNTS and not exact:
            setattr(kept, name, max(ours, theirs))
    if gone.limit_source == FROM_SETTING != kept.limit_source:
        kept.context_limit, kept.limit_source = gone.context_limit, FROM_SETTING
    _inherit_names(kept, gone)


def _inherit_names(kept: Call, gone: Call) -> None:
    names = zip(astuple(kept.series)[1:], astuple(gone.series)[1:], strict=True)
    kept.series = series_of(*(ours or theirs for ours, theirs in names))
    kept.series_key = kept.series.key
    if gone.session_id and (kept.session_id is None or kept.inferred):
        kept.session_id, kept.inferred = gone.session_id, None
        kept.session_key = stable_key(kept.series.service, gone.session_id)
    if gone.tags:
        kept.tags = encode_tags(decode_tags(gone.tags) | decode_tags(kept.tags))
