"""Follows a request that fetches a batch, or a file that may hold the results of one."""

from collections.abc import Mapping
from contextvars import copy_context

from tokencurve.core.guard import guard
from tokencurve.formats import batches
from tokencurve.formats.json_values import Json, parse
from tokencurve.formats.response_bodies import Body, Lines
from tokencurve.hooks.claims import Claim
from tokencurve.hooks.response_reader import Reader
from tokencurve.hooks.uncounted import report_uncounted
from tokencurve.recording import batch_results
from tokencurve.recording.calls import Recorder

_UNDATED = "batch results that are fetched without retrieving their batch first"


class BatchFetch(Claim):
    def __init__(
        self, recorder: Recorder, host: str, port: int | None, results_id: str | None
    ) -> None:
        """`results_id` is None unless a file is fetched."""
        super().__init__()
        self._recorder, self._host, self._port, self._results_id = recorder, host, port, results_id
        self._context = copy_context()  # the app may read the results after leaving its session
        self._lines_read = 0

    def on_response(self, status: int, headers: Mapping[str, str]) -> Reader | None:
        if status != 200:
            return None
        self._body = Lines(self._read_line) if self._results_id else Body(None)
        return Reader(self._body, headers, self._end, may_be_download=True)

    def _end(self, _: BaseException | None) -> None:
        with guard:
            for document in self._body.documents():
                for batch in batches.read_batches(document):
                    batch_results.remember(batch)
                    for position, line in enumerate(batch.inline_results):
                        self._record(batch.results_id, line, position)

    def _read_line(self, text: bytes) -> bool:
        """False if the file is of another kind, so that the rest of it is left alone."""
        line = next(iter(parse(text)), {})
        if not (self._lines_read or batches.is_result(line)):
            return False
        self._record(self._results_id or "", line, self._lines_read)
        self._lines_read += 1
        return True

    def _record(self, results_id: str, line: Json, position: int) -> None:
        if result := batches.read_result(line, position):
            arguments = (self._recorder, self._host, self._port, results_id, result)
            if not self._context.copy().run(batch_results.record, *arguments):
                report_uncounted(_UNDATED)
