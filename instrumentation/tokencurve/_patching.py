"""Wraps SDK methods, now or when their module is imported, and puts them back."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

from wrapt import register_post_import_hook

from tokencurve import _call
from tokencurve._guard import warn_once

Method = Callable[..., Any]


class Patch(NamedTuple):
    module: str
    owner: str
    method: str
    wrap: Callable[[Method], Method]


_lock = threading.RLock()
_applied: dict[Patch, tuple[type, Method, Method]] = {}
_awaited: set[Patch] = set()


def apply(patches: Iterable[Patch]) -> None:
    """Importing an SDK takes about a second, so one that the app has not imported is awaited."""
    for patch in patches:
        if module := sys.modules.get(patch.module):
            _apply(patch, module)
        elif patch not in _awaited:
            _awaited.add(patch)
            register_post_import_hook(functools.partial(_apply, patch), patch.module)


def _apply(patch: Patch, module: ModuleType) -> None:
    with _lock:
        if patch in _applied or _call.recorder is None:
            return
        owner = getattr(module, patch.owner, None)
        original = getattr(owner, "__dict__", {}).get(patch.method)
        if owner is None or original is None:
            warn_once(
                f"{patch.module}.{patch.owner}.{patch.method} is missing from this version of "
                "the SDK, so calls through it are not counted."
            )
            return

        # Another tool's wrapt proxy is callable only once bound, as the class would bind it.
        def call_original(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return original.__get__(self, type(self))(*args, **kwargs)

        wrapper = functools.wraps(original)(patch.wrap(call_original))
        setattr(owner, patch.method, wrapper)
        _applied[patch] = (owner, original, wrapper)


def remove() -> None:
    with _lock:
        for patch, (owner, original, wrapper) in list(_applied.items()):
            # One that another tool has wrapped since stays, and passes calls straight through.
            if vars(owner)[patch.method] is wrapper:
                setattr(owner, patch.method, original)
                del _applied[patch]
