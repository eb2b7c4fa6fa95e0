"""Whether an hour costs far more than that hour usually does, and which group is the cause.

Costs have heavy tails, so no multiple of the usual suits both quiet and busy traffic. Each past
day gives its most surprising hour, and the limit is extrapolated from those to a surprise that
comes once in some months. Quartiles are used, so that earlier runaways do not raise it.
"""

import math
from collections.abc import Sequence
from statistics import median, median_low, quantiles
from typing import NamedTuple

HISTORY_DAYS = 28
MIN_DAYS = 7  # with spend
# In logarithms, the limit is this many interquartile ranges above the upper quartile of the days'
# peaks. Tuned with benchmarks/runaway.py.
_RANGES = 1.7
_LEAST_SURPRISE = 0.1  # it keeps perfectly even traffic off log(0)


def usual_if_far_above(
    cost: float, hourly: Sequence[float], weekday: int, factor: float
) -> float | None:
    """The usual cost of the hour that follows `hourly`, if `cost` is a runaway. Otherwise None.

    `hourly` holds whole days, and `weekday` is that hour's, with Monday as 0. A runaway is at
    least `factor` times the usual. With too little history, nothing is.
    """
    # Each row starts at the present hour's time of day, and is keyed by its age in days.
    days = {n: hourly[len(hourly) - 24 * n :][:24] for n in range(1, len(hourly) // 24 + 1)}
    active = [age for age, costs in days.items() if any(costs)]
    if len(active) < MIN_DAYS:
        return None
    days = {age: costs for age, costs in days.items() if age <= active[-1]}
    usual = _usual_hours(days, 0, weekday)
    hour_before = _usual_hours(days, 1, weekday)[-1]
    ceiling = _ceiling([hour_before, *usual], 1)
    if cost <= factor * ceiling:
        return None

    average = median(sum(days[age]) for age in active) / 24

    def surprise(cost: float, ceiling: float) -> float:
        """In logarithms. Chance moves a busy hour's cost by more dollars than a quiet one's."""
        scaled = (cost - ceiling) / math.sqrt((ceiling + average) * average)
        return math.log(max(scaled, _LEAST_SURPRISE))

    def peak(age: int) -> float:
        its_usual = _usual_hours(days, age, weekday)
        return max(surprise(days[age][hour], _ceiling(its_usual, hour)) for hour in range(24))

    lower, _, upper = quantiles(map(peak, active))
    return usual[0] if surprise(cost, ceiling) > upper + _RANGES * (upper - lower) else None


def _usual_hours(days: dict[int, Sequence[float]], age: int, weekday: int) -> list[float]:
    """Of one day, judged by the other working days, or the other days of weekends.

    It is more where its own weekday has more, as with a weekly job, or where both of the two days
    before it had, as after a launch.
    """
    is_weekend = (weekday - age) % 7 >= 5
    alike = [n for n in days if n != age and ((weekday - n) % 7 >= 5) == is_weekend]
    same_weekday = [n for n in alike if (n - age) % 7 == 0] or alike
    latest = sorted(alike, key=lambda n: (n < age, abs(n - age)))[:2]
    return [
        max(
            median(days[n][hour] for n in alike),
            median_low(days[n][hour] for n in same_weekday),
            min(days[n][hour] for n in latest),
        )
        for hour in range(24)
    ]


def _ceiling(usual: list[float], hour: int) -> float:
    """A daily job may run a little early or late, and clocks change by an hour."""
    return max(usual[max(hour - 1, 0) : hour + 2])


class Suspect(NamedTuple):
    """A group of calls, such as a service or one value of a tag."""

    name: str
    value: str
    cost: float  # in the hour
    usual_share: float  # of all spend


def driver(suspects: Sequence[Suspect], cost: float, usual: float) -> Suspect | None:
    """The group whose share of the excess is furthest above its usual share of the spend.

    It must make up half of the way to all of the excess. So a group that is all of the traffic is
    never named, and nor is one that only grew with the rest.
    """

    def lift(suspect: Suspect) -> float:
        return (suspect.cost - suspect.usual_share * usual) / (cost - usual) - suspect.usual_share

    telling = [s for s in suspects if s.usual_share < 0.99 and lift(s) >= (1 - s.usual_share) / 2]
    return max(telling, key=lift, default=None)
