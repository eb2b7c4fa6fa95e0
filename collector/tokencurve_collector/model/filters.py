"""What a report is asked to cover. The command line loads this, so it imports nothing slow."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal, get_args

# The names that calls can be filtered and grouped by, besides their tags.
Name = Literal["service", "model", "provider", "strategy", "agent"]
NAMES: tuple[Name, ...] = get_args(Name)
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
    tags: tuple[tuple[str, str], ...] = ()
    active_since_us: int | None = None  # only sessions that have made any call since
    without_imports: bool = False

    @property
    def names(self) -> dict[Name, str]:
        """Those that are given."""
        return {name: value for name in NAMES if (value := getattr(self, name))}

    def narrowed(self, name: str, value: str) -> "Filters":
        """To one group, such as ("model", "gpt-5") or ("tag:customer", "acme")."""
        if name.startswith(TAG):
            return replace(self, tags=(*self.tags, (name.removeprefix(TAG), value)))
        changes: dict[str, Any] = {name: value}
        return replace(self, **changes)


class Order(StrEnum):
    """Ways to sort sessions."""

    COST = "cost"
    RECENT = "recent"
    FILL = "fill"
    HEADROOM = "headroom"
    GROWTH = "growth"
    WASTE = "waste"
