"""A tag as it is written in an option or an address: name=value."""

import re
from collections.abc import Iterable

from tokencurve_collector.errors import UserError

_QUOTED = '"(?:[^"]|"")*"'
_TAG = re.compile(rf"\s*({_QUOTED}\s*|[^=\s][^=]*)=(.*)", re.DOTALL)


def parse_tags(given: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """Each is name=value. In double quotes, a name may hold "=", and either keeps its spaces."""
    pairs = [_TAG.fullmatch(each) for each in given]
    if not all(pairs):
        raise UserError("Give a tag as name=value, such as user=u7.")
    return tuple((_unquoted(pair[1]), _unquoted(pair[2])) for pair in pairs if pair)


def _unquoted(text: str) -> str:
    is_quoted = re.fullmatch(_QUOTED, text := text.strip())
    return text[1:-1].replace('""', '"') if is_quoted else text


def format_tag(name: str, value: str) -> str:
    """What `parse_tags` reads back."""

    def written(text: str, *, is_plain: bool) -> str:
        is_plain = is_plain and text == text.strip() and not text.startswith('"')
        return text if is_plain else '"' + text.replace('"', '""') + '"'

    return (
        f"{written(name, is_plain=bool(name) and '=' not in name)}={written(value, is_plain=True)}"
    )
