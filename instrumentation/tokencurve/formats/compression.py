"""Decodes a response that the app reads as it was sent, as a proxy does."""

import zlib
from collections.abc import Callable
from importlib import import_module
from typing import cast

_GZIP_OR_ZLIB_STARTS = (b"\x1f", b"\x78")  # no response of a model starts so
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_ZSTD_START = b"\x28"
# The modules that HTTP clients use too. They ask for an encoding only if one is installed.
_BROTLI_MODULES = ("brotli", "brotlicffi")
_ZSTD_MODULES = ("compression.zstd", "backports.zstd", "zstandard")

Decode = Callable[[bytes], bytes]


def decoder_for(encoding: str, first_chunk: bytes) -> Decode | None:
    """None if the library has decoded the response already, or if no decoder is installed."""
    encoding = encoding.lower()
    if encoding == "br":  # it has no fixed start, but is never text
        opening = b"".join(first_chunk[:8].split())
        is_text = opening.isascii() and opening.decode().isprintable()
        return None if is_text else _installed(_BROTLI_MODULES)
    if encoding == "zstd":
        return _installed(_ZSTD_MODULES) if first_chunk.startswith(_ZSTD_START) else None
    is_compressed = first_chunk.startswith(_GZIP_OR_ZLIB_STARTS)
    return zlib.decompressobj(_GZIP_OR_ZLIB).decompress if is_compressed else None


def _installed(names: tuple[str, ...]) -> Decode | None:
    for name in names:
        try:
            module = import_module(name)
        except ImportError:
            continue
        if name in _BROTLI_MODULES:
            return cast(Decode, module.Decompressor().process)
        decoder = module.ZstdDecompressor()
        return cast(
            Decode, (decoder.decompressobj() if name == "zstandard" else decoder).decompress
        )
    return None
