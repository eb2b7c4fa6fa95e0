"""Counts a request and its retries as one call, for clients that retry above our hooks.

A failure that may pass is held back for a while. If the same caller then sends the same request,
that attempt takes its place. Otherwise it is stored as a failed call.
"""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from tokencurve.core.attributes import SESSION_ID
from tokencurve.core.prompt import utf8
from tokencurve.formats.reply import Reply
from tokencurve.recording.calls import Call, open_calls
from tokencurve.recording.scope import current_scope

# Clients pause for a second or two, and double that each time, up to about a minute.
_FIRST_WAIT_SECONDS, _MAX_WAIT_SECONDS = 8, 90
# More than a client makes by default. A loop that never gives up must still show its failures.
_MAX_ATTEMPTS = 10
_MAX_HELD = 1000
_CHECK_SECONDS = 1


class _Held(NamedTuple):
    call: Call
    read: Callable[[], Reply]
    until: float

    def end(self) -> None:
        self.call.end(self.read)


_held: dict[Hashable, _Held] = {}
_expiry_running = threading.Lock()


def may_be_retried(status: int) -> bool:
    return status >= 500 or status in (408, 409, 429)


def hold(
    call: Call, url: str, content: object, read: Callable[[], Reply], pause_seconds: float = 0
) -> None:
    """`pause_seconds` is how long the server asked the client to wait."""
    call.end_attempt()
    wait_seconds = min(_FIRST_WAIT_SECONDS * 2**call.retries + pause_seconds, _MAX_WAIT_SECONDS)
    held = _Held(call, read, time.monotonic() + wait_seconds)
    is_full = call.retries + 1 >= _MAX_ATTEMPTS or len(_held) >= _MAX_HELD
    if is_full or _held.setdefault(_key(url, content), held) is not held:
        held.end()
        return
    open_calls[call] = held.end
    _start_expiry()


def replace_failed_attempt(call: Call, url: str, content: object) -> None:
    if _held and (held := _held.pop(_key(url, content), None)):
        call.replace(held.call)


def end_held(before: float = float("inf")) -> None:
    for key, held in _held.copy().items():
        if held.until < before:
            _held.pop(key, None)
            held.end()


def _key(url: str, content: object) -> Hashable:
    task = None
    if asyncio := sys.modules.get("asyncio"):
        with suppress(RuntimeError):  # no loop is running
            task = asyncio.current_task()
    digest = xxh3_64_intdigest(content if isinstance(content, bytes) else utf8(str(content)))
    session_id = current_scope.get().attributes.get(SESSION_ID)
    # Not its id, which the next thread or task takes over once this one has ended.
    caller = weakref.ref(task or threading.current_thread())
    return caller, session_id, url, digest


def _start_expiry() -> None:
    if _held and _expiry_running.acquire(blocking=False):
        try:
            threading.Thread(target=_expire, name="tokencurve-retries", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting, which ends the held calls too
            _expiry_running.release()


def _expire() -> None:
    while _held:
        time.sleep(_CHECK_SECONDS)
        end_held(time.monotonic())
    _expiry_running.release()
    _start_expiry()  # for one that was held just now


def _forget() -> None:
    global _expiry_running
    _held.clear()  # they are the parent's to end
    _expiry_running = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
