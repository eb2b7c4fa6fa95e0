"""Finds the few JSON documents that matter in a response body, as its bytes go by."""

import base64
import json
import re

from tokencurve._reply import Json
from tokencurve.links import ReplyStart

_USAGE = re.compile(rb'usage"\s*:\s*\{')
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_LAST_EVENT = re.compile(
    rb'"type"\s*:\s*"(?:message_stop|response\.(?:completed|incomplete|failed))"'
)
_NO_CHOICES = re.compile(rb'"choices"\s*:\s*\[\]')
_AWS_PAYLOAD = re.compile(rb'\{"bytes":"([A-Za-z0-9+/=]+)"')
# Scanning a stream in blocks, not chunk by chunk, keeps the cost of a chunk near nothing.
_BLOCK_BYTES = 64 * 1024


def parse(document: bytes | str) -> list[Json]:
    """The JSON object in `document` as a list of one, or of none if it is cut off or not JSON."""
    try:
        parsed = json.loads(document)
    except ValueError:
        return []
    return [parsed] if isinstance(parsed, dict) else []


def _parse_event(event: bytes) -> list[Json]:
    return parse(b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")))


class Body:
    """One JSON document."""

    def __init__(self, reply_start: ReplyStart | None) -> None:
        self._chunks: list[bytes] = []
        self._reply_start = reply_start

    def add(self, chunk: bytes) -> bool:
        """True if nothing that follows can change the figures."""
        self._chunks.append(chunk)
        return False

    def documents(self) -> list[Json]:
        whole = b"".join(self._chunks)
        if self._reply_start:
            self._reply_start.hear(whole)
        return parse(whole)


class AwsEventStream(Body):
    """Bedrock's binary frames, each of which wraps an event in base64."""

    def documents(self) -> list[Json]:
        events = map(base64.b64decode, _AWS_PAYLOAD.findall(b"".join(self._chunks)))
        return [document for event in events if _USAGE.search(event) for document in parse(event)]


class EventStream(Body):
    """Server-sent events. Keeps the first, those with usage, and a last one that is an error."""

    def __init__(self, reply_start: ReplyStart | None) -> None:
        super().__init__(reply_start)
        self._room = _BLOCK_BYTES
        self._kept: list[bytes] = []
        self._last = b""
        self._may_be_last = False

    def add(self, chunk: bytes) -> bool:
        self._chunks.append(chunk)
        self._room -= len(chunk)
        if self._room < 0:
            self._scan()
        # Apps often return on the last event, and older SDKs then never close the response.
        # One quick search rules out both words.
        if chunk.find(b"sage") >= 0 and (b"message_stop" in chunk or _USAGE.search(chunk)):
            self._may_be_last = True
        if not (self._may_be_last and chunk.endswith((b"\n\n", b"\n\r\n"))):
            return False
        self._may_be_last = False
        self._scan()
        last = self._last
        return bool(_LAST_EVENT.search(last) or (_NO_CHOICES.search(last) and _USAGE.search(last)))

    def _scan(self) -> None:
        block = b"".join(self._chunks)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        whole, _, rest = block.rpartition(b"\n\n")
        # Growing the block keeps one huge event, such as an image, from being joined often.
        self._chunks, self._room = [rest], max(_BLOCK_BYTES, len(rest))
        if not (whole := whole.rstrip().removesuffix(b"data: [DONE]").rstrip()):
            return
        if self._reply_start:
            self._reply_start.hear(whole)
        position = 0
        if not self._kept:
            self._kept.append(whole.partition(b"\n\n")[0])
            position = len(self._kept[0])
        while found := _USAGE.search(whole, position):
            start = max(whole.rfind(b"\n\n", 0, found.start()), 0)
            end = whole.find(b"\n\n", found.end())
            position = end if end >= 0 else len(whole)
            self._kept.append(whole[start:position])
        del self._kept[2:-4]  # running totals: the opening and the latest say it all
        self._last = whole.rpartition(b"\n\n")[2]

    def documents(self) -> list[Json]:
        self._chunks.append(b"\n\n")
        self._scan()
        failed = b'"error"' in self._last and not _USAGE.search(self._last)
        events = [*self._kept, self._last] if failed else self._kept
        return [document for event in events for document in _parse_event(event)]


class UsageChunkFilter:
    """Removes the choiceless usage chunk from a chat stream whose app did not ask for it."""

    def __init__(self) -> None:
        self._held = b""

    def __call__(self, chunk: bytes) -> bytes:
        chunk = self._held + chunk
        if chunk.endswith(b"\n\n") and not _USAGE.search(chunk):
            self._held = b""
            return chunk
        *events, self._held = _EVENT_END.split(chunk)
        return b"".join(event for event in events if not self._is_usage_only(event))

    def release(self) -> bytes:
        held, self._held = self._held, b""
        return held

    @staticmethod
    def _is_usage_only(event: bytes) -> bool:
        return bool(_USAGE.search(event)) and any(
            not document.get("choices") and not document.get("error")
            for document in _parse_event(event)
        )
