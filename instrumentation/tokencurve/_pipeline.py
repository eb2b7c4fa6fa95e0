"""Carries ended spans off the app's threads: batched, encoded as OTLP, spooled and sent."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from tokencurve._guard import guard
from tokencurve._sender import Sender
from tokencurve.spool import Spool

# Short, because an alert waits on it, and so does all that kill -9 can take.
_BATCH_DELAY_MILLIS = 200
_BATCH_SPANS = 512
# Exporting only writes a file, so the queue fills only while the app hogs the interpreter.
_QUEUE_SPANS = 131_072


class _SpoolingExporter(SpanExporter):
    """The stock exporter gives up after seconds, and sends the host app's OTLP headers along."""

    def __init__(self, submit: Callable[[bytes, int], None]) -> None:
        self._submit = submit

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with guard:
            self._submit(encode_spans(spans).SerializeToString(), len(spans))
            return SpanExportResult.SUCCESS
        return SpanExportResult.FAILURE


class Pipeline:
    def __init__(self, home: Path, endpoint: str, token: str | None) -> None:
        self.target = (home, endpoint, token)
        self._senders: dict[int, Sender] = {}
        self._exporter = _SpoolingExporter(lambda *batch: self._sender().submit(*batch))
        self._processor = BatchSpanProcessor(
            self._exporter,
            max_queue_size=_QUEUE_SPANS,
            schedule_delay_millis=_BATCH_DELAY_MILLIS,
            max_export_batch_size=_BATCH_SPANS,
        )
        self.emit = self._processor.on_end
        self._sender()

    def _sender(self) -> Sender:
        """This process's own: threads do not survive a fork, and the parent sends its backlog."""
        pid = os.getpid()
        if pid not in self._senders:
            home, endpoint, token = self.target
            sender = Sender(endpoint, token, Spool.for_endpoint(home, endpoint))
            if self._senders.setdefault(pid, sender) is not sender:
                sender.stop()
        return self._senders[pid]

    def spool_now(self, span: ReadableSpan) -> None:
        """Like emit(), but the span is on disk when this returns."""
        self._exporter.export([span])

    def flush(self, timeout_seconds: float) -> bool:
        self._processor.force_flush()
        return self._sender().wait(timeout_seconds)

    def close(self, timeout_seconds: float) -> None:
        self.flush(timeout_seconds)
        self._processor.shutdown()  # type: ignore[no-untyped-call]
        self._sender().stop()
