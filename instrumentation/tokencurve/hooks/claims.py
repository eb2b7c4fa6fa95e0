"""Counts a request once when it passes several hooks, as an SDK's does on its way through httpx.

The outermost hook claims the request while it is being sent, and those below leave it alone.
"""

from contextvars import ContextVar


class Claim:
    """With a `path`, it covers only requests to that path."""

    __slots__ = ("_token", "encloses_another", "is_open", "path")

    def __init__(self, path: str | None = None) -> None:
        self.path = path
        self.is_open = self.encloses_another = False

    def __enter__(self) -> None:
        if (outer := _current.get()) and outer.is_open:
            outer.encloses_another = True
        self.is_open, self._token = True, _current.set(self)

    def __exit__(self, *_: object) -> None:
        self.is_open = False  # a task that was started meanwhile has a copy of the context
        try:  # noqa: SIM105 (suppress() would double the cost)
            _current.reset(self._token)
        except ValueError:  # an abandoned coroutine is closed in whichever context collects it
            pass


_current: ContextVar[Claim | None] = ContextVar("tokencurve.claim", default=None)


def is_claimed(path: str | None = None) -> bool:
    claim = _current.get()
    return claim is not None and claim.is_open and claim.path in (None, path)


def release() -> None:
    """The response is in. What is sent next, as by on_low_headroom, is another request."""
    if claim := _current.get():
        claim.is_open = False
