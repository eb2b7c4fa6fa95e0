"""Finds the groups behind a change in cost, and when the change began.

Each factor is shared among the groups of a name, by the calls that each added and by what its calls
cost beyond those before them. A group is telling if it has more than its share of the traffic.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from tokencurve_collector.analysis import change
from tokencurve_collector.analysis.change import Factors, ModelChange, Usage, calls_of, cost_of
from tokencurve_collector.model.group import OTHERS, Group
from tokencurve_collector.model.totals import Totals

# A group may have changed places with one whose calls moved this much the other way.
_HANDOVER_SHARE = 0.25
# A driver explains at least this much of all the factors' movement, and of the dearer period.
_MIN_SHARE_OF_CHANGE, _MIN_SHARE_OF_COST = 0.1, 0.02
# At least this much of what it explains is beyond its share of the traffic.
_MIN_EXCESS = 0.15


class Driver(NamedTuple):
    name: str
    value: str
    previous_nano: int
    current_nano: int
    traffic_share: float  # of the cost: the mean of the two periods' shares
    factors: Mapping[str, float]  # what it explains of each
    by_service: Mapping[str | None, Mapping[str, float]]  # the same, in each service
    # If it traded calls with another value, as releases do: the one that is in only one period.
    came_or_went: str | None

    @property
    def explained_nano(self) -> float:
        return sum(self.factors.values())

    @property
    def main_factor(self) -> str:
        return max(self.factors, key=lambda factor: abs(self.factors[factor]))

    def excess(self, whole: Mapping[str, int], factor: str) -> float:
        """What it explains of a factor beyond its share. Positive, whichever way the cost went."""
        own = self.factors.get(factor, 0)
        beyond = own - self.traffic_share * whole[factor]
        return min(abs(beyond), abs(own)) if beyond * own > 0 else 0

    def without_calls(self) -> "Driver":
        """For a group whose calls only came from another, or went to one."""
        return self._replace(factors={**self.factors, "calls": 0})


def candidates(name: str, before: Iterable[Group], after: Iterable[Group]) -> list[Driver]:
    """Each value of a name. The groups have that name, a service and a model, and cover all."""
    (all_old, old), (all_new, new) = _by_value(name, before), _by_value(name, after)
    models = {each.key: each for each in change.model_changes(all_old, all_new)}
    values = sorted({*old, *new}, key=str)
    by_service = {v: _shares(models, old.get(v, {}), new.get(v, {})) for v in values}
    factors = {
        value: {f: sum(each[f] for each in services.values()) for f in change.FACTORS}
        for value, services in by_service.items()
    }
    costs = {value: (cost_of(old.get(value, {})), cost_of(new.get(value, {}))) for value in values}
    by_calls = sorted((v for v in values if v != OTHERS), key=lambda v: factors[v]["calls"])
    wholes, found = (cost_of(all_old), cost_of(all_new)), []
    for value in values:
        if value is None or value == OTHERS:
            continue
        own = factors[value]["calls"]
        opposite = by_calls[0] if own > 0 else by_calls[-1]
        is_traded = -factors[opposite]["calls"] * own > _HANDOVER_SHARE * own**2
        shares = [cost / whole for cost, whole in zip(costs[value], wholes, strict=True) if whole]
        driver = Driver(
            name,
            value,
            *costs[value],
            sum(shares) / (len(shares) or 1),
            factors[value],
            by_service[value],
            next((v for v in (value, opposite) if is_traded and not all(costs[v])), None),
        )
        # Calls that have only now been given the name are not new.
        found.append(driver.without_calls() if is_traded and opposite is None else driver)
    return found


def _by_value(name: str, groups: Iterable[Group]) -> tuple[Usage, dict[str | None, Usage]]:
    groups, parts = list(groups), defaultdict(list)
    for group in groups:
        parts[group.names[name]].append(group)
    return change.usage_of(groups), {value: change.usage_of(each) for value, each in parts.items()}


def _shares(
    models: Mapping[tuple[str | None, str | None], ModelChange], old: Usage, new: Usage
) -> dict[str | None, Factors]:
    """A group's share of each factor, by service. All the groups' shares add up to about all."""
    found: dict[str | None, Factors] = defaultdict(lambda: defaultdict(float))
    for key in sorted({*old, *new}, key=str):
        _add_share(found[key[0]], models[key], old.get(key), new.get(key))
    return found


def _add_share(found: Factors, model: ModelChange, was: Totals | None, now: Totals | None) -> None:
    old_calls, new_calls = calls_of(was), calls_of(now)
    change.add(found, model.per_added_call, new_calls - old_calls)
    own_old, own_new = (change.mean_call(totals) if totals else None for totals in (was, now))
    if not (model.old and model.new):  # all that is left is how its calls differ from the mean
        if (mean := model.old or model.new) and (own := own_old or own_new):
            change.add(found, change.call_change(mean, own), new_calls - old_calls)
        return
    scale = model.lasting_calls / model.new_calls
    # Calls that it gained or lost are compared with the model's mean call before.
    for first, second, calls in (
        (own_old, own_new, min(old_calls, new_calls)),
        (model.old, own_new, new_calls - old_calls),
        (own_old, model.old, old_calls - new_calls),
    ):
        if first and second and calls > 0:
            change.add(found, change.call_change(first, second), scale * calls)


def is_worth_explaining(whole: Mapping[str, int], cost_nano: int) -> bool:
    return sum(map(abs, whole.values())) > _MIN_SHARE_OF_COST * cost_nano


def least_to_explain(whole: Mapping[str, int], cost_nano: int) -> float:
    return max(_MIN_SHARE_OF_CHANGE * sum(map(abs, whole.values())), _MIN_SHARE_OF_COST * cost_nano)


def most_telling(found: Iterable[Driver], whole: Mapping[str, int], cost_nano: int) -> list[Driver]:
    """Of groups that are the same calls, such as a provider with one model, the first is kept."""
    least = least_to_explain(whole, cost_nano)
    telling: dict[tuple[int, int], Driver] = {}
    for driver in found:
        size = abs(driver.factors[driver.main_factor])
        if size > least and driver.excess(whole, driver.main_factor) >= _MIN_EXCESS * size:
            telling.setdefault((driver.previous_nano, driver.current_nano), driver)
    return sorted(telling.values(), key=lambda driver: -driver.excess(whole, driver.main_factor))


def behind(found: Iterable[Driver], whole: Mapping[str, int], factor: str) -> Driver | None:
    """The one that best accounts for a factor: for over half of it, and not for far too much."""

    def fit(driver: Driver) -> float:
        share = driver.factors[factor] / whole[factor]
        return min(share, 1 / share) * (1 - driver.traffic_share)

    most = [each for each in found if each.factors[factor] / whole[factor] > 0.5]
    return max((each for each in most if each.excess(whole, factor)), key=fit, default=None)


def step_in(ratios: Sequence[tuple[int, int]], clarity: float, *, rising: bool) -> int | None:
    """Where a series of (numerator, denominator) moves to a new level and stays there.

    `clarity` is the share of its variance that the step must account for. An even slope gives 0.75.
    """
    known = [(index, top, weight) for index, (top, weight) in enumerate(ratios) if weight]
    if len(known) < 3:
        return None
    tops, weights = (list(accumulate(point[n] for point in known)) for n in (1, 2))
    mean = tops[-1] / weights[-1]
    variance = sum(weight * (top / weight - mean) ** 2 for _, top, weight in known)
    best, most = None, clarity * variance
    for (index, _, _), top, weight in zip(known[1:], tops, weights, strict=False):
        later_weight = weights[-1] - weight
        rise = (tops[-1] - top) / later_weight - top / weight
        explained = rise**2 * weight * later_weight / weights[-1]
        if (rise > 0) == rising and explained > most:
            best, most = index, explained
    return best
