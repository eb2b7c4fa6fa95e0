"""Sends a copy of each span to the app's own tracing backend, with OpenTelemetry's exporter.

It has its own thread and queue, so a backend that is slow or down loses only its own copies.
OpenTelemetry's batch processor is not used: its flush exports in the caller, with no time limit.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import entry_points
from queue import SimpleQueue

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from tokencurve.core.guard import guard, warn_once
from tokencurve.export.sender import suppress_tracing

_PROTOCOL_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_EXPORTER_OF_PROTOCOL = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_QUEUE_SPANS = 8192  # about 12 MB
_BATCH_SPANS = 512
# Enough for a new TLS connection and one request. A backend that takes longer is not waited for.
_PATIENCE_SECONDS = 0.3


def find_exporter() -> Callable[[], SpanExporter]:
    """The exporter that the standard variables ask for. Raises if it cannot be had."""
    variable = next(filter(os.environ.get, _PROTOCOL_VARIABLES), "")
    protocol = os.environ.get(variable, "http/protobuf").strip()
    if not (name := _EXPORTER_OF_PROTOCOL.get(protocol)):
        raise ValueError(f"{variable} must be {' or '.join(_EXPORTER_OF_PROTOCOL)}.")
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: Callable[[], SpanExporter] = entry.load()
        return exporter
    raise ValueError(
        "Forwarding spans needs OpenTelemetry's exporter. "
        f"Run: pip install opentelemetry-exporter-{name.replace('_', '-')}"
    )


class Forwarder:
    """Serves one process, since neither its thread nor its connections survive a fork."""

    def __init__(self, make_exporter: Callable[[], SpanExporter]) -> None:
        # Not in the thread: it imports modules, and a fork meanwhile would inherit their locks.
        self._exporter = make_exporter()
        self._spans: deque[ReadableSpan] = deque(maxlen=_QUEUE_SPANS)
        # An Event asks to be set once the spans before it are sent. put() never waits or locks.
        self._wakeups: SimpleQueue[threading.Event | None] = SimpleQueue()
        self._busy_since: float | None = None
        self._is_failing = self._is_stopped = False
        threading.Thread(target=self._run, name="tokencurve-forwarder", daemon=True).start()

    def submit(self, spans: Sequence[ReadableSpan]) -> None:
        if len(self._spans) + len(spans) > _QUEUE_SPANS:
            warn_once("the tracing backend is behind, so it will miss some forwarded spans.")
        self._spans.extend(spans)
        if self._wakeups.empty():
            self._wakeups.put(None)

    def wait_briefly(self) -> None:
        """Give a healthy backend the time to take what is queued."""
        if self._is_failing:
            return
        self._wakeups.put(sent := threading.Event())
        now = time.monotonic()
        sent.wait((self._busy_since or now) + _PATIENCE_SECONDS - now)

    def stop(self) -> None:
        self._is_stopped = True
        self._wakeups.put(None)

    def _run(self) -> None:
        with guard:
            suppress_tracing()
            while not self._is_stopped:
                sent = self._wakeups.get()
                while self._spans and not self._is_stopped:
                    self._export_batch()
                if sent:
                    sent.set()
            self._exporter.shutdown()

    def _export_batch(self) -> None:
        self._busy_since = time.monotonic()
        batch = [self._spans.popleft() for _ in range(min(len(self._spans), _BATCH_SPANS))]
        result = SpanExportResult.FAILURE
        with suppress(Exception):  # some versions raise when the backend cannot be reached
            result = self._exporter.export(batch)
        self._is_failing = result is not SpanExportResult.SUCCESS
        self._busy_since = None
        if self._is_failing:
            warn_once("the tracing backend did not take some forwarded spans.")
