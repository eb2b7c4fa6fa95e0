"""Short keyed digests of a prompt, which show how it changed without showing what it says."""

from __future__ import annotations

import os
import struct
from array import array
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2s
from pathlib import Path
from typing import Any, NamedTuple, Self

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from tokencurve.locations import make_private

# Messages digested one by one. An agent's step rarely adds more, and the stored size stays fixed.
TAIL_MESSAGES = 16
DIGEST_BYTES = 4

_VERSION = 1
_HEADER = struct.Struct("<B?4s4s4s4sIIII")
_MAX_SIZE = 2**32 - 1
# Where a breakpoint sits moves every turn, and it turns a plain string into a text block.
_IGNORED_KEYS = frozenset({"cache_control", "prompt_cache_breakpoint", "type", "role"})


class Prompt(NamedTuple):
    """A request's prompt, in the same shape for every API."""

    system: Any
    tools: Any
    messages: Sequence[Any]
    server_held: bool = False  # the provider keeps the history, and the request only adds to it


class Fingerprint(NamedTuple):
    version: int
    server_held: bool
    key_id: bytes
    tools: bytes
    system: bytes
    opening: bytes
    message_count: int
    characters: int
    last_characters: int
    last_two_characters: int
    messages: bytes  # a digest of each of the last messages
    prefixes: bytes  # for each of those, a digest of the history up to and including it

    @classmethod
    def unpack(cls, packed: bytes) -> Self | None:
        """None if `packed` is not a fingerprint of this version."""
        if len(packed) < _HEADER.size or packed[0] != _VERSION:
            return None
        header = _HEADER.unpack_from(packed)
        middle = _HEADER.size + min(header[6], TAIL_MESSAGES) * DIGEST_BYTES
        if len(packed) != 2 * middle - _HEADER.size:
            return None
        return cls._make((*header, packed[_HEADER.size : middle], packed[middle:]))

    def prefix(self, length: int) -> bytes | None:
        """The digest of the first `length` messages. None if they end outside the tail."""
        end = len(self.prefixes) - (self.message_count - length) * DIGEST_BYTES
        return self.prefixes[end - DIGEST_BYTES : end] if 0 < end <= len(self.prefixes) else None


class Fingerprinter:
    """xxHash covers every character quickly, and keyed BLAKE2 hides its result from guessing."""

    def __init__(self, key: bytes) -> None:
        self._keyed = blake2s(key=blake2s(key).digest(), digest_size=DIGEST_BYTES)
        self._key_id = self._digest(b"key")

    def _digest(self, hashed: bytes) -> bytes:
        digest = self._keyed.copy()
        digest.update(hashed)
        return digest.digest()

    def pack(self, prompt: Prompt) -> bytes:
        texts = [_utf8(_message_text(message)) for message in prompt.messages]
        system, tools = _utf8(_text(prompt.system)), _utf8(_tools_text(prompt.tools))
        hashes = array("Q", map(xxh3_64_intdigest, texts)).tobytes()
        ends = range(8 * max(len(texts) - TAIL_MESSAGES, 0) + 8, len(hashes) + 1, 8)
        digest = self._digest
        header = _HEADER.pack(
            _VERSION,
            prompt.server_held,
            self._key_id,
            digest(xxh3_64_digest(tools)),
            digest(xxh3_64_digest(system)),
            digest(hashes[:8]),
            len(texts),
            min(len(system) + len(tools) + sum(map(len, texts)), _MAX_SIZE),
            min(sum(map(len, texts[-1:])), _MAX_SIZE),
            min(sum(map(len, texts[-2:])), _MAX_SIZE),
        )
        messages = [digest(hashes[end - 8 : end]) for end in ends]
        prefixes = [digest(xxh3_64_digest(hashes[:end])) for end in ends]
        return b"".join([header, *messages, *prefixes])


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _message_text(message: Any) -> str:
    if type(message) is dict and len(message) == 2:  # the usual role and text
        content = message.get("content")
        if type(content) is str and "role" in message:
            return content
    return _text(message)


def _text(node: Any) -> str:
    if isinstance(node, str):
        return node
    if isinstance(node, dict):
        return "".join([_text(node[key]) for key in node if key not in _IGNORED_KEYS])
    if isinstance(node, list | tuple):
        return "".join(map(_text, node))
    return "" if node is None else repr(node)


def _tools_text(tools: Any) -> str:
    if not isinstance(tools, list | tuple) or not tools:
        return ""
    # In a schema the keys matter too, so the whole structure is covered.
    return repr([{**t, "cache_control": None} if isinstance(t, dict) else t for t in tools])


def load_key(home: Path) -> bytes:
    """This machine's key, made on first use. With no writable folder, one for this process."""
    path, key = home / "fingerprint.key", os.urandom(32)
    if not os.access(path, os.F_OK):
        # Linking publishes a whole file or none, so workers that start together agree.
        draft = path.with_suffix(f".{key[:4].hex()}")
        with suppress(OSError):
            make_private(home)
            draft.touch(mode=0o600)
            try:
                draft.write_bytes(key)
                os.link(draft, path)
            finally:
                draft.unlink()
    with suppress(OSError):
        return path.read_bytes()
    return key
