"""Shows a Reader the bytes that the app reads from a raw response of urllib3 or http.client.

The response is given a subclass of its own class until it ends. Methods set on the object itself
would refer back to it, and so keep an abandoned connection open until the next garbage collection.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from tokencurve.hooks.patching import Method
from tokencurve.hooks.response_reader import Reader

_STATE = "_tokencurve_tap"


class _Tap:
    def __init__(self, reader: Reader, raw: Any) -> None:
        self.reader = reader
        self.reading = False  # one of the methods calls another, and only the outer one counts
        self.when_abandoned = reader.finish_with(raw)


def attach(reader: Reader, raw: Any) -> None:
    try:
        vars(raw)[_STATE] = _Tap(reader, raw)
        raw.__class__ = _tapped(raw.__class__)
    except TypeError:  # an adapter gave a built-in file, whose class is fixed
        reader.finish()


def _finish(raw: Any, error: BaseException | None = None) -> None:
    if tap := vars(raw).pop(_STATE, None):
        raw.__class__ = raw.__class__.__base__
        tap.when_abandoned.detach()
        tap.reader.finish(error)


@cache
def _tapped(base: type) -> type:
    wraps = {
        "read": _wrap_read,
        "read1": _wrap_read,
        "readline": _wrap_read,
        "readinto": _wrap_read,
        "stream": _wrap_stream,
        "read_chunked": _wrap_stream,
        "close": _wrap_close,
    }
    methods = {
        name: wrap(getattr(base, name)) for name, wrap in wraps.items() if hasattr(base, name)
    }
    return type(base)(base.__name__, (base,), methods | {"__module__": base.__module__})


def _wrap_read(original: Method) -> Method:
    def read(self: Any, *args: Any, **kwargs: Any) -> Any:
        tap = vars(self).get(_STATE)
        if tap is None or tap.reading:
            return original(self, *args, **kwargs)
        tap.reading = True
        try:
            chunk = result = original(self, *args, **kwargs)
        except BaseException as error:
            _finish(self, error)
            raise
        tap.reading = False
        size = args[0] if args else kwargs.get("amt")
        if original.__name__ == "readinto":
            buffer = memoryview(args[0] if args else kwargs["b"]).cast("B")
            size, chunk = len(buffer), bytes(buffer[: result or 0])
        if chunk:
            tap.reader.pass_on(chunk)
        has_read_all = original.__name__ == "read" and (size is None or size < 0)
        if has_read_all or (size != 0 and not chunk):
            _finish(self)
        return result

    return read


def _wrap_stream(original: Method) -> Method:
    def stream(self: Any, *args: Any, **kwargs: Any) -> Any:
        tap, chunks = vars(self).get(_STATE), original(self, *args, **kwargs)
        return chunks if tap is None or tap.reading else _relay(self, tap, chunks)

    return stream


def _relay(raw: Any, tap: _Tap, chunks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        tap.reading = True
        for chunk in chunks:
            tap.reading = False
            yield tap.reader.pass_on(chunk)
            tap.reading = True
    except GeneratorExit:  # the app may read on, with another generator
        raise
    except BaseException as error:
        _finish(raw, error)
        raise
    _finish(raw)


def _wrap_close(original: Method) -> Method:
    def close(self: Any) -> Any:
        if (tap := vars(self).get(_STATE)) and not tap.reading:
            _finish(self)
        return original(self)

    return close
