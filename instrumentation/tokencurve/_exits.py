"""Runs one function on each way out of a process that Python lets us see."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from traceback import walk_stack
from types import FrameType

from tokencurve._pipeline import Pipeline

_SIGTERM_WAIT_SECONDS = 2.0


class Exits:
    def __init__(self, settle: Callable[[], None]) -> None:
        self._settle = settle

    def watch(self) -> None:
        atexit.unregister(self._settle)
        atexit.register(self._settle)
        self._watch_sigterm()

    def _watch_sigterm(self) -> None:
        # An app with a handler of its own exits normally, and keeps that handler.
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            with suppress(ValueError):  # only the main thread may set one
                signal.signal(signal.SIGTERM, self._on_sigterm)

    def unwatch(self) -> None:
        atexit.unregister(self._settle)
        self.unwatch_sigterm()

    def unwatch_sigterm(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            with suppress(ValueError):
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def watch_worker(self) -> None:
        """A multiprocessing worker skips atexit, and clears finalizers set before it started."""
        self._watch_sigterm()
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(None, self._settle, exitpriority=0)

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        # A later handler that chains to its predecessor would not have called the default.
        if signal.getsignal(number) != self._on_sigterm:
            return
        signal.signal(number, signal.SIG_DFL)

        def settle_and_die() -> None:
            self._settle()
            os.kill(os.getpid(), number)

        # In a thread, because the interrupted code may hold a lock that settling needs.
        settling = threading.Thread(target=settle_and_die, daemon=True)
        try:
            settling.start()
            # An interrupted flush holds spans that only it can write, so it must go on.
            if any(caller.f_code is Pipeline.flush.__code__ for caller, _ in walk_stack(frame)):
                return
            settling.join(_SIGTERM_WAIT_SECONDS)
        except RuntimeError:  # no new threads once the interpreter is shutting down
            pass
        except AssertionError:  # gevent forbids waiting here, but will run the thread
            return
        signal.raise_signal(number)
