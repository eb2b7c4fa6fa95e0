"""Collects a response body as its bytes arrive, and gives the JSON documents that readers need.

A stream can have thousands of events, of which only a few say anything about usage. The others
are never parsed.
"""

import base64
import re
import struct
from collections.abc import Callable

from tokencurve.core.guard import guard
from tokencurve.formats.json_values import Json, event_around, parse, parse_event, parse_response
from tokencurve.formats.reply_text import ReplyStart

USAGE = re.compile(rb'usage"\s*:\s*\{')
# Finds `"usage": {`, `message_stop` or a null usage after empty choices, in one quick search.
# Each may mean that the stream is over.
_search_near_end = re.compile(
    rb'sage(?:"\s*:\s*\{|_stop|(?<=\[\],"usage)|(?<=\[\], "usage))'
).search
_LAST_EVENT = re.compile(
    rb'type"\s*:\s*"(?:message_stop|message-end|(?:response|interaction)\.(?:completed|incomplete|failed))"'
)
NO_CHOICES = re.compile(rb'"choices"\s*:\s*\[\]')
_TOOL_RESULT = b'_tool_result"'  # the end of the type of Anthropic's server tool results
_AWS_PAYLOAD = re.compile(rb'"bytes"\s*:\s*"([A-Za-z0-9+/=]+)"')
# A frame opens with its length, its headers' length and a checksum, and ends with another checksum.
_AWS_PRELUDE, _AWS_CHECKSUM_BYTES = struct.Struct(">II4x"), 4
AWS_METRICS = "amazon-bedrock-invocationMetrics"  # in the last event of InvokeModel
_AWS_EVENT = b":message-type\x07\x00\x05event"  # any other type of frame is an error
# Scanning a stream in blocks, not chunk by chunk, keeps the cost of a chunk near nothing.
_BLOCK_BYTES = 64 * 1024
_NOT_EVENTS = (b"", b"data: [DONE]")


class Body:
    """One JSON document. A stream that is labelled as one is read too, once it has ended."""

    is_stream = False

    def __init__(self, reply_start: ReplyStart | None) -> None:
        self._chunks: list[bytes] = []
        self._reply_start = reply_start
        # Called once nothing that follows can change the figures.
        self.on_complete: Callable[[], None] | None = None

    def add(self, chunk: bytes) -> bytes:
        """Returns the chunk, which saves the caller a function call on each one."""
        self._chunks.append(chunk)
        return chunk

    def documents(self) -> list[Json]:
        content = self.content()
        documents = parse(content) or parse_response(content)
        if self._reply_start:
            for document in documents:
                self._reply_start.read(document)
        return documents

    def content(self) -> bytes:
        return b"".join(self._chunks)


class Lines(Body):
    """One JSON document a line. Each goes to `on_line`, which returns False to skip the rest."""

    def __init__(self, on_line: Callable[[bytes], bool]) -> None:
        super().__init__(None)
        self._on_line = on_line
        self._is_wanted: bool | None = None

    def add(self, chunk: bytes) -> bytes:
        if self._is_wanted is None and chunk.strip():
            self._is_wanted = chunk.lstrip().startswith(b"{")
        if self._is_wanted:
            self._chunks.append(chunk)
            if b"\n" in chunk:
                *lines, rest = self.content().split(b"\n")
                self._chunks = [rest]
                with guard:
                    self._is_wanted = all(map(self._on_line, filter(bytes.strip, lines)))
        return chunk

    def documents(self) -> list[Json]:
        self.add(b"\n")
        return []


class JsonLineStream(Lines):
    """Ollama's and Cohere's streams of one document a line. Keeps the first and the last two."""

    is_stream = True

    def __init__(self, reply_start: ReplyStart | None) -> None:
        super().__init__(self._keep)
        self._reply_start = reply_start
        self._kept: list[bytes] = []

    def _keep(self, line: bytes) -> bool:
        self._kept.append(line)
        del self._kept[1:-2]  # the very last may have been cut off
        if self._reply_start and not self._reply_start.is_complete:
            self._reply_start.feed(line)
        # A tool's arguments may have the same keys, so only a line's own are believed.
        may_be_last = b'eval_count"' in line or b'"meta"' in line
        if may_be_last and self.on_complete and any(map(_is_last_line, parse(line))):
            self.on_complete()
        return True

    def documents(self) -> list[Json]:
        self.on_complete = None
        super().documents()
        return [document for line in self._kept for document in parse(line)]


def _is_last_line(line: Json) -> bool:
    return bool(line.get("done") or line.get("is_finished"))


