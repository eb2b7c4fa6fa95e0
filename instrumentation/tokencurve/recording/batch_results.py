"""Counts the results of a batch, once however often and from wherever they are fetched.

The collector stores a span once if its start and its id repeat, so both are derived from the
result. One that carries no time of its own takes its batch's.
"""

from collections import OrderedDict
from hashlib import blake2s

from tokencurve.core.hosts import identify
from tokencurve.core.prompt import utf8
from tokencurve.formats.batches import Batch, Result
from tokencurve.recording.calls import Call, Recorder

_REMEMBERED_BATCHES = 1000
# This only spares the app's own figures and the collector a repeat, so it may forget.
_REMEMBERED_RESULTS = 50_000

_batches: OrderedDict[str, Batch] = OrderedDict()
_counted: OrderedDict[bytes, Recorder] = OrderedDict()


class _BatchCall(Call):
    is_monitored = False  # it ended long ago, so there is nothing left to compact
    may_be_recorded_again = True

    def date(self, ids: bytes, created_seconds: int) -> None:
        self._ids = ids
        # The collector looks calls up by their start, so those of one batch are spread out.
        microseconds = int.from_bytes(ids[:4]) % 10**6
        self._started_ns = self._ended_ns = created_seconds * 10**9 + microseconds * 1000


def remember(batch: Batch) -> None:
    _batches.pop(batch.results_id, None)
    _batches[batch.results_id] = batch._replace(inline_results=[])
    if len(_batches) > _REMEMBERED_BATCHES:
        _batches.popitem(last=False)


def record(
    recorder: Recorder, host: str, port: int | None, results_id: str, result: Result
) -> bool:
    """False if the result has no known time, without which it could be counted twice."""
    batch = _batches.get(results_id)
    if not (created_seconds := result.created_seconds or (batch and batch.created_seconds)):
        return False
    name = f"{results_id}\0{result.key}\0{result.reply.response_id}"
    ids = blake2s(utf8(name), digest_size=24).digest()
    if _counted.get(ids) is not recorder:
        _counted[ids] = recorder
        if len(_counted) > _REMEMBERED_RESULTS:
            _counted.popitem(last=False)
        provider, host = identify(host, port)
        model = batch.model if batch else None
        call = _BatchCall(
            recorder,
            operation=result.operation,
            provider=provider,
            host=host,
            port=port,
            model=model,
        )
        call.date(ids, created_seconds)
        call.end(lambda: result.reply)
    return True
