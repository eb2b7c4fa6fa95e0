"""Finds the app's own name for the person behind a request."""

import re
from hashlib import blake2s

from tokencurve.core.prompt import utf8
from tokencurve.formats.json_values import Json, mapping, parse, text

_FIELDS = frozenset({"user", "safety_identifier", "metadata"})
# Claude Code packs several ids into one value, as JSON or joined by underscores. One is the
# session's, which would make each conversation a user of its own.
_PACKED_FIELDS = ("user_id", "account_uuid", "device_id")
_JOINED_IDS = r"user_(\w+?)_account_([\w-]*)_session_[\w-]+"
# An id or an address, or a person's name of up to four words.
_NAME = r"[^\s{}\"]{1,128}|(?=.{1,48}$)[\w.'-]+( [\w.'-]+){1,3}"


def read_user(request: Json) -> str | None:
    """A value that is no name may be content, so it gives only a digest."""
    if _FIELDS.isdisjoint(request):
        return None
    given = (
        request.get("user")
        or request.get("safety_identifier")
        or mapping(request.get("metadata")).get("user_id")
    )
    if not (user := str(given) if type(given) is int else text(given)):
        return None
    if user.startswith("{"):
        ids = (packed.get(name) for packed in parse(user) for name in _PACKED_FIELDS)
        user = str(next(filter(None, ids), user))
    elif joined := re.fullmatch(_JOINED_IDS, user):
        user = joined[2] or joined[1]
    return user if re.fullmatch(_NAME, user) else f"~{blake2s(utf8(user)).hexdigest()[:16]}"
