"""Notes the session or group id of an OpenAI Agents SDK run, and the agent that is at work.

The SDK's hook for all runs, a trace processor, is not told of the session and hears nothing while
tracing is off. So the public methods of its runner and of its trace provider are wrapped instead.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from tokencurve.core.guard import guard
from tokencurve.hooks import patching
from tokencurve.hooks.patching import Method, ModulePatches, Patch
from tokencurve.recording.framework_names import NO_NAMES, Names, agents_sdk_run

# With tracing off, a trace does not keep its own group id.
_group_of_trace: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def attach() -> None:
    patching.apply(_PATCHES)


class _RunNames(Names):
    def __init__(self, session: Any, fallback_id: object) -> None:
        super().__init__(fallback_id)
        self._session = session

    @property
    def session_id(self) -> object:
        """Read at each call: a session that OpenAI keeps has no id until the run has begun."""
        with suppress(ValueError):
            if session_id := getattr(self._session, "session_id", None):
                return session_id
        return super().session_id


def _group_id(given: dict[str, Any]) -> object:
    config = given.get("run_config")
    group_id = config.get("group_id") if type(config) is dict else getattr(config, "group_id", None)
    trace = sys.modules["agents.tracing"].get_current_trace()
    return (
        group_id
        or (trace and _group_of_trace.get(trace))
        or agents_sdk_run.get().session_id  # an agent that is another's tool or guardrail
    )


@contextmanager
def _in_run(method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
    names = Names()
    with guard:
        given = dict(zip(inspect.signature(method).parameters, args, strict=False)) | kwargs
        names = _RunNames(given.get("session"), _group_id(given))
    outer = agents_sdk_run.get()
    agents_sdk_run.set(names)
    try:
        yield
    finally:
        # Not reset(), which raises if the garbage collector closes a dropped run elsewhere.
        if agents_sdk_run.get() is names:
            agents_sdk_run.set(outer)


def _wrap_run(original: Method) -> Method:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            with _in_run(original, args, kwargs):
                return await original(*args, **kwargs)
        finally:
            del args, kwargs  # the SDK keeps a run's input out of the frames of its errors

    return wrapper


def _wrap_start(original: Method) -> Method:
    """For the methods that start the run's task, which inherits the context."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            with _in_run(original, args, kwargs):
                return original(*args, **kwargs)
        finally:
            del args, kwargs

    return wrapper


def _note_group(original: Method) -> Method:
    def wrapper(provider: Any, /, *args: Any, **kwargs: Any) -> Any:
        trace = original(provider, *args, **kwargs)
        with guard:
            if group_id := kwargs.get("group_id"):
                _group_of_trace[trace] = group_id
        return trace

    return wrapper


def _note_agent(original: Method) -> Method:
    """The runner opens an agent's span as it starts, and again after each handoff."""

    def wrapper(provider: Any, /, *args: Any, **kwargs: Any) -> Any:
        span = original(provider, *args, **kwargs)
        with guard:
            if span.span_data.type == "agent" and (names := agents_sdk_run.get()) is not NO_NAMES:
                names.agent = span.span_data.name
        return span

    return wrapper


_PATCHES = (
    ModulePatches(
        "agents.run",
        (
            Patch("Runner", "run", _wrap_run, optional=True),
            Patch("Runner", "run_sync", _wrap_start, optional=True),
            Patch("Runner", "run_streamed", _wrap_start, optional=True),
        ),
    ),
    ModulePatches(
        "agents.tracing.provider",
        (
            Patch("DefaultTraceProvider", "create_trace", _note_group, optional=True),
            Patch("DefaultTraceProvider", "create_span", _note_agent, optional=True),
        ),
    ),
)
