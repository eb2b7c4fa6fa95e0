"""The one thread that decodes exports and commits them, however they arrived."""

import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tokencurve_collector.errors import UserError
from tokencurve_collector.ingest.clock_skew import ClockCheck
from tokencurve_collector.model.call import Call, Outcome
from tokencurve_collector.model.uncounted import Uncounted
from tokencurve_collector.sources.otlp.decoding import (
    MAX_BODY_BYTES,
    Export,
    Received,
    TooLargeError,
    UndecodableError,
    decode,
)

# Exports that wait are committed together, up to about a fifth of a second's work.
_CALLS_PER_COMMIT = 4096
MAX_WAITING_BYTES = 2 * MAX_BODY_BYTES

logger = logging.getLogger(__name__)

Answer = Future[ExportTraceServiceResponse]


class BusyError(Exception):
    """Nothing was stored, and the sender should try again."""


class _Waiting(NamedTuple):
    export: Export
    arrived_us: int
    answer: Answer


class _Job(NamedTuple):
    received: Received
    answer: Answer


class IngestQueue:
    """One thread decodes and writes. A second would only compete with it for the GIL."""

    def __init__(self, store: Callable[[list[Call], list[Outcome], list[Uncounted]], int]) -> None:
        """`store` returns the time before which it takes no calls."""
        self.counts: Counter[str] = Counter()
        self._store = store
        self._waiting: queue.SimpleQueue[_Waiting | None] = queue.SimpleQueue()
        self.waiting_bytes = 0
        self._clocks = ClockCheck()
        self._lock = threading.Lock()
        self._stopping = False
        self._fault: str | None = None  # why the latest commit failed
        self._thread = threading.Thread(target=self._run, name="ingest", daemon=True)
        self._thread.start()

    def submit(self, export: Export) -> Answer:
        """The answer is ready once the export's calls are committed."""
        answer: Answer = Future()
        answer.set_running_or_notify_cancel()  # a sender that hangs up does not undo its export
        with self._lock:
            if self._stopping or self.waiting_bytes + len(export.body) > MAX_WAITING_BYTES:
                answer.set_exception(BusyError("The collector is busy; try again."))
                self.counts["busy"] += 1
            else:
                self.waiting_bytes += len(export.body)
                self._waiting.put(_Waiting(export, time.time_ns() // 1000, answer))
        return answer

    def close(self) -> None:
        """Commit what is waiting, then stop."""
        with self._lock:
            self._stopping = True
            self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        jobs: list[_Job] = []
        call_count = 0
        while next_up := self._waiting.get():
            if job := self._decode(*next_up):
                jobs.append(job)
                call_count += len(job.received.calls)
            if self._waiting.empty() or call_count >= _CALLS_PER_COMMIT:
                self._commit(jobs)
                jobs, call_count = [], 0
        self._commit(jobs)

    def _decode(self, export: Export, arrived_us: int, answer: Answer) -> _Job | None:
        with self._lock:
            self.waiting_bytes -= len(export.body)
        try:
            received = decode(export)
        except (UndecodableError, TooLargeError) as refusal:
            answer.set_exception(refusal)
        except Exception:
            logger.exception("Could not decode an export. Please report this.")
            answer.set_exception(UndecodableError("The collector could not decode this export."))
        else:
            self._clocks.check(received.calls, arrived_us, export.sent_us)
            return _Job(received, answer)
        self.counts["undecodable"] += 1
        return None

    def _commit(self, jobs: list[_Job]) -> None:
        calls = [call for job in jobs for call in job.received.calls]
        outcomes = [outcome for job in jobs for outcome in job.received.outcomes]
        uncounted = [each for job in jobs for each in job.received.uncounted]
        cutoff_us = 0
        try:
            if calls or outcomes or uncounted:
                cutoff_us = self._store(calls, outcomes, uncounted)
                self._fault = None
        except Exception as error:
            if not isinstance(error, UserError) and len(jobs) > 1:
                for job in jobs:  # so that one export cannot hold back the others for good
                    self._commit([job])
                return
            fault = str(error) if isinstance(error, UserError) else "Could not store an export."
            if fault != self._fault:
                logger.error("%s", fault, exc_info=not isinstance(error, UserError))
            self._fault = fault
            for job in jobs:
                job.answer.set_exception(BusyError("The database is unavailable; try again."))
            self.counts["busy"] += len(jobs)
        else:
            for job in jobs:
                self._acknowledge(job, cutoff_us)

    def _acknowledge(self, job: _Job, cutoff_us: int) -> None:
        response = job.received.response
        if cutoff_us and (old := sum(call.start_us < cutoff_us for call in job.received.calls)):
            response.partial_success.rejected_spans += old
            response.partial_success.error_message = "A span was refused: its time has been pruned."
        if response.HasField("partial_success"):  # most exporters never read it
            logger.warning("%s", response.partial_success.error_message)
            self.counts["rejected_spans"] += response.partial_success.rejected_spans
        self.counts["stored"] += 1
        job.answer.set_result(response)
