"""The record of one call, as it flows from a source to the database and the reports.

To add a field: declare it on `StoredCall`, add its column in a migration, and fill it.
"""

import struct
from typing import Annotated, Any

import msgspec
from msgspec.structs import astuple

from tokencurve.core import attributes, headroom
from tokencurve.core.billed_parts import BilledPart
from tokencurve.core.money import NANO_PER_USD as NANO_PER_USD
from tokencurve.core.session_links import Links
from tokencurve_collector.model.fields import Field, Kind, Merge, SetBy, declared_fields
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.series import Series

# The cache verdict of a call whose miss, if it is one, has no cause that can be seen.
UNKNOWN_CAUSE = "unknown"


def _count(attribute: str) -> Field:
    return Field(Kind.TOKENS, attribute, Merge.LARGER)


def _own(kind: Kind, attribute: str | None = None, export: str | bool = True) -> Field:
    return Field(kind, attribute, Merge.OWN, export=export)


def _derived(kind: Kind, export: bool = True) -> Field:
    return Field(kind, set_by=SetBy.SESSION, export=export)


_COST = Field(Kind.MONEY, set_by=SetBy.PRICING, export=False)


class StoredCall(msgspec.Struct, gc=False):
    """Each field is a column of the calls table."""

    # Which call it is, and when it ran.
    start_us: Annotated[int, _own(Kind.TIME, export="timestamp")]
    span_id: Annotated[int, _own(Kind.SPAN_ID)]
    series_key: Annotated[int, _own(Kind.KEY)] = 0
    trace_id: Annotated[bytes, _own(Kind.TRACE_ID)] = b""
    duration_us: Annotated[int, _own(Kind.DURATION)] = 0
    parent_span_id: Annotated[int | None, _own(Kind.SPAN_ID)] = None
    # The duplicate spans under it, so that their own children are recognised later.
    superseded_ids: Annotated[bytes | None, _own(Kind.SPAN_IDS)] = None
    # From a log with no times, so that `start_us` only keeps the order.
    undated: Annotated[bool | None, _own(Kind.FLAG)] = None
    # Its place in its session, where the sender's clock was wrong. See ingest/clock_skew.py.
    corrected_start_us: Annotated[int | None, _own(Kind.TIME, export="corrected_timestamp")] = None
    first_chunk_us: Annotated[int | None, Field(Kind.DURATION, attributes.FIRST_CHUNK_SECONDS)] = (
        None
    )

    # Whose call it is. `inferred` means that the collector found the session, not the app.
    session_key: Annotated[int | None, _own(Kind.KEY)] = None
    session_id: Annotated[str | None, _own(Kind.NAME)] = None
    inferred: Annotated[bool | None, _own(Kind.FLAG, export="session_inferred")] = None
    tags: Annotated[str | None, _own(Kind.TAGS)] = None

    # The request.
    previous_response_id: Annotated[
        str | None, Field(Kind.NAME, attributes.PREVIOUS_RESPONSE_ID)
    ] = None
    fingerprint: Annotated[bytes | None, _own(Kind.FINGERPRINT, attributes.FINGERPRINT)] = None
    max_output_tokens: Annotated[int | None, Field(Kind.NUMBER, attributes.MAX_OUTPUT_TOKENS)] = (
        None
    )
    context_window: Annotated[int | None, Field(Kind.NUMBER, attributes.CONTEXT_WINDOW)] = None
    cache_lifetime_seconds: Annotated[
        int | None, Field(Kind.NUMBER, attributes.CACHE_LIFETIME_SECONDS)
    ] = None

    # The reply.
    response_id: Annotated[str | None, Field(Kind.NAME, attributes.RESPONSE_ID)] = None
    error: Annotated[str | None, _own(Kind.CODE, attributes.ERROR)] = None
    refusal_limit: Annotated[int | None, Field(Kind.LIMIT, attributes.REFUSAL_LIMIT)] = None
    cache_miss_reason: Annotated[str | None, _own(Kind.CODE, attributes.CACHE_MISS_REASON)] = None

    # Its usage. Input includes cache reads and writes, and output includes reasoning.
    input_tokens: Annotated[int | None, _count(attributes.INPUT_TOKENS)] = None
    cache_read_tokens: Annotated[int | None, _count(attributes.CACHE_READ_TOKENS)] = None
    cache_write_tokens: Annotated[int | None, _count(attributes.CACHE_WRITE_TOKENS)] = None
    output_tokens: Annotated[int | None, _count(attributes.OUTPUT_TOKENS)] = None
    reasoning_tokens: Annotated[int | None, _count(attributes.REASONING_TOKENS)] = None
    context_tokens: Annotated[int | None, _count(attributes.CONTEXT_TOKENS)] = None
    billed_parts: Annotated[str | None, _own(Kind.PARTS, attributes.BILLED_PARTS)] = None
    service_tier: Annotated[str | None, Field(Kind.NAME, attributes.SERVICE_TIER)] = None
    inference_geo: Annotated[str | None, Field(Kind.NAME, attributes.INFERENCE_GEO)] = None
    provider_cost_nano: Annotated[int | None, Field(Kind.MONEY, attributes.PROVIDER_COST_USD)] = (
        None
    )

    # A limit that the app set stands. Any other is replaced whenever the session is derived.
    context_limit: Annotated[int | None, _own(Kind.LIMIT, attributes.CONTEXT_LIMIT)] = None
    limit_source: Annotated[str | None, _own(Kind.NAME)] = None

    # Its cost. The amounts are zero while the source is None, which means unpriced.
    cost_source: Annotated[str | None, Field(Kind.NAME, set_by=SetBy.PRICING)] = None
    fresh_input_nano: Annotated[int, _COST] = 0
    cache_read_nano: Annotated[int, _COST] = 0
    cache_write_nano: Annotated[int, _COST] = 0
    visible_output_nano: Annotated[int, _COST] = 0
    reasoning_nano: Annotated[int, _COST] = 0
    other_nano: Annotated[int, _COST] = 0
    saving_nano: Annotated[int, _COST] = 0  # against having no cache, net of the write premium

    # Its place in its session.
    thread: Annotated[int | None, _derived(Kind.NUMBER)] = None
    turn: Annotated[int | None, _derived(Kind.NUMBER)] = None
    headroom_level: Annotated[str | None, _derived(Kind.NAME)] = None
    turns_left: Annotated[int | None, _derived(Kind.NUMBER)] = None
    cache_verdict: Annotated[str | None, _derived(Kind.NAME)] = None
    # Tokens that could have been read from the cache, and were paid for again.
    missed_tokens: Annotated[int | None, _derived(Kind.TOKENS)] = None
    # What those cost beyond a read: avoidable if the cause is known, and unexplained if not.
    avoidable_nano: Annotated[int | None, _derived(Kind.MONEY)] = None
    unexplained_nano: Annotated[int | None, _derived(Kind.MONEY)] = None
    # Of what the previous turn wrote to the cache, the tokens that this one read.
    reread_tokens: Annotated[int | None, _derived(Kind.TOKENS, export=False)] = None


