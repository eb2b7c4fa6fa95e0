"""Digests of the names and tags that a session's calls have, by which filters find the session."""

from functools import lru_cache

from tokencurve_collector.model.call import decode_tags
from tokencurve_collector.model.filters import TAG
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.series import Series

# How much a session's calls vary: they have the same labels, or different ones, or the session's
# labels are not all of theirs.
ALIKE, MIXED, UNLISTED = range(3)

_LABEL_BYTES = 8
_MAX_LABELS = 64  # a tag may be new on every call


def label_of(name: str, value: str) -> bytes:
    """`name` is one of the filters' names, or "tag:NAME"."""
    return stable_key(name, value).to_bytes(_LABEL_BYTES, signed=True)


@lru_cache(maxsize=4096)
def labels_of(series: Series, tags: str | None) -> bytes:
    """A call's. The service needs none, since it is the same throughout a session."""
    named = [
        ("served_model", series.model),
        ("model", series.model),
        ("model", series.request_model),
        ("provider", series.provider),
        ("strategy", series.strategy),
        ("agent", series.agent),
        *((TAG + name, value) for name, value in decode_tags(tags).items()),
    ]
    return b"".join(sorted({label_of(name, value) for name, value in named if value is not None}))


def merged(labels: bytes, more: bytes) -> tuple[bytes, int]:
    """The labels of both, and the variety of a session that has them."""
    both = labels + more
    each = {both[at : at + _LABEL_BYTES] for at in range(0, len(both), _LABEL_BYTES)}
    return (b"".join(sorted(each)), MIXED) if len(each) <= _MAX_LABELS else (b"", UNLISTED)
