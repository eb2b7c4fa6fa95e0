"""Carries what the open `session()` and `tags()` blocks say to the calls made inside them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

from tokencurve.recording import tagging

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")


class Scope(NamedTuple):
    """The span attributes that the open blocks give to a call."""

    attributes: dict[str, str]
    opened_by: Block | None
    outer: Scope | None
    usage_keys: tuple[object, ...] = ()  # of the open session() blocks that have no id


_OUTSIDE = Scope({}, None, None)
current_scope: ContextVar[Scope] = ContextVar("tokencurve.scope", default=_OUTSIDE)


class Block:
    """A `with` block or a decorator that adds attributes to those of the blocks around it."""

    _attributes: dict[str, str]

    def _scope(self, *usage_keys: object) -> Scope:
        outer = current_scope.get()
        merged = tagging.merge(outer.attributes, self._attributes)
        return Scope(merged, self, outer, outer.usage_keys + usage_keys)

    def __enter__(self) -> Any:
        current_scope.set(self._scope())

    def __exit__(self, *_: object) -> None:
        # ContextVar.reset() would fail here: one object may be open in many tasks, and a generator
        # may be closed in a task that never entered it.
        scope: Scope | None = current_scope.get()
        while scope and scope.opened_by is not self:
            scope = scope.outer
        if scope and scope.outer:
            current_scope.set(scope.outer)

    def __call__(self, function: Function) -> Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from generator_in_scope(self._scope(), function(*args, **kwargs)))

        wrapper: Callable[..., Any] = run
        if inspect.iscoroutinefunction(function):
            wrapper = run_async
        elif inspect.isgeneratorfunction(function):
            wrapper = generate
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generator_in_scope(self._scope, function)
        return cast(Function, functools.wraps(function)(wrapper))


class ScopeSwitch:
    """Switches to a generator's own scope for one step, and back to its consumer's afterwards."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._consumer_scope = current_scope.get()
        if self._consumer_scope is not self._scope:
            current_scope.set(self._scope)

    def __exit__(self, *_: object) -> None:
        self._scope = current_scope.get()
        if self._consumer_scope is not self._scope:
            current_scope.set(self._consumer_scope)


def generator_in_scope(
    scope: Scope, source: Generator[Item, Any, Any]
) -> Generator[Item, Any, Any]:
    switch = ScopeSwitch(scope)
    resume: Callable[[Any], Item] = source.send
    sent: Any = None
    while True:
        try:
            with switch:
                item = resume(sent)
        except StopIteration as stop:
            return stop.value
        try:
            resume, sent = source.send, (yield item)
        except BaseException as thrown:  # GeneratorExit too, which closes the source
            resume, sent = source.throw, thrown


def async_generator_in_scope(
    get_scope: Callable[[], Scope], function: Callable[..., AsyncGenerator[Item, Any]]
) -> Callable[..., AsyncGenerator[Item, Any]]:
    async def generate(*args: Any, **kwargs: Any) -> AsyncGenerator[Item, Any]:
        switch, source = ScopeSwitch(get_scope()), function(*args, **kwargs)
        resume: Callable[[Any], Any] = source.asend
        sent: Any = None
        while True:
            try:
                with switch:
                    item = await resume(sent)
            except StopAsyncIteration:
                return
            try:
                resume, sent = source.asend, (yield item)
            except GeneratorExit:
                with switch:
                    await source.aclose()
                raise
            except BaseException as thrown:
                resume, sent = source.athrow, thrown

    return generate
