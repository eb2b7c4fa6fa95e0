"""Finds the groups behind a change in cost, and when the change began.

A group's own difference would mislead: a harmless release "adds" all that the last one cost. So a
group is credited only with the calls that it added, and with what its calls cost beyond those that
they stand in for. It is telling if that is more than its share of the traffic.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from tokencurve_collector.analysis import change
from tokencurve_collector.analysis.change import Factors, Usage, calls_of, cost_of
from tokencurve_collector.model.group import OTHERS, Group

# A group that comes or goes has changed places with one that moved this much the other way.
_HANDOVER_SHARE = 0.25
# A driver explains at least this much of all the factors' movement, and of the dearer period.
_MIN_SHARE_OF_CHANGE, _MIN_SHARE_OF_COST = 0.1, 0.01
# At least this much of what it explains is beyond its share of the traffic.
_MIN_EXCESS = 0.15


class Driver(NamedTuple):
    name: str
    value: str
    previous_nano: int
    current_nano: int
    factors: Mapping[str, float]  # what it explains of each
    traffic_share: float  # of the cost: the mean of the two periods' shares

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


def candidates(name: str, before: Iterable[Group], after: Iterable[Group]) -> list[Driver]:
    """Each value of a name. The groups have that name, a service and a model, and cover all."""
    (all_old, old), (all_new, new) = _by_value(name, before), _by_value(name, after)
    found: dict[str | None, Factors] = defaultdict(lambda: defaultdict(float))
    for service in sorted({*all_old, *all_new}, key=str):
        whole_old, whole_new = all_old.get(service, {}), all_new.get(service, {})
        call_cost = change.mean_call_cost(whole_old, whole_new)
        parts = {
            value: (old.get(value, {}).get(service, {}), new.get(value, {}).get(service, {}))
            for value in {*old, *new}
        }
        counts = {value: (calls_of(was), calls_of(now)) for value, (was, now) in parts.items()}
        for value, added in _added_calls(counts).items():
            (was, now), (old_calls, new_calls) = parts[value], counts[value]
            found[value]["calls"] += added * call_cost
            change.add_call_change(found[value], was, now, min(old_calls, new_calls))
            change.add_call_change(found[value], whole_old, now, max(new_calls - old_calls, 0))
            change.add_call_change(found[value], was, whole_new, max(-added, 0))
    wholes = cost_of(*all_old.values()), cost_of(*all_new.values())
    drivers = []
    for value in sorted(value for value in found if value is not None and value != OTHERS):
        costs = cost_of(*old.get(value, {}).values()), cost_of(*new.get(value, {}).values())
        shares = [cost / whole for cost, whole in zip(costs, wholes, strict=True) if whole] or [1]
        drivers.append(Driver(name, value, *costs, found[value], sum(shares) / len(shares)))
    return drivers


def _by_value(name: str, groups: Iterable[Group]) -> tuple[Usage, dict[str | None, Usage]]:
    groups, parts = list(groups), defaultdict(list)
    for group in groups:
        parts[group.names[name]].append(group)
    return change.usage_of(groups), {value: change.usage_of(each) for value, each in parts.items()}


def _added_calls(counts: Mapping[str | None, tuple[int, int]]) -> dict[str | None, int]:
    """Each value's gain or loss of calls, less what it may have traded with another value."""
    gains = {value: new - old for value, (old, new) in counts.items()}
    single = sorted((value for value in gains if value != OTHERS), key=lambda v: (gains[v], str(v)))
    added = dict.fromkeys(gains, 0)
    for value in single:
        gain = gains[value]
        opposite = single[0] if gain > 0 else single[-1]
        traded = abs(gains[opposite]) if gains[opposite] * gain < 0 else 0
        comes_or_goes = 0 in counts[value] or 0 in counts[opposite]
        if traded < abs(gain) * (_HANDOVER_SHARE if comes_or_goes else 1):
            added[value] = gain - traded if gain > 0 else gain + traded
    return added


def is_worth_explaining(whole: Mapping[str, int], cost_nano: int) -> bool:
    return sum(map(abs, whole.values())) > _MIN_SHARE_OF_COST * cost_nano


def most_telling(found: Iterable[Driver], whole: Mapping[str, int], cost_nano: int) -> list[Driver]:
    """Of groups that are the same calls, such as a provider with one model, the first is kept."""
    least = max(
        _MIN_SHARE_OF_CHANGE * sum(map(abs, whole.values())), _MIN_SHARE_OF_COST * cost_nano
    )
    telling: dict[tuple[int, int], Driver] = {}
    for driver in found:
        size = abs(driver.factors[driver.main_factor])
        if size > least and driver.excess(whole, driver.main_factor) >= _MIN_EXCESS * size:
            telling.setdefault((driver.previous_nano, driver.current_nano), driver)
    return sorted(telling.values(), key=lambda driver: -driver.excess(whole, driver.main_factor))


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
