"""95% intervals for comparing two groups of sessions, from their sums alone.

A few long sessions make up most of a bill, and then a small group's own spread is usually
underestimated. So each interval is the wider of two: Welch's, which trusts each group's spread,
and Student's, which pools them and so holds when groups of unequal size are alike.
"""

import math
from typing import NamedTuple

MIN_SESSIONS = 10
# The squared sum of the normal quantiles for a two-sided 5% test and 80% power.
_DETECTION = 7.85
_SMALLEST_GAP = math.log(1.1)


class Sample(NamedTuple):
    size: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def variance(self) -> float:
        return max(self.squares - self.total * self.mean, 0) / max(self.size - 1, 1)


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float

    def excludes(self, figure: float) -> bool:
        return not self.low <= figure <= self.high


def ratio(one: Sample, baseline: Sample) -> Interval | None:
    """Of the means, by Fieller's method: every ratio that a t-test would not reject."""
    x, y = one.mean, baseline.mean
    if x < 0 or y <= 0:
        return None
    if min(one.size, baseline.size) < MIN_SESSIONS:
        return Interval(x / y, 0, math.inf)
    lows, highs = [], []
    for x_error, y_error in _squared_margins(one, baseline):
        spread = math.sqrt(max(x * x * y_error + y * y * x_error - x_error * y_error, 0))
        lows.append((x * x - x_error) / (x * y + spread) if x * x > x_error else 0)
        highs.append((x * y + spread) / (y * y - y_error) if y * y > y_error else math.inf)
    return Interval(x / y, min(*lows, x / y), max(*highs, x / y))


def difference(one: Sample, baseline: Sample) -> Interval:
    gap, margin = one.mean - baseline.mean, math.inf
    if min(one.size, baseline.size) >= MIN_SESSIONS:
        margin = math.sqrt(max(map(sum, _squared_margins(one, baseline))))
    return Interval(gap, gap - margin, gap + margin)


def sessions_needed(one: Sample, baseline: Sample) -> int:
    """In each group, for a good chance of showing the gap seen so far, or else one of 10%."""
    if min(one.mean, baseline.mean) <= 0:
        return MIN_SESSIONS
    spread = sum(each.variance / each.mean**2 for each in (one, baseline))
    gap = max(abs(math.log(one.mean / baseline.mean)), _SMALLEST_GAP)
    return max(math.ceil(_DETECTION * spread / gap**2), MIN_SESSIONS)


def _squared_margins(one: Sample, other: Sample) -> list[tuple[float, float]]:
    from scipy.special import stdtrit  # most commands never compare

    n, m = one.size, other.size
    welch = float(stdtrit(min(n, m) - 1, 0.975)) ** 2
    student = float(stdtrit(n + m - 2, 0.975)) ** 2 * (1 / n + 1 / m) / (n + m - 2)
    return [
        (welch * one.variance / n, welch * other.variance / m),
        (student * one.variance * (n - 1), student * other.variance * (m - 1)),
    ]
