"""Runs a function when the process exits, whether normally, as a worker, or on SIGTERM."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from traceback import walk_stack
from types import FrameType

from tokencurve.export.pipeline import Pipeline

_SIGTERM_WAIT_SECONDS = 2.0


def sigterm_kills_at_once() -> bool:
    return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


class ExitHooks:
    """Handles SIGTERM only in the main process, and only where the app does not.

    Python runs a signal handler when the main thread next wakes. A worker that gets the signal
    just as it starts waiting for a task never wakes, and its parent would wait for it for ever.
    """

    def __init__(self, on_exit: Callable[[], None]) -> None:
        self._on_exit = on_exit
        self._forked = False
        self._forking = threading.local()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._block_sigterm,
                after_in_parent=self._unblock_sigterm,
                after_in_child=self._become_worker,
            )

    def install(self) -> None:
        atexit.unregister(self._on_exit)
        atexit.register(self._on_exit)
        if sigterm_kills_at_once() and not self._is_worker():
            with suppress(ValueError):  # only the main thread may set one
                signal.signal(signal.SIGTERM, self._on_sigterm)

    def install_in_worker(self) -> None:
        """A multiprocessing worker skips atexit, and clears finalizers set before it started."""
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(None, self._on_exit, exitpriority=0)
        if celery := sys.modules.get("celery.signals"):  # its workers skip the finalizers too
            celery.worker_process_shutdown.connect(lambda **_: self._on_exit(), weak=False)

    def uninstall(self) -> None:
        atexit.unregister(self._on_exit)
        self._restore_sigterm()

    def _is_worker(self) -> bool:
        # By name, because parent_process() is still None while a spawned worker imports the app.
        process = sys.modules.get("multiprocessing.process")
        is_named = bool(process and process.current_process().name != "MainProcess")
        # Under `tokencurve run`, a spawned worker gets here before it has a name.
        return self._forked or is_named or "--multiprocessing-fork" in sys.orig_argv

    def _handles_sigterm(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._on_sigterm

    def _restore_sigterm(self) -> None:
        if self._handles_sigterm():
            with suppress(ValueError):
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _block_sigterm(self) -> None:
        """Block SIGTERM during a fork: Python drops a signal that arrives as the child starts."""
        if self._handles_sigterm():
            self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock_sigterm(self) -> None:
        if (mask := vars(self._forking).pop("mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _become_worker(self) -> None:
        self._forked = True
        self._restore_sigterm()
        self._unblock_sigterm()

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        # The app has since set a handler that calls this one, and it decides whether to exit.
        if not self._handles_sigterm():
            return
        signal.signal(number, signal.SIG_DFL)

        def flush_and_die() -> None:
            self._on_exit()
            os.kill(os.getpid(), number)

        # In a thread, because the interrupted code may hold a lock that flushing needs.
        flushing = threading.Thread(target=flush_and_die, daemon=True)
        try:
            flushing.start()
            # An interrupted flush holds spans that only it can write, so it must go on.
            if any(caller.f_code is Pipeline.flush.__code__ for caller, _ in walk_stack(frame)):
                return
            flushing.join(_SIGTERM_WAIT_SECONDS)
        except RuntimeError:  # no new threads once the interpreter is shutting down
            pass
        except AssertionError:  # gevent forbids waiting here, but will run the thread
            return
        signal.raise_signal(number)
