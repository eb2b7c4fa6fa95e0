"""Says which conversation the calls in a block of code belong to, and how they are tagged."""

import math
from bisect import bisect
from collections.abc import Sequence
from hashlib import blake2s
from itertools import accumulate
from typing import Never

from tokencurve.core import attributes
from tokencurve.core.attributes import label
from tokencurve.recording import tagging, usage
from tokencurve.recording.scope import Block, current_scope


class session(Block):
    """Put the calls made inside a `with` block or a decorated function in one conversation.

    `session_id` names one conversation or agent run. `strategy` says how the app builds its
    prompt, and each further keyword is a tag. An inner block inherits what it leaves out.

    `with session(…) as usage` gives the conversation's totals in this process, those of earlier
    blocks with the same id included. With no id, it gives the totals of the block's own calls.
    """

    def __init__(
        self, session_id: object = None, /, *, strategy: str | None = None, **tags: object
    ) -> None:
        if "session_id" in tags:
            raise TypeError("Give the session id as the first argument: session(chat_id).")
        self._attributes = tagging.to_attributes(tags, "session()")
        for name, value in ((attributes.SESSION_ID, session_id), (attributes.STRATEGY, strategy)):
            if value is not None and (text := str(value)):  # empty, as from a missing header
                self._attributes[name] = label(text)

    def __enter__(self) -> usage.Usage:
        if session_id := self._attributes.get(attributes.SESSION_ID):
            current_scope.set(self._scope())
            return usage.of(session_id)
        key = object()
        current_scope.set(self._scope(key))
        return usage.of(key)


class tags(Block):
    """Tag the calls made inside a `with` block or a decorated function, in a session or not.

    Each keyword is a tag, such as `tags(feature="title")`. It replaces an outer tag of that name.
    """

    def __init__(self, /, *unnamed: Never, **tags: object) -> None:
        if unnamed:
            raise TypeError('tags() takes keywords, such as tags(feature="title") or tags(**mine).')
        self._attributes = tagging.to_attributes(tags, "tags()")


def assign(
    session_id: object,
    strategies: Sequence[str],
    *,
    weights: Sequence[float] | None = None,
    experiment: str | None = None,
) -> str:
    """Pick one of `strategies` for a session, and the same one in every process.

    Shares are even, or follow `weights`. Each `experiment` name splits the sessions afresh.
    """
    if isinstance(strategies, str) or not strategies:
        raise ValueError('assign() needs a list of strategies, such as ["replay", "hybrid"].')
    shares = [1] * len(strategies) if weights is None else weights
    if len(shares) != len(strategies) or min(shares) < 0 or not 0 < sum(shares) < math.inf:
        raise ValueError("assign() needs one weight of 0 or more a strategy, such as [9, 1].")
    name = label(str(session_id)) + (f"\0{label(experiment)}" if experiment else "")
    # 53 bits, which is as many as a float holds exactly.
    draw = int.from_bytes(blake2s(name.encode(), digest_size=8).digest()) >> 11
    bounds = list(accumulate(shares))
    return strategies[bisect(bounds, draw / 2**53 * bounds[-1])]
