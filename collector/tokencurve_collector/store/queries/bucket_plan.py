"""Chooses few buckets that add up to each period exactly.

A whole UTC day is one bucket. Where an edge cuts a day, the day's longest part is the day less its
other parts. So a day in New York is a UTC day, less 20 quarter hours, plus 20 of the next.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tokencurve_collector.model.periods import DAY_US, QUARTER_HOUR_US
from tokencurve_collector.model.slices import DAY_MINUTES, QUARTER_HOUR_MINUTES


class Piece(NamedTuple):
    """Buckets of one length. Each counts toward as many periods as there are signs."""

    minutes: int
    signs: tuple[int, ...]  # 1 adds it to a period, and -1 takes it away
    periods: dict[int, tuple[int, ...]]  # their numbers, by the bucket's start


def plan(
    edges_us: Sequence[int], days_us: Iterable[int], *, has_days: bool, may_subtract: bool
) -> list[Piece]:
    def period_of(start_us: int) -> int | None:
        return (
            bisect_right(edges_us, start_us) - 1 if edges_us[0] <= start_us < edges_us[-1] else None
        )

    pieces: dict[tuple[int, tuple[int, ...]], dict[int, tuple[int, ...]]] = defaultdict(dict)
    for day_us in days_us:
        quarters = range(day_us, day_us + DAY_US, QUARTER_HOUR_US)
        main = period_of(day_us)
        if has_days and main is not None and main == period_of(quarters[-1]):
            pieces[DAY_MINUTES, (1,)][day_us] = (main,)
            continue
        periods = [*map(period_of, quarters)]
        main = Counter(periods).most_common(1)[0][0] if has_days and may_subtract else None
        if main is not None:
            pieces[DAY_MINUTES, (1,)][day_us] = (main,)
        for start_us, period in zip(quarters, periods, strict=True):
            if period != main:
                signs = {each: sign for each, sign in ((period, 1), (main, -1)) if each is not None}
                pieces[QUARTER_HOUR_MINUTES, tuple(signs.values())][start_us] = tuple(signs)
    return [Piece(minutes, signs, periods) for (minutes, signs), periods in pieces.items()]
