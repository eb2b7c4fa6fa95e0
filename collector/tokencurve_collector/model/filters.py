"""What a report is asked to cover. The command line loads this, so it imports nothing slow."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal, get_args

# The names that calls can be filtered and grouped by, besides their tags.
Name = Literal["service", "model", "provider", "strategy", "agent"]
NAMES: tuple[Name, ...] = get_args(Name)
# The filter `model` also matches the model that was asked for. This one matches what a grouping by
# model does.
SERVED_MODEL = "served_model"
FILTERED_NAMES = (*NAMES, SERVED_MODEL)
# Before a tag's name, where it stands among those.
TAG = "tag:"


@dataclass(frozen=True)
class Filters:
    """A call must match all of these. A session matches if one of its calls does."""

    since_us: int | None = None
    until_us: int | None = None
    service: str | None = None
    model: str | None = None
    strategy: str | None = None
    provider: str | None = None
    agent: str | None = None
    served_model: str | None = None
    tags: tuple[tuple[str, str], ...] = ()
    active_since_us: int | None = None  # only sessions that have made any call since
    without_imports: bool = False

    @property
    def names(self) -> dict[str, str]:
        """Those that are given."""
        return {name: value for name in FILTERED_NAMES if (value := getattr(self, name))}

    def narrowed(self, name: str, value: str) -> "Filters":
        """To one group, such as ("model", "gpt-5") or ("tag:customer", "acme")."""
        if name.startswith(TAG):
            return replace(self, tags=(*self.tags, (name.removeprefix(TAG), value)))
        changes: dict[str, Any] = {filter_of(name): value}
        return replace(self, **changes)


def filter_of(name: str) -> str:
    """The filter that selects one group of a name."""
    return SERVED_MODEL if name == "model" else name


class Order(StrEnum):
    """Ways to sort sessions."""

    COST = "cost"
    RECENT = "recent"
    FILL = "fill"
    HEADROOM = "headroom"
    GROWTH = "growth"
    WASTE = "waste"