class AwsEventStream(Body):
    """Bedrock's binary frames. Each holds an event as JSON, which InvokeModel wraps in base64."""

    is_stream = True

    def __init__(self, reply_start: ReplyStart | None) -> None:
        super().__init__(reply_start)
        self._unfinished = bytearray()
        self._kept: list[Json] = []

    def add(self, chunk: bytes) -> bytes:
        frames = self._unfinished
        frames += chunk
        with guard:
            while len(frames) >= _AWS_PRELUDE.size:
                end, header_bytes = _AWS_PRELUDE.unpack_from(frames)
                payload_at = _AWS_PRELUDE.size + header_bytes
                if not payload_at < end <= len(frames):
                    break
                frame = bytes(frames[: end - _AWS_CHECKSUM_BYTES])
                del frames[:end]
                if self._read_frame(frame[:payload_at], frame[payload_at:]) and self.on_complete:
                    self.on_complete()
        return chunk

    def _read_frame(self, headers: bytes, event: bytes) -> bool:
        """True if it is the last: an error, or Bedrock's own figures."""
        if _AWS_EVENT not in headers:
            # The headers name the kind of error, which tells throttling from an overflow.
            self._kept.append({"error": [{"type": headers.decode("latin-1")}, *parse(event)]})
            return True
        if wrapped := _AWS_PAYLOAD.search(event):
            event = base64.b64decode(wrapped[1])
        if self._reply_start and not self._reply_start.is_complete:
            self._reply_start.feed(event)
        if not (b'"stopReason"' in event or b'etrics"' in event or USAGE.search(event)):
            return False
        documents = parse(event)
        self._kept += documents
        return any("metrics" in each or AWS_METRICS in each for each in documents)

    def documents(self) -> list[Json]:
        return self._kept


class EventStream(Body):
    """Server-sent events. Keeps the first, those with usage, tool results, and a final error."""

    is_stream = True

    def __init__(self, reply_start: ReplyStart | None) -> None:
        super().__init__(reply_start)
        self._bytes_until_scan = _BLOCK_BYTES
        self._kept: list[bytes] = []
        self._tool_results: list[bytes] = []
        self._last = self._before_last = b""
        self._awaits_event_end = False
        self.may_have_usage = False  # until this is set, no single chunk has held any

    def add(self, chunk: bytes) -> bytes:
        self._chunks.append(chunk)
        self._bytes_until_scan -= len(chunk)
        if self._bytes_until_scan < 0:
            with guard:
                self._scan()
        if self._awaits_event_end or _search_near_end(chunk):
            self.may_have_usage = True
            self._awaits_event_end = not chunk.endswith((b"\n\n", b"\n\r\n"))
            if not self._awaits_event_end:
                with guard:
                    self._check_for_end()
        return chunk

    def _check_for_end(self) -> None:
        """Apps often return on the last event, and older SDKs then never close the response."""
        self._scan()
        last = self._last
        is_over = _LAST_EVENT.search(last) or (NO_CHOICES.search(last) and USAGE.search(last))
        if is_over and self.on_complete:
            self.on_complete()

    def _scan(self) -> None:
        """Go through the whole events received so far, and keep the unfinished one for later."""
        block = b"".join(self._chunks)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
            if b"\r" in block:  # a last CR may still be the first half of a CRLF
                block = block[:-1].replace(b"\r", b"\n") + block[-1:]
        end = max(block.rfind(b"\n\n"), 0)
        self._chunks = [block[end:]]
        # Waiting longer each time keeps one huge event, such as an image, from being joined often.
        self._bytes_until_scan = max(_BLOCK_BYTES, len(block) - end)
        while end:
            start = max(block.rfind(b"\n\n", 0, end), 0)
            if (last := block[start:end].strip()) not in _NOT_EVENTS:
                before_last = block[max(block.rfind(b"\n\n", 0, start), 0) : start]
                self._last, self._before_last = last, before_last.strip() or self._last
                self._keep_from(block[:end])
                return
            end = start

    def _keep_from(self, events: bytes) -> None:
        if self._reply_start:
            self._reply_start.feed(events)
        position = 0
        if not self._kept:
            _, position = event_around(events, 1)
            self._kept.append(events[:position])
        end = events.rfind(b'usage"')  # three times as fast as the pattern, where there is none
        while position < end and (found := USAGE.search(events, position)):
            start, position = event_around(events, found.start())
            self._kept.append(events[start:position])
        del self._kept[2:-4]  # of running totals, only the first and the latest matter

        if b"message_start" in self._kept[0]:
            self._keep_tool_results(events, _TOOL_RESULT)

    def _keep_tool_results(self, events: bytes, marker: bytes) -> None:
        start = len(events)
        while (position := events.rfind(marker, 0, start)) >= 0:  # faster than find()
            start, end = event_around(events, position)
            self._tool_results.append(events[start:end])

    def _kept_events(self) -> list[bytes]:
        return [*self._kept, *self._tool_results]

    def documents(self) -> list[Json]:
        self._chunks.append(b"\n\n")
        self._scan()
        events = self._kept_events()
        # A usage chunk may still follow an error.
        for event in (self._before_last, self._last):
            if b'"error"' in event and not USAGE.search(event):
                events.append(event)
        if self._last.startswith(b"{"):  # in place of the stream, or as Gemini's error at its end
            earlier = [event for event in events if event.strip() != self._last]
            return [*(each for event in earlier for each in parse_event(event)), *parse(self._last)]
        return [document for event in events for document in parse_event(event)]


class GeminiEventStream(EventStream):
    """Any of Gemini's events may carry a running total. Keeps the latest, and any searches."""

    def _keep_from(self, events: bytes) -> None:
        if self._reply_start:
            self._reply_start.feed(events)
        self._keep_tool_results(events, b'SearchQueries"')
        if (position := events.rfind(b'"promptTokenCount"')) >= 0 or not self._kept:
            start, end = event_around(events, max(position, 1))
            self._kept = [events[start:end]]

    def _kept_events(self) -> list[bytes]:
        return [*self._tool_results, *self._kept]  # an event with searches has an earlier total
