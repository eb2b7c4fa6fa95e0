"""Takes ended spans from the app's threads, then batches, encodes, spools and sends them."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from tokencurve.core.guard import guard
from tokencurve.export import otlp
from tokencurve.export.sender import Sender
from tokencurve.export.spool import Spool

if TYPE_CHECKING:
    from tokencurve.export.forwarding import Forwarder

# Short, because it delays alerts, and because kill -9 loses whatever is still waiting.
_BATCH_DELAY_MILLIS = 200
_BATCH_SPANS = 512
# About 6 MB. Exporting only writes a file, so this fills only while the app hogs the interpreter.
_QUEUE_SPANS = 4096
_CATCH_UP_MILLIS = 20  # a batch takes about 6


class _SpoolingExporter(SpanExporter):
    """Replaces the stock exporter, which gives up in seconds and sends the app's OTLP headers."""

    def __init__(self, spool: Callable[[Sequence[ReadableSpan]], None]) -> None:
        self._spool = spool

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._spool(spans)
        return SpanExportResult.SUCCESS


class Pipeline:
    def __init__(self, home: Path, endpoint: str, token: str | None, forwards: bool) -> None:
        self.target = (home, endpoint, token, forwards)
        self._make_forwarder: Callable[[], Forwarder] | None = None
        self._forwarders: dict[int, Forwarder] = {}
        if forwards:
            from tokencurve.export import forwarding

            self._make_forwarder = partial(forwarding.Forwarder, forwarding.find_exporter())
            self._forwarders[os.getpid()] = self._make_forwarder()
        self._senders: dict[int, Sender] = {}
        self._queued_ids: set[int] = set()
        self._processors: list[BatchSpanProcessor] = []
        self._sender()

    def emit(self, span: ReadableSpan) -> None:
        """A full queue would drop spans silently, so wait briefly and then write to the spool.

        It sleeps and takes no lock, because the garbage collector can call this from anywhere.
        """
        if not self._processors and not self._start_processor():
            self.spool_now([span])
            return
        for _ in range(_CATCH_UP_MILLIS):
            if len(self._queued_ids) < _QUEUE_SPANS:
                self._queued_ids.add(id(span))
                self._processors[0].on_end(span)
                return
            time.sleep(0.001)
        self.spool_now([span])

    def _start_processor(self) -> bool:
        """Left to the first span, since one made before gevent's patching fails at each fork."""
        try:
            processor = BatchSpanProcessor(
                _SpoolingExporter(self.spool_now),
                max_queue_size=2 * _QUEUE_SPANS,  # for threads that pass emit()'s check together
                schedule_delay_millis=_BATCH_DELAY_MILLIS,
                max_export_batch_size=_BATCH_SPANS,
            )
        except RuntimeError:  # no new threads once the interpreter is shutting down
            return False
        self._processors.append(processor)  # if two threads get here, the second's stays idle
        return True

    def _sender(self) -> Sender:
        """Each process has its own sender, since threads do not survive a fork."""
        pid = os.getpid()
        if pid not in self._senders:
            self._queued_ids.clear()  # a fork empties the processor's queue
            home, endpoint, token, _ = self.target
            spool = Spool.for_endpoint(home, endpoint)
            # A short-lived worker may exit before it has measured the spool for itself.
            for parent in list(self._senders.values()):
                spool.size_bytes = parent.spool.size_bytes
            sender = Sender(endpoint, token, spool)
            if self._senders.setdefault(pid, sender) is not sender:
                sender.stop()
            elif self._make_forwarder and pid not in self._forwarders:
                with guard:
                    self._forwarders[pid] = self._make_forwarder()
        return self._senders[pid]

    def spool_now(self, spans: Sequence[ReadableSpan]) -> None:
        """The spans are on disk when this returns."""
        self._queued_ids.difference_update(map(id, spans))
        with guard:
            sender = self._sender()
            try:
                sender.submit(otlp.encode(spans), len(spans))
            except Exception:
                sender.count_lost(len(spans))
                raise
            if forwarder := self._forwarder():
                forwarder.submit(spans)

    def _forwarder(self) -> "Forwarder | None":
        return self._forwarders.get(os.getpid())

    def flush(self, timeout_seconds: float) -> bool:
        for processor in self._processors:
            processor.force_flush()
        is_safe = self._sender().flush(timeout_seconds)
        if forwarder := self._forwarder():
            forwarder.wait_briefly()
        return is_safe

    def final_flush(self, timeout_seconds: float) -> None:
        """Flush, and count whatever is then still only in memory as lost."""
        self.flush(timeout_seconds)
        self._sender().count_memory_as_lost()

    def close(self, timeout_seconds: float) -> None:
        self.final_flush(timeout_seconds)
        for processor in self._processors:
            processor.shutdown()  # type: ignore[no-untyped-call]
        self._sender().stop()
        if forwarder := self._forwarder():
            forwarder.stop()
