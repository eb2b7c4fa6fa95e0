"""Wraps an SDK's methods, now or when their module is imported, and restores them."""

import functools
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from wrapt import register_post_import_hook

from tokencurve.core.guard import guard, warn_once
from tokencurve.recording import calls

Method = Callable[..., Any]


class Patch(NamedTuple):
    owner: str | None  # the name of a class, or None for a function of the module itself
    method: str
    wrap: Callable[[Method], Method]
    # Also patch a subclass on which another tool has set a wrapper, since that would bypass ours.
    subclasses: bool = False
    optional: bool = False  # for a feature that older SDKs lack


class ModulePatches(NamedTuple):
    """Patches that rely on each other, so that all of them are applied or none."""

    module: str
    patches: tuple[Patch, ...]
    # Set where every version of the SDK has this module, so that its absence gets a warning.
    required_by: str | None = None


class _Wrapped(NamedTuple):
    original: Method
    wrapper: Method


_lock = threading.RLock()
_wrapped: dict[tuple[type, str], _Wrapped] = {}
_hooked: set[ModulePatches] = set()


def apply(groups: Iterable[ModulePatches]) -> None:
    """Importing an SDK takes about a second, so it is patched only once the app has imported it."""
    for group in groups:
        if module := sys.modules.get(group.module):
            _apply(group, module)
        elif group not in _hooked:
            _hooked.add(group)
            register_post_import_hook(functools.partial(_apply, group), group.module)
            if group.required_by:
                register_post_import_hook(functools.partial(_check, group), group.required_by)


def remove() -> None:
    with _lock:
        _restore(list(_wrapped))


def _check(group: ModulePatches, _: ModuleType) -> None:
    with guard:
        if calls.recorder and not importlib.util.find_spec(group.module):
            _warn_missing(group.module)


def _apply(group: ModulePatches, module: ModuleType) -> None:
    """This may run inside the app's own `import` statement, so it must not raise."""
    with _lock, guard:
        if calls.recorder is None:
            return
        found = []
        for patch in group.patches:
            owner: Any = getattr(module, patch.owner, None) if patch.owner else module
            if hasattr(getattr(owner, "__dict__", {}).get(patch.method), "__get__"):
                found.append((owner, patch))
            elif not patch.optional:
                _warn_missing(f"{group.module}.{patch.owner}.{patch.method}")
                return
        before = set(_wrapped)
        try:
            for owner, patch in found:
                _wrap(owner, patch)
                for subclass in _descendants(owner) if patch.subclasses else ():
                    if hasattr(vars(subclass).get(patch.method), "__wrapped__"):
                        _wrap(subclass, patch)
        except Exception:
            _restore(set(_wrapped) - before)
            raise


def _warn_missing(name: str) -> None:
    warn_once(
        f"{name} is missing from this version of its library, so that part is left as it is, and "
        "some calls or their usage may be missing. Upgrade tokencurve."
    )


def _descendants(owner: type) -> list[type]:
    children: list[type] = owner.__subclasses__()
    return [each for child in children for each in (child, *_descendants(child))]


def _wrap(owner: type, patch: Patch) -> None:
    if (owner, patch.method) in _wrapped:
        return
    original = vars(owner)[patch.method]

    # `original` may be another tool's wrapt proxy, which works only when bound to an instance.
    def call_original(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original.__get__(self, type(self))(*args, **kwargs)

    if isinstance(original, classmethod):
        function = original.__func__
        wrapper: Any = classmethod(functools.wraps(function)(patch.wrap(function)))
    else:
        inner = original if type(original) is FunctionType else call_original
        wrapper = functools.wraps(original)(patch.wrap(inner))
    setattr(owner, patch.method, wrapper)
    _wrapped[owner, patch.method] = _Wrapped(original, wrapper)


def _restore(methods: Iterable[tuple[type, str]]) -> None:
    for owner, method in methods:
        # If another tool has wrapped our wrapper, ours stays and passes calls straight through.
        if vars(owner).get(method) is _wrapped[owner, method].wrapper:
            setattr(owner, method, _wrapped.pop((owner, method)).original)
