"""Remembers the calls counted lately, so that an app's record() does not count one again.

Apps report calls by hand for as long as their client is not covered, and often afterwards.
"""

import time
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokencurve.core import attributes

# An app reports a call as it ends, or a batch's results as it goes through them.
_MAX_AGE_SECONDS = 60
_MAX_REMEMBERED = 10_000


class _Alike(NamedTuple):
    """Calls with the same session and counts."""

    calls: int
    models: tuple[str, ...]
    until: float


_recent: OrderedDict[tuple[object, ...], _Alike] = OrderedDict()


def remember(call: Mapping[str, Any]) -> None:
    """Takes the attributes of a call that has ended."""
    counts = call.get(attributes.INPUT_TOKENS), call.get(attributes.OUTPUT_TOKENS)
    if not any(counts):
        return
    key, now = (call.get(attributes.SESSION_ID), *counts), time.monotonic()
    models = call.get(attributes.REQUEST_MODEL), call.get(attributes.RESPONSE_MODEL)
    earlier = _recent.pop(key, None)
    calls = earlier.calls + 1 if earlier and now < earlier.until else 1
    _recent[key] = _Alike(calls, tuple(filter(None, models)), now + _MAX_AGE_SECONDS)
    if len(_recent) > _MAX_REMEMBERED:
        _recent.popitem(last=False)


def take(call: Mapping[str, Any], input_tokens: int | None, output_tokens: int | None) -> bool:
    """True if such a call was counted lately. Each is taken once."""
    key = (call.get(attributes.SESSION_ID), input_tokens, output_tokens)
    alike, model = _recent.get(key), call.get(attributes.REQUEST_MODEL)
    if not (alike and model and alike.calls and time.monotonic() < alike.until):
        return False
    # One name may have a date or a region that the other lacks.
    if is_same_model := any(model in name or name in model for name in alike.models):
        _recent[key] = alike._replace(calls=alike.calls - 1)
    return is_same_model


def forget() -> None:
    _recent.clear()
