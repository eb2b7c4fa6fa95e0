"""Turns the app's tags into span attributes, and keeps a call within the cap on tags."""

import os
from collections.abc import Mapping

from tokencurve.core.attributes import MAX_TAGS, TAG_PREFIX, label
from tokencurve.core.guard import warn_once
from tokencurve.core.shared_settings import TAGS_VARIABLE


def to_attributes(tags: Mapping[str, object], source: str) -> dict[str, str]:
    """`source` names the function or variable that was given the tags, for an error's message."""
    if len(tags) > MAX_TAGS:
        raise ValueError(f"{source} takes at most {MAX_TAGS} tags, and was given {len(tags)}.")
    if "" in tags:
        raise ValueError(f"A tag given to {source} has no name.")
    return {
        TAG_PREFIX + label(name): label(str(value))
        for name, value in tags.items()
        if value is not None
    }


def for_every_call(tags: Mapping[str, object] | None) -> dict[str, str]:
    """The attributes of instrument()'s tags, laid over those of the variable."""
    tags = {} if tags is None else tags
    if not isinstance(tags, Mapping) or not all(isinstance(name, str) for name in tags):
        raise TypeError('tags maps names to values, such as {"release": "2.4"}.')
    return merge(_from_variable(), to_attributes(tags, "instrument()"))


def _from_variable() -> dict[str, str]:
    tags = {}
    for pair in filter(str.strip, os.environ.get(TAGS_VARIABLE, "").split(",")):
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(
                f'{TAGS_VARIABLE} has "{label(pair.strip())}" with no value. '
                "Write it as name=value,name=value."
            )
        tags[name.strip()] = value.strip() or None  # as from release=$UNSET
    return to_attributes(tags, TAGS_VARIABLE)


def merge(outer: dict[str, str], inner: dict[str, str]) -> dict[str, str]:
    """Lay `inner` over `outer`. Past the cap, the outermost tags are left out.

    Raising would fail the app's request, and only on the rare path that nests so many.
    """
    if not (outer and inner):
        return outer or inner
    merged = {name: value for name, value in outer.items() if name not in inner} | inner
    if len(merged) > MAX_TAGS:
        for name in [name for name in merged if name.startswith(TAG_PREFIX)][:-MAX_TAGS]:
            del merged[name]
            warn_once(f"a call keeps at most {MAX_TAGS} tags, so the outermost are left out.")
    return merged
