"""Sorts a session's calls into threads, so that a side call does not saw the growth curve."""

from typing import NamedTuple

import msgspec

from tokencurve import headroom
from tokencurve.fingerprint import Fingerprint
from tokencurve_collector.analysis.prompts import Change, History, compare
from tokencurve_collector.calls import Call


class Thread(msgspec.Struct, array_like=True, gc=False):
    """What the next call needs to know of those before it. Stored by position: append only."""

    number: int
    model: str | None = None
    turns: int = 0
    ended_us: int = 0
    fingerprint: bytes | None = None
    context_tokens: int | None = None
    context_limit: int | None = None
    growth_tokens: float | None = None
    headroom_tokens: int | None = None
    turns_left: int | None = None
    level: str | None = None
    # An episode runs from the first warning until the context is cut back.
    episode: int = 0
    episode_severity: int = 0
    episode_fill: float = 0.0

    @property
    def fill(self) -> float | None:
        return headroom.fill(self.context_tokens, self.context_limit)


class Link(NamedTuple):
    """A call's tie to the thread that it continues."""

    thread: Thread
    model_changed: bool = False
    tools_changed: bool = False
    system_changed: bool = False
    change: Change | None = None  # None without two fingerprints to compare


def requested_model(call: Call) -> str | None:
    """A failed call has no served model, so threads go by the one asked for."""
    return call.series.request_model or call.series.model


def find_link(threads: list[Thread], call: Call) -> Link | None:
    """`threads` are in order of last use. None means that the call starts a new one."""
    prompt = Fingerprint.unpack(call.fingerprint) if call.fingerprint else None
    model = requested_model(call)
    best, best_rank = None, (False, False, -1)
    for thread in reversed(threads):
        earlier = Fingerprint.unpack(thread.fingerprint) if prompt and thread.fingerprint else None
        if not (prompt and earlier and prompt.key_id == earlier.key_id):
            if thread.model == model and best is None:
                best = Link(thread)
                if prompt is None:
                    break
            continue
        change = Change(History.KEPT, 1.0) if prompt.server_held else compare(earlier, prompt)
        link = Link(
            thread,
            thread.model != model,
            earlier.tools != prompt.tools,
            earlier.system != prompt.system,
            change,
        )
        differences = link.model_changed + link.tools_changed + link.system_changed
        grew = prompt.server_held or prompt.message_count > earlier.message_count
        extended = change.history == History.KEPT and grew
        if extended and not differences:
            return link
        if not extended and thread.ended_us > call.start_us:
            continue  # it runs beside that thread, so it cannot be built on its reply
        carried = change.history > History.REPLACED
        # One difference is a changed setting. Two are another agent, or a request for a title,
        # as is a question about the history that adds nothing to it.
        if differences and not (
            differences == 1 and carried and (grew or change.history < History.SWAPPED)
        ):
            continue
        if (rank := (carried, not differences, change.history)) > best_rank:
            best, best_rank = link, rank
    return best
