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
    Scope,
    ScopeSwitch,
    async_generator_in_scope,
    current_scope,
    generator_in_scope,
)


def attach() -> None:
    patching.apply(_PATCHES)


def _keep_session_in_body(parameter: str, *, steps_in_threads: bool) -> Callable[[Method], Method]:
    """For the `__init__` of a response, whose first parameter is the body."""

    def in_scope(body: Any) -> Any:
        scope = current_scope.get()
        # Outside any block, a sync body may still open one that has to last from step to step.
        if scope.outer or (steps_in_threads and type(body) is GeneratorType):
            return _body_in_scope(scope, body)
        return body

    def wrap(original: Method) -> Method:
        def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if args:
                args = (in_scope(args[0]), *args[1:])
            elif parameter in kwargs:
                kwargs[parameter] = in_scope(kwargs[parameter])
            return original(self, *args, **kwargs)

        return wrapper

    return wrap


def _body_in_scope(scope: Scope, body: Any) -> Any:
    """Any other kind is left alone: a server treats a file or a list in a way of its own."""
    if type(body) is GeneratorType:
        return generator_in_scope(scope, body)
    if type(body) is AsyncGeneratorType:
        return async_generator_in_scope(lambda: scope, lambda: body)()
    if type(body) in (map, filter, chain):
        return generator_in_scope(scope, (chunk for chunk in body))
    return body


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


def _response(module: str, owner: str, parameter: str, *, in_threads: bool) -> ModulePatches:
    wrap = _keep_session_in_body(parameter, steps_in_threads=in_threads)
    return ModulePatches(module, (Patch(owner, "__init__", wrap, optional=True),))


_PATCHES = (
    _response("starlette.responses", "StreamingResponse", "content", in_threads=True),
    _response("sse_starlette.sse", "EventSourceResponse", "content", in_threads=True),
    _response("werkzeug.wrappers.response", "Response", "response", in_threads=False),
    _response(
        "django.http.response", "StreamingHttpResponse", "streaming_content", in_threads=False
    ),
    ModulePatches(
        "fastapi.dependencies.utils",
        (Patch(None, "contextmanager_in_threadpool", _keep_session_of_dependency, optional=True),),
    ),
)
