"""Keeps a stream in the session in which the app created it.

Some streams send their request only when they are first read. By then the app may have left its
`session()` block, as a web handler does when it returns a stream.
"""

import inspect
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from tokencurve.hooks.patching import Method
from tokencurve.recording.scope import (
    ScopeSwitch,
    async_generator_in_scope,
    current_scope,
    generator_in_scope,
)


def keep_session(original: Method) -> Method:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        stream = original(self, *args, **kwargs)
        if type(stream) is not GeneratorType:  # another tool's wrapper must reach the app as it is
            return stream
        return generator_in_scope(current_scope.get(), stream)

    return wrapper


def keep_session_async(original: Method) -> Method:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        scope, stream = current_scope.get(), await original(self, *args, **kwargs)
        if type(stream) is not AsyncGeneratorType:
            return stream
        return async_generator_in_scope(lambda: scope, lambda: stream)()

    return wrapper


def keep_session_when_continuing(original: Method) -> Method:
    """For a function that takes a stream, and a `send` that requests the stream's next part."""

    def wrapper(stream: Any, send: Method, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope.get()

        def send_in_scope(*args: Any, **kwargs: Any) -> Any:
            with ScopeSwitch(scope):
                sent = send(*args, **kwargs)
            return await_in_scope(sent) if inspect.iscoroutine(sent) else sent

        async def await_in_scope(sent: Any) -> Any:
            with ScopeSwitch(scope):
                return await sent

        return original(stream, send_in_scope, *args, **kwargs)

    return wrapper
