"""Forecasts the spend from now to the end of each coming day, with an 80% range.

Each day's cost is taken as its weekday's factor times a level, plus noise. The level may be steady,
grow or shrink at some rate, or wander, as when a release changes the bill. A Kalman filter fits
each such model, and their forecasts are averaged by how well each explains the past days.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import dropwhile, product
from statistics import NormalDist, fmean, median
from typing import NamedTuple

MIN_DAYS = 7  # one of each weekday
_FITTED_DAYS = 42
# More than are fitted, to tell days with no spend from days before the first call.
HISTORY_DAYS = 56

_Z = NormalDist().inv_cdf(0.9)
# Which weekdays share a factor: all of them; Monday to Friday, and the weekend; none.
_WEEKDAY_GROUPS = ((0,) * 7, (0, 0, 0, 0, 0, 1, 1), tuple(range(7)))
# A model's prior weight is the product of these two. Tuned with benchmarks/forecast.py.
_DAILY_GROWTHS = {-0.02: 2, -0.01: 3, 0: 30, 0.01: 8, 0.02: 6, 0.03: 3}
# The variance of the level's change in a day, as a multiple of the noise's.
_WANDERS = {0: 20, 0.05: 10, 1: 2}
# A day this many typical deviations above its neighbours is a burst, and says nothing of a trend.
_BURST_DEVIATIONS = 7


class Estimate(NamedTuple):
    expected: float
    low: float
    high: float

    def plus(self, spent: float) -> "Estimate":
        return Estimate(*(spent + figure for figure in self))


class _Observation(NamedTuple):
    level: float  # a day's cost over its weekday's factor
    weight: float  # the inverse of its variance


class _Fit(NamedTuple):
    growth: float
    wander: float
    level: float  # today's
    level_variance: float  # as a multiple of the noise's
    noise_variance: float
    log_weight: float


def whole_days(past: Sequence[float]) -> int:
    """How many days of history there are. Counting may have begun partway through the first."""
    return max(len(_since_first_spend(past)) - 1, 0)


def still_to_spend(
    past: Sequence[float], today: date, spent_today: float, share_gone: float, last_day: date
) -> list[Estimate] | None:
    """From now to the end of each day, from today to `last_day`. None if history is too short.

    `past` has every day up to yesterday, in order, with zeros for those that had no spend.
    `share_gone` is how much of a day's spend has usually come by this time of day.
    """
    if whole_days(past) < MIN_DAYS:
        return None
    costs = _since_first_spend(past)
    if costs[0] < fmean(costs[1:]):  # it may be only a part of a day
        costs = costs[1:]
    costs = costs[-_FITTED_DAYS:]
    coming = (last_day - today).days + 1
    if not any(costs):
        return [Estimate(0, 0, 0)] * coming

    weekdays = [(today + timedelta(n)).weekday() for n in range(-len(costs), coming)]
    factors, fitted_factors = _weekday_factors(costs, weekdays[: len(costs)])
    sizes = [factors[weekday] for weekday in weekdays]
    seen = [_observe(cost, size) for cost, size in zip(costs, sizes, strict=False)]
    seen, bursts = _without_bursts(seen)
    so_far = _observe(spent_today, sizes[len(costs)] * share_gone)
    # A few hours can be as noisy as a whole day, so they count for less than their share.
    seen.append(_Observation(min(so_far.level, max(seen).level), so_far.weight * share_gone))
    ahead = sizes[len(costs) :]
    ahead[0] *= 1 - share_gone

    degrees = max(sum(each.weight > 0 for each in seen[:-1]) - fitted_factors, 2)
    fits = [_fit(seen, degrees, *model) for model in product(_DAILY_GROWTHS, _WANDERS)]
    best = max(fit.log_weight for fit in fits)
    weights = [math.exp(fit.log_weight - best) for fit in fits]
    by_day = zip(*(_project(fit, ahead, bursts) for fit in fits), strict=True)
    return [_estimate(moments, weights, degrees) for moments in by_day]


def _since_first_spend(past: Sequence[float]) -> list[float]:
    return list(dropwhile(lambda cost: not cost, past))


def _observe(cost: float, size: float) -> _Observation:
    return _Observation(cost / size if size else 0, size)


def _weeks_around(figures: list[float]) -> Iterator[list[float]]:
    for day in range(len(figures)):
        start = max(min(day - 3, len(figures) - 7), 0)
        yield figures[start : start + 7]


def _without_bursts(seen: list[_Observation]) -> tuple[list[_Observation], list[float]]:
    """Also gives what was taken off each day, which is expected to recur at the same rate."""
    days = [number for number, each in enumerate(seen) if each.weight]
    usual = dict(zip(days, map(median, _weeks_around([seen[n].level for n in days])), strict=True))
    excess = {n: (seen[n].level - usual[n]) * math.sqrt(seen[n].weight) for n in days}
    most = _BURST_DEVIATIONS * median(map(abs, excess.values()))
    kept = list(seen)
    for n in days:
        if excess[n] > most:
            kept[n] = _Observation(usual[n], seen[n].weight)
    mean_weight = fmean(seen[n].weight for n in days)
    return kept, [(seen[n].level - kept[n].level) * seen[n].weight / mean_weight for n in days]


def _weekday_factors(costs: list[float], weekdays: list[int]) -> tuple[list[float], int]:
    """Each weekday's cost against its week's, and how many separate factors the days support."""
    days = list(zip(costs, map(fmean, _weeks_around(costs)), weekdays, strict=True))
    candidates = []
    for groups in _WEEKDAY_GROUPS:
        count = len(set(groups))
        spent, usual = [0.0] * count, [0.0] * count
        for cost, week_mean, weekday in days:
            spent[groups[weekday]] += cost
            usual[groups[weekday]] += week_mean
        factors = [spent[group] / usual[group] if usual[group] else 1.0 for group in groups]
        error = sum((cost - factors[weekday] * mean) ** 2 for cost, mean, weekday in days)
        if len(days) >= 2 * count:
            # Schwarz's criterion: each further factor has to pay for itself.
            candidates.append((error * len(days) ** (count / len(days)), count, factors))
    _, count, factors = min(candidates)
    return factors, count


def _fit(seen: list[_Observation], degrees: int, growth: float, wander: float) -> _Fit:
    """The last of `seen` is today. Each day is first scaled up by the growth since then."""
    first, *rest = dropwhile(lambda each: not each.weight, seen)
    level, variance = first.level * math.exp(growth * len(rest)), 1 / first.weight
    squares = log_spreads = 0.0
    for age, each in zip(reversed(range(len(rest))), rest, strict=True):
        variance += wander
        if each.weight:
            error, spread = each.level * math.exp(growth * age) - level, variance + 1 / each.weight
            squares += error**2 / spread
            log_spreads += math.log(spread) - 2 * growth * age
            level += variance / spread * error
            variance *= 1 - variance / spread
    count = sum(each.weight > 0 for each in rest)
    misfit = count * math.log(squares or math.ulp(0)) + log_spreads
    log_weight = math.log(_DAILY_GROWTHS[growth] * _WANDERS[wander]) - misfit / 2
    return _Fit(growth, wander, level, variance, squares / degrees, log_weight)


def _project(fit: _Fit, sizes: list[float], bursts: list[float]) -> Iterator[tuple[float, float]]:
    """The mean and the variance of the spend up to the end of each day, the first being today."""
    burst_mean, burst_square = fmean(bursts), fmean(each**2 for each in bursts)
    total = reach = noise = wandered = 0.0
    for day, usual_size in enumerate(sizes):
        grown = math.exp(fit.growth * day)
        size = usual_size * grown
        noise += size * grown
        wandered += size * (size * day + 2 * reach)
        total, reach = total + size, reach + size * day
        variance = noise + total**2 * fit.level_variance + fit.wander * wandered
        burst_variance = burst_square * (total + total**2 / len(bursts))
        yield total * (fit.level + burst_mean), variance * fit.noise_variance + burst_variance


def _estimate(
    moments: Sequence[tuple[float, float]], weights: list[float], degrees: int
) -> Estimate:
    """A log-normal range, since spend cannot be negative and can be far above its mean."""
    mean = fmean([each for each, _ in moments], weights)
    if not mean:
        return Estimate(0, 0, 0)
    variance = fmean([spread + (each - mean) ** 2 for each, spread in moments], weights)
    sigma = math.sqrt(math.log1p(variance / mean**2))
    t = _Z + (_Z**3 + _Z) / (4 * degrees)  # Student's, to the first order
    middle = mean * math.exp(-(sigma**2) / 2)
    return Estimate(mean, middle * math.exp(-t * sigma), max(middle * math.exp(t * sigma), mean))
