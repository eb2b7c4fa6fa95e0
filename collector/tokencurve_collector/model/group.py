"""The totals of the calls that share some names, such as a service and a model."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from tokencurve_collector.model.filters import NAMES, TAG
from tokencurve_collector.model.totals import Totals, add_up
from tokencurve_collector.text import formatting

# The value of a group that adds up those too small to show. No stored name has this character.
OTHERS = "\0"


class Group(NamedTuple):
    names: dict[str, str | None]
    totals: Totals

    @property
    def title(self) -> str:
        return " · ".join(name for name in self.names.values() if name) or formatting.UNKNOWN

    def to_dict(self) -> dict[str, Any]:
        return self.names | self.totals.to_dict()


def group_label(name: str, value: str | None) -> str:
    """Such as "customer=acme", "no agent" or "the week of 2027-01-04"."""
    if value == OTHERS:
        return "others"
    if name in ("day", "week", "month"):
        return f"the {name} of {value}"
    if name.removeprefix(TAG) not in NAMES:  # or a tag named model would pass for the model
        name = name.removeprefix(TAG)
    return f"no {name}" if value is None else f"{name}={value}"


def regroup(groups: Iterable[Group], *names: str) -> list[Group]:
    """Merges the groups that agree on `names`. The costliest comes first."""
    parts = defaultdict(list)
    for group in groups:
        parts[tuple(group.names[name] for name in names)].append(group.totals)
    merged = [
        Group(dict(zip(names, key, strict=True)), add_up(totals)) for key, totals in parts.items()
    ]
    return costliest_first(merged)


def costliest_first(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: (-(group.totals.cost_nano or 0), str(group.names)))


def total_of(groups: Iterable[Group]) -> Totals:
    return add_up(group.totals for group in groups)