CALL_FIELDS = declared_fields(StoredCall)
CALL_COLUMNS = StoredCall.__struct_fields__


def column_values(call: StoredCall) -> tuple[Any, ...]:
    """In the order of CALL_COLUMNS. `Call(*values, series=...)` makes the call again."""
    return astuple(call)[: len(CALL_COLUMNS)]  # a subclass's own fields come after the columns


def fields_set_by(step: SetBy) -> tuple[str, ...]:
    return tuple(field.name for field in CALL_FIELDS if field.set_by is step)


class Call(StoredCall, gc=False, kw_only=True):
    """A stored call, with its series and what it carries only until it is stored."""

    series: Series
    links: Links | None = None
    # When it ended by the collector's clock; set only where the sender's is slow.
    corrected_end_us: int | None = None

    def __post_init__(self) -> None:
        self.series_key = self.series.key

    def set_series(self, series: Series) -> None:
        self.series, self.series_key = series, series.key

    def set_session(self, session_id: str, *, inferred: bool = False) -> int:
        """Returns the session's key."""
        self.session_id, self.inferred = session_id, inferred or None
        self.session_key = stable_key(self.series.service, session_id)
        return self.session_key

    def set_miss_cost(self, nano: int) -> None:
        if self.cache_verdict == UNKNOWN_CAUSE:
            self.unexplained_nano = nano
        else:
            self.avoidable_nano = nano

    @property
    def span_ids(self) -> list[int]:
        """Its own, and those of the spans that it stands for."""
        packed = self.superseded_ids or b""
        return [self.span_id, *struct.unpack(f">{len(packed) // 8}q", packed)]

    @property
    def end_us(self) -> int:
        return self.start_us + self.duration_us

    @property
    def position(self) -> tuple[int, int]:
        """Identifies the call, and is its key in the table."""
        return self.start_us, self.span_id

    @property
    def order(self) -> tuple[int, ...]:
        """Sorts a session's calls into the order in which they were made."""
        if self.corrected_start_us is None:
            return self.start_us, self.span_id
        return self.corrected_start_us, self.start_us, self.span_id

    @property
    def costs_nano(self) -> tuple[int, int, int, int, int, int]:
        return (
            self.fresh_input_nano,
            self.cache_read_nano,
            self.cache_write_nano,
            self.visible_output_nano,
            self.reasoning_nano,
            self.other_nano,
        )

    @property
    def cost_usd(self) -> float | None:
        return sum(self.costs_nano) / NANO_PER_USD if self.cost_source else None

    @property
    def fresh_input_tokens(self) -> int | None:
        if self.input_tokens is None:
            return None
        cached = (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)
        return max(self.input_tokens - cached, 0)

    @property
    def visible_output_tokens(self) -> int | None:
        if self.output_tokens is None:
            return None
        return max(self.output_tokens - (self.reasoning_tokens or 0), 0)

    @property
    def fill(self) -> float | None:
        return headroom.fill(self.context_tokens, self.context_limit)

    @property
    def inconsistent(self) -> bool:
        """A part is larger than its whole, which some hosts really report."""
        cached = (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)
        return cached > (self.input_tokens or 0) or (self.reasoning_tokens or 0) > (
            self.output_tokens or 0
        )

    @property
    def refused(self) -> bool:
        return attributes.is_refusal(self.error)


class Outcome(msgspec.Struct, gc=False):
    """A figure that the app gave to `outcome()`."""

    session_key: int
    name: str
    at_us: int
    figure: float


decode_parts = msgspec.json.Decoder(list[BilledPart]).decode
_tags_decoder = msgspec.json.Decoder(dict[str, str])


def encode_parts(parts: list[BilledPart]) -> str:
    return msgspec.json.encode([part.given() for part in parts]).decode()


def encode_tags(tags: dict[str, str]) -> str | None:
    return msgspec.json.encode(tags, order="sorted").decode() if tags else None


def decode_tags(stored: str | None) -> dict[str, str]:
    return _tags_decoder.decode(stored) if stored else {}
