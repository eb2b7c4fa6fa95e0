"""Back-tests the month's forecast on simulated traffic.

    python -m benchmarks.forecast [--tuning]

Each case is one month of one simulated app, forecast once, on a random day at a random hour. The
forecast was tuned on the months of 2025, which `--tuning` scores. The default scores 2027 and 2028,
whose dates seed other traffic. The baseline is the month's spend so far, scaled up to its length.
"""

import argparse
import calendar
import math
import random
from collections.abc import Iterator
from datetime import date, timedelta
from statistics import fmean
from typing import NamedTuple

from tokencurve_collector.analysis import forecast

SHAPES = ("flat", "growing", "bursty", "step")
TUNING_YEARS, TEST_YEARS = (2025,), (2027, 2028)


class Score(NamedTuple):
    error: float  # the mean of the absolute errors, each as a share of the month's real total
    bias: float
    coverage: float  # the share of months that ended inside the range
    baseline_error: float


def daily_costs(shape: str, days: list[date], rng: random.Random) -> Iterator[float]:
    weekend, noise = rng.choice([0.1, 0.4, 1, 1.3]), rng.uniform(0.05, 0.3)
    factors = [rng.uniform(0.9, 1.1) * (weekend if n >= 5 else 1) for n in range(7)]
    growth = rng.uniform(0.005, 0.03) if shape == "growing" else 0
    step_on, step = rng.choice(days), rng.choice([0.5, 1.5, 2]) if shape == "step" else 1
    mood = 0.0  # a busy day tends to follow a busy day
    for number, day in enumerate(days):
        mood = 0.3 * mood + rng.gauss(0, noise)
        cost = 100 * factors[day.weekday()] * (1 + growth) ** number * math.exp(mood)
        if shape == "bursty" and rng.random() < 0.1:
            cost += 200 * rng.lognormvariate(0, 0.7)
        yield cost * (step if day >= step_on else 1)


def case(shape: str, first: date, number: int) -> tuple[forecast.Estimate, float, float]:
    """The forecast, the baseline's, and the month's real total."""
    rng = random.Random(f"{shape} {first} {number}")
    length = calendar.monthrange(first.year, first.month)[1]
    today, last = first + timedelta(rng.randrange(length)), first + timedelta(length - 1)
    start = today - timedelta(rng.randint(forecast.MIN_DAYS + 1, 70))
    days = [start + timedelta(n) for n in range((last - start).days + 1)]
    costs = dict(zip(days, daily_costs(shape, days, rng), strict=True))
    costs[start] *= rng.random()  # counting began partway through it

    gone = rng.random()
    early = {day: cost * min(gone * rng.uniform(0.8, 1.2), 1) for day, cost in costs.items()}
    past = [day for day in days if day < today][-forecast.HISTORY_DAYS :]
    share_gone = sum(map(early.get, past[-7:])) / sum(map(costs.get, past[-7:]))
    spent = early[today] + sum(cost for day, cost in costs.items() if first <= day < today)
    ahead = forecast.still_to_spend([*map(costs.get, past)], today, early[today], share_gone, last)
    counted_days = (today - max(first, start)).days + gone
    baseline = spent + spent / counted_days * ((last - today).days + 1 - gone)
    return ahead[-1].plus(spent), baseline, sum(c for day, c in costs.items() if day >= first)


def score(shape: str, years: tuple[int, ...], per_month: int) -> Score:
    months = [date(year, month, 1) for year in years for month in range(1, 13)]
    cases = [case(shape, first, number) for first in months for number in range(per_month)]
    return Score(
        error=fmean(abs(found.expected / real - 1) for found, _, real in cases),
        bias=fmean(found.expected / real - 1 for found, _, real in cases),
        coverage=fmean(found.low <= real <= found.high for found, _, real in cases),
        baseline_error=fmean(abs(baseline / real - 1) for _, baseline, real in cases),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tuning", action="store_true")
    years = TUNING_YEARS if parser.parse_args().tuning else TEST_YEARS
    print(f"{'':10}{'Error':>8}{'Bias':>8}{'In range':>10}{'Baseline':>10}")
    for shape in SHAPES:
        error, bias, coverage, baseline = score(shape, years, per_month=100)
        print(f"{shape:10}{error:8.1%}{bias:+8.1%}{coverage:10.0%}{baseline:10.1%}")


if __name__ == "__main__":
    main()
