"""Carries the session and tags from the sender of a Celery task to the worker that runs it."""

import sys
from typing import Any

from tokencurve.core import attributes
from tokencurve.core.attributes import label
from tokencurve.core.guard import guard
from tokencurve.recording import calls
from tokencurve.recording.scope import Block, current_scope

_HEADER = "tokencurve"
_BLOCK = "_tokencurve_block"  # on the task's request, from its start to its end
_CARRIED = (attributes.SESSION_ID, attributes.STRATEGY, attributes.TAG_PREFIX)


def attach() -> None:
    """Celery connects a receiver once, however often it is asked to."""
    signals = sys.modules["celery.signals"]
    signals.before_task_publish.connect(_add_header)
    signals.task_prerun.connect(_enter)
    signals.task_postrun.connect(_exit)


class _SendersBlock(Block):
    def __init__(self, header: dict[str, object]) -> None:
        self._attributes = {
            label(name): label(str(value))
            for name, value in header.items()
            if name.startswith(_CARRIED)
        }


def _add_header(headers: dict[str, Any] | None = None, **_: object) -> None:
    if calls.recorder and headers is not None and (carried := current_scope.get().attributes):
        headers.setdefault(_HEADER, dict(carried))  # a retry keeps that of its first sender


def _enter(task: Any, **_: object) -> None:
    with guard:
        if calls.recorder and isinstance(header := task.request.get(_HEADER), dict):
            block = _SendersBlock(header)
            setattr(task.request, _BLOCK, block)
            block.__enter__()


def _exit(task: Any, **_: object) -> None:
    with guard:
        if block := vars(task.request).pop(_BLOCK, None):
            block.__exit__()
