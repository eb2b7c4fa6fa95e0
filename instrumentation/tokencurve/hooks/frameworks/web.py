"""Keeps the session in the parts of a web request that run outside its `with` block.

A streamed body is read after the handler has returned. FastAPI runs a sync dependency, and each
step of a sync body, in a thread whose context is then thrown away.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from itertools import chain
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from tokencurve.hooks import patching
from tokencurve.hooks.patching import Method, ModulePatches, Patch
from tokencurve.recording.scope import (
    ScopeSwitch,
    async_generator_in_scope,
    current_scope,
    generator_in_scope,
)

Wrap = Callable[[Method], Method]


def attach() -> None:
    patching.apply(_PATCHES)


def _keep_session_in_body(parameter: str) -> Wrap:
    """For the `__init__` of a response, whose first parameter is the body."""

    def wrap(original: Method) -> Method:
        def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if args:
                args = (_body_in_scope(args[0]), *args[1:])
            elif parameter in kwargs:
                kwargs[parameter] = _body_in_scope(kwargs[parameter])
            return original(self, *args, **kwargs)

        return wrapper

    return wrap


def _body_in_scope(body: Any) -> Any:
    """Any other kind is left alone: a server treats a file or a list in a way of its own."""
    scope = current_scope.get()
    if scope.outer is None:
        return body
    if type(body) is GeneratorType:
        return generator_in_scope(scope, body)
    if type(body) is AsyncGeneratorType:
        return async_generator_in_scope(lambda: scope, lambda: body)()
    if type(body) in (map, filter, chain):
        return generator_in_scope(scope, (chunk for chunk in body))
    return body


def _keep_session_between_steps(original: Method) -> Method:
    """A block that a sync body opens for itself must last past its first chunk."""

    def wrapper(iterator: Any, *args: Any, **kwargs: Any) -> Any:
        if type(iterator) is GeneratorType:
            iterator = generator_in_scope(current_scope.get(), iterator)
        return original(iterator, *args, **kwargs)

    return wrapper


class _Dependency:
    """A sync dependency that remembers the scope which it leaves open."""

    def __init__(self, manager: AbstractContextManager[Any]) -> None:
        self._manager = manager
        self.scope = current_scope.get()

    def __enter__(self) -> Any:
        value = self._manager.__enter__()
        self.scope = current_scope.get()
        return value

    def __exit__(self, *failure: Any) -> bool | None:
        return self._manager.__exit__(*failure)


def _keep_session_of_dependency(original: Method) -> Method:
    @asynccontextmanager
    async def wrapper(manager: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        dependency = _Dependency(manager)
        async with original(dependency, *args, **kwargs) as value:
            has_opened = dependency.scope is not current_scope.get()
            with ScopeSwitch(dependency.scope) if has_opened else nullcontext():
                yield value

    return wrapper


def _patch(module: str, owner: str | None, method: str, wrap: Wrap) -> ModulePatches:
    return ModulePatches(module, (Patch(owner, method, wrap, optional=True),))


def _response(module: str, owner: str, parameter: str) -> ModulePatches:
    return _patch(module, owner, "__init__", _keep_session_in_body(parameter))


_PATCHES = (
    _response("starlette.responses", "StreamingResponse", "content"),
    _response("sse_starlette.sse", "EventSourceResponse", "content"),
    _response("werkzeug.wrappers.response", "Response", "response"),
    _response("django.http.response", "StreamingHttpResponse", "streaming_content"),
    # These two functions are patched where they are used, since they are imported by name.
    *(
        _patch(module, None, "iterate_in_threadpool", _keep_session_between_steps)
        for module in ("starlette.responses", "sse_starlette.sse", "fastapi.routing")
    ),
    _patch(
        "fastapi.dependencies.utils",
        None,
        "contextmanager_in_threadpool",
        _keep_session_of_dependency,
    ),
)
