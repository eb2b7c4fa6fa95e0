"""Delivers encoded batches to the collector from a background thread, retrying until it can."""

import threading
import time
import urllib.error
import urllib.request
from collections import deque
from contextlib import suppress
from email.utils import formatdate
from http.client import HTTPException
from itertools import islice
from pathlib import Path

from google.protobuf.message import DecodeError
from opentelemetry import context

from tokencurve.core.attributes import label
from tokencurve.core.guard import guard, warn_once
from tokencurve.core.shared_settings import is_loopback_url
from tokencurve.export.spool import ABANDONED_SECONDS, Spool, SpoolFullError

_TIMEOUT_SECONDS = 30
_RETRY_SECONDS = 1.0
_MAX_REQUEST_BYTES = 2 * 1024 * 1024  # a backlog goes in merged requests of about this size
_MAX_MERGED_BATCHES = 512
_MAX_ANSWER_BYTES = 64 * 1024
_MAX_MEMORY_BYTES = 32 * 1024 * 1024  # the backlog's limit where the disk is read-only

Batch = Path | bytes  # a file in the spool, or the payload itself if that could not be written


class _RefuseRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow a redirect with a GET, and its 200 would look like a commit."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


class Sender:
    def __init__(self, endpoint: str, token: str | None, spool: Spool) -> None:
        self._endpoint, self.spool = endpoint, spool
        self._headers = {"Content-Type": "application/x-protobuf"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        proxies: dict[str, str] | None = {} if is_loopback_url(endpoint) else None
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler(proxies), _RefuseRedirects
        )
        self._changed = threading.Condition()
        self._queue: deque[Batch] = deque()
        self._memory_bytes = 0
        self._memory_spans: deque[int] = deque()  # for each batch in memory; 0 if counted as lost
        # Running counts of batches, and of calls to flush().
        self._queued = self._finished = 0
        self._flushes = self._flushed = 0
        self._check_others_at = 0.0
        self._merge = True
        self._stopped = self._lost = self._is_ending = False
        threading.Thread(target=self._run, name="tokencurve-sender", daemon=True).start()

    def submit(self, payload: bytes, span_count: int) -> None:
        batch: Batch = payload
        try:
            batch = self.spool.put(payload, span_count)
        except SpoolFullError:
            if self._is_ending:
                self.count_lost(span_count)
                return
        except OSError as error:
            warn_once(
                f"cannot write to {self.spool.folder} ({error.strerror}), so spans wait in "
                "memory. Set TOKENCURVE_HOME to a writable folder."
            )
        with self._changed:
            if isinstance(batch, bytes):
                if self._memory_bytes + len(batch) > _MAX_MEMORY_BYTES:
                    self.count_lost(span_count)
                    warn_once(f"too many spans await {self._endpoint}; new ones are dropped.")
                    return
                self._memory_bytes += len(batch)
                self._memory_spans.append(span_count)
            self._queue.append(batch)
            self._queued += 1
            self._changed.notify_all()

    def count_lost(self, span_count: int) -> None:
        self._lost = True
        self.spool.count_lost(span_count)

    def count_memory_as_lost(self) -> None:
        with self._changed:
            self._is_ending = True
            if span_count := sum(self._memory_spans):
                self._memory_spans = deque([0] * len(self._memory_spans))
                self.count_lost(span_count)
                warn_once(f"{span_count:,} calls reached neither {self._endpoint} nor the disk.")

    def flush(self, timeout_seconds: float) -> bool:
        """Wait for what is queued to be committed or to fail. True if all of it is safe.

        What other processes have spooled is sent too: workers that were just terminated may have
        left their last calls, and this machine may not run the app again.
        """
        with self._changed:
            self._flushes += 1
            target, flush = self._queued, self._flushes
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._flushed >= flush, timeout_seconds)
            unsent = islice(self._queue, max(target - self._finished, 0))
            lost, self._lost = self._lost, False
            return not lost and all(isinstance(batch, Path) for batch in unsent)

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _run(self) -> None:
        with guard:
            suppress_tracing()
        while not self._stopped:
            with guard:
                self.spool.measure_if_due()
            with self._changed:
                self._changed.wait_for(
                    lambda: self._queue or self._should_wake(), ABANDONED_SECONDS
                )
                target, flushes = self._queued, self._flushes
            delivered = False
            with guard:
                if self._deliver_own(target):
                    self._deliver_others(flushing=flushes > self._flushed)
                    delivered = True
            with self._changed:
                self._flushed = flushes  # only those made before this attempt began
                self._changed.notify_all()
                if not delivered:
                    self._changed.wait_for(self._should_wake, _RETRY_SECONDS)

    def _should_wake(self) -> bool:
        return self._flushes > self._flushed or self._stopped

    def _deliver_own(self, target: int) -> bool:
        while self._finished < target:
            with self._changed:
                batches = list(islice(self._queue, _MAX_MERGED_BATCHES))
            if (finished := self._deliver(batches)) is None:
                return False
            with self._changed:
                for _ in range(finished):
                    if isinstance(batch := self._queue.popleft(), bytes):
                        self._memory_bytes -= len(batch)
                        self._memory_spans.popleft()
                self._finished += finished
        return True

    def _deliver_others(self, *, flushing: bool) -> None:
        """Send what other processes left in the spool.

        Outside a flush, this runs only every few seconds, takes only old batches, and stops as
        soon as this process has a new one of its own.
        """
        if not flushing and time.monotonic() < self._check_others_at:
            return
        batches: list[Batch] = [*self.spool.from_others(0 if flushing else ABANDONED_SECONDS)]
        while batches:
            if self._queue and not flushing:
                return
            if (finished := self._deliver(batches[:_MAX_MERGED_BATCHES])) is None:
                break
            del batches[:finished]
        self._check_others_at = time.monotonic() + ABANDONED_SECONDS

    def _deliver(self, batches: list[Batch]) -> int | None:
        """Post the first few as one request. Returns how many are finished, or None on failure."""
        payloads: list[bytes] = []
        size_bytes = 0
        for batch in batches if self._merge else batches[:1]:
            payloads.append(_read(batch))
            if (size_bytes := size_bytes + len(payloads[-1])) > _MAX_REQUEST_BYTES:
                break
        # Joined protobuf messages are one message, with their spans in order.
        status = self._post(b"".join(payloads)) if size_bytes else 200
        if status in (400, 413) and len(payloads) > 1:
            self._merge = False  # send them one by one, to find the damaged file
            return 0
        if status == 400:
            self._merge = self._lost = True
            warn_once(f"{self._endpoint} could not read a batch; see `tokencurve status`.")
            if isinstance(batches[0], Path):
                self.spool.set_aside(batches[0])
            return 1
        if status is None or not 200 <= status < 300:
            self._warn(status)
            return None
        for batch, payload in zip(batches, payloads, strict=False):
            if isinstance(batch, Path):
                self.spool.remove(batch, len(payload))
        return len(payloads)

    def _post(self, payload: bytes) -> int | None:
        # The collector compares this with its own clock, to tell a slow clock from a late delivery.
        headers = self._headers | {"Date": formatdate(time.time_ns() / 1e9, usegmt=True)}
        request = urllib.request.Request(f"{self._endpoint}/v1/traces", payload, headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                self._count_refused(response.read(_MAX_ANSWER_BYTES))
                return int(response.status)
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code
        except (OSError, HTTPException):
            return None

    def _count_refused(self, answer: bytes) -> None:
        """A collector that commits a batch may still refuse some of its spans, and says why."""
        if not answer:  # the usual case, which is spared the import
            return
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

        with suppress(DecodeError):
            refused = trace_service_pb2.ExportTraceServiceResponse.FromString(
                answer
            ).partial_success
            if refused.rejected_spans > 0:
                self.count_lost(refused.rejected_spans)
                reason = label(refused.error_message)
                warn_once(f"the collector at {self._endpoint} did not store some calls. {reason}")

    def _warn(self, status: int | None) -> None:
        if status is None:
            problem = "does not answer. Start it with `tokencurve up`"
        elif status in (401, 403):
            problem = f"answers {status}. Check TOKENCURVE_TOKEN"
        elif status == 429 or status >= 500:
            return  # the collector is busy, and will recover by itself
        else:
            problem = f"answers {status}. Check TOKENCURVE_ENDPOINT"
        warn_once(f"the collector at {self._endpoint} {problem}; spans are kept until then.")


def suppress_tracing() -> None:
    """Keep the app's own HTTP instrumentation from tracing this thread's requests."""
    # OpenTelemetry has no public key for this. Its instrumentations also accept the plain name.
    private_key = getattr(context, "_SUPPRESS_INSTRUMENTATION_KEY", None)
    for key in filter(None, ("suppress_instrumentation", private_key)):
        context.attach(context.set_value(key, True))


def _read(batch: Batch) -> bytes:
    if isinstance(batch, bytes):
        return batch
    with suppress(FileNotFoundError):  # a collector or another worker has delivered it
        return batch.read_bytes()
    return b""
