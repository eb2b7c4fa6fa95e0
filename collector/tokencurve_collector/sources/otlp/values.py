"""Checks a span's attribute, and converts it to the value of the field that it fills."""

from collections.abc import Callable
from typing import Any

import msgspec

from tokencurve.core.attributes import MAX_COST_USD
from tokencurve.core.fingerprint import Fingerprint
from tokencurve_collector.model.call import NANO_PER_USD, decode_parts, encode_parts
from tokencurve_collector.model.fields import Kind
from tokencurve_collector.sources import value_limits
from tokencurve_collector.sources.otlp.spans import (
    BadSpanError,
    Scalar,
    billed_number,
    name,
    number,
    setting,
    token_count,
)


def _duration_us(_: str, seconds: Scalar) -> int | None:
    figure = number(seconds, value_limits.WEEK_SECONDS)
    return None if figure is None else round(figure * 1e6)


def _money_nano(key: str, usd: Scalar) -> int | None:
    figure = billed_number(key, usd, MAX_COST_USD)
    return None if figure is None else round(figure * NANO_PER_USD)


def _fingerprint(_: str, packed: Scalar) -> bytes | None:
    return packed if type(packed) is bytes and Fingerprint.unpack(packed) else None


def _billed_parts(key: str, encoded: Scalar) -> str | None:
    if encoded is None:
        return None
    try:
        parts = decode_parts(str(encoded))
    except (msgspec.DecodeError, RecursionError):
        raise BadSpanError(f"{key} is not a list of counts") from None
    if not value_limits.are_plausible_parts(parts):
        raise BadSpanError(f"{key} has too many parts, or counts out of range")
    for part in parts:
        part.model = name(key, part.model)
    return encode_parts(parts) if parts else None


# Each takes the attribute's name, for its error message, and the attribute's value.
READERS: dict[Kind, Callable[[str, Scalar], Any]] = {
    Kind.NAME: name,
    Kind.CODE: lambda _, given: value_limits.error_name(given),
    Kind.TOKENS: token_count,
    Kind.NUMBER: lambda _, given: setting(given),
    Kind.LIMIT: lambda _, given: setting(given) or None,
    Kind.DURATION: _duration_us,
    Kind.MONEY: _money_nano,
    Kind.FINGERPRINT: _fingerprint,
    Kind.PARTS: _billed_parts,
}
