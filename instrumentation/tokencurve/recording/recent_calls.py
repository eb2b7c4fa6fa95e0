"""Remembers the calls counted lately, so that an app's record() does not count one again.

Apps report calls by hand for as long as their client is not covered, and often afterwards.
"""

import re
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tokencurve.core import attributes
from tokencurve.core.model_names import ModelName, provider_name, read_model_name, standard_name
from tokencurve.formats.reply import Reply

# An app reports a call as it ends, or a batch's results as it goes through them.
_MAX_AGE_SECONDS = 60
_MAX_REMEMBERED = 10_000
_MAX_ALIKE = 1000
_DATE = r"20\d\d-?\d\d-?\d\d|\b\d{4}\b"  # as in 2025-08-07, 20250929 and 2407


class _Counted(NamedTuple):
    models: tuple[str | None, str | None]  # as requested, and as answered
    provider: str | None  # None at a host that may be anyone's gateway
    response_id: str | None
    until: float
    needs_same_id: bool

    def may_be(self, model: str, provider: str | None, response_id: str | None) -> bool:
        return (
            time.monotonic() < self.until
            and _agree(self.provider, provider)
            and _agree(self.response_id, response_id)
            and not (self.needs_same_id and response_id is None)
            and _is_same_model(model, [name for name in self.models if name])
        )


# By session and counts.
_recent: OrderedDict[tuple[object, ...], list[_Counted]] = OrderedDict()


def remember(call: Mapping[str, Any], *, needs_same_id: bool) -> None:
    """Takes the attributes of a call that has ended.

    With `needs_same_id`, only a record() that gives its response id can be a repeat of it.
    """
    counts = call.get(attributes.INPUT_TOKENS), call.get(attributes.OUTPUT_TOKENS)
    if not any(counts) or (needs_same_id and not call.get(attributes.RESPONSE_ID)):
        return
    provider = call[attributes.PROVIDER]
    counted = _Counted(
        models=(call.get(attributes.REQUEST_MODEL), call.get(attributes.RESPONSE_MODEL)),
        provider=None if provider == call[attributes.HOST] else provider,
        response_id=call.get(attributes.RESPONSE_ID),
        until=time.monotonic() + _MAX_AGE_SECONDS,
        needs_same_id=needs_same_id,
    )
    key = (call.get(attributes.SESSION_ID), *counts)
    alike = _recent.pop(key, [])
    alike.append(counted)
    if len(alike) > _MAX_ALIKE or alike[0].until < time.monotonic():
        del alike[:1]
    _recent[key] = alike
    if len(_recent) > _MAX_REMEMBERED:
        _recent.popitem(last=False)


def take(call: Mapping[str, Any], reply: Reply) -> bool:
    """True if such a call was counted lately. Each is taken once."""
    key = (call.get(attributes.SESSION_ID), reply.input_tokens, reply.output_tokens)
    if not ((alike := _recent.get(key)) and (model := call.get(attributes.REQUEST_MODEL))):
        return False
    provider = call[attributes.PROVIDER]
    provider = None if provider == "unknown" else provider_name(provider)
    for counted in alike.copy():
        if counted.may_be(model, provider, reply.response_id):
            with suppress(ValueError):  # another thread has taken it
                alike.remove(counted)
                return True
    return False


def forget() -> None:
    _recent.clear()


def _agree(one: str | None, other: str | None) -> bool:
    return one is None or other is None or one == other


def _is_same_model(reported: str, counted: list[str]) -> bool:
    """One name may have a date, a region or a gateway's prefix that the other lacks."""
    name, *others = map(read_model_name, (reported, *counted))
    if not all(_agree(_date(name), _date(other)) for other in others):
        return False
    return _undated(name) in map(_undated, others)


def _undated(name: ModelName) -> tuple[str, str | None]:
    return standard_name(name.bare), name.variant


def _date(name: ModelName) -> str | None:
    found = re.search(_DATE, name.bare)
    return found[0].replace("-", "") if found else None
