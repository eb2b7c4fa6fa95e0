"""Counts the runaway rule's false alarms on steady simulated traffic, and the runaways it finds.

    python -m benchmarks.runaway [--tuning]

Sessions arrive at random, with a daily and a weekly rhythm and with busier and quieter days. Their
costs have a heavy tail. Each app is watched for 30 days, after 7 to 28 days of history, at the end
of every quarter hour. `--tuning` uses the seeds that the rule was tuned on. No least excess in
dollars is applied, which would only remove alarms.
"""

import argparse
import math
import random
from statistics import fmean
from typing import NamedTuple

from tokencurve_collector.alerts.runaway import QUIET_HOURS
from tokencurve_collector.alerts.thresholds import AlertConfig
from tokencurve_collector.analysis import runaway

DAY = 96  # quarter hours
FACTOR = AlertConfig().runaway_factor
SIZES = (5, 20, 100)  # of a runaway's extra cost in an hour, in average hours


class Traffic(NamedTuple):
    sessions_a_day: int
    sigma: float  # of the logarithm of a session's cost


TRAFFIC = [Traffic(rate, sigma) for rate in (20, 500, 10_000) for sigma in (1, 2)]


def quarter_hours(traffic: Traffic, days: int, rng: random.Random) -> list[float]:
    weekend, night = rng.choice([0.2, 0.5, 1]), rng.choice([0.05, 0.3])
    costs = []
    for day in range(days):
        busy = rng.lognormvariate(0, 0.15) * (weekend if day % 7 >= 5 else 1)
        for quarter in range(DAY):
            rhythm = (
                (night + (1 - night) * math.sin(math.pi * quarter / DAY) ** 2) * 2 / (1 + night)
            )
            rate, cost, clock = traffic.sessions_a_day / DAY * busy * rhythm, 0.0, 0.0
            while (clock := clock + rng.expovariate(rate)) < 1:
                cost += rng.lognormvariate(0, traffic.sigma)
            costs.append(cost)
    return costs


class App:
    def __init__(self, traffic: Traffic, seed: str) -> None:
        self.rng = random.Random(f"{traffic} {seed}")
        self.watched_from = self.rng.randint(7, 28) * DAY + 4
        self.costs = quarter_hours(traffic, self.watched_from // DAY + 31, self.rng)
        self._hours = [sum(self.costs[start : start + 4]) for start in range(len(self.costs))]

    def fires(self, end: int, extra: float = 0) -> bool:
        """For the hour before the quarter hour numbered `end`."""
        start = end - 4
        starts = range(start - runaway.HISTORY_DAYS * DAY, start, 4)
        hourly = [self._hours[each] if each >= 0 else 0 for each in starts]
        cost = self._hours[start] + extra
        return runaway.usual_if_far_above(cost, hourly, start // DAY % 7, FACTOR) is not None

    def false_alarms(self) -> int:
        count, end = 0, self.watched_from
        while end < self.watched_from + 30 * DAY:
            fired = self.fires(end)
            count, end = count + fired, end + (4 * QUIET_HOURS if fired else 1)
        return count

    def finds(self, size: float) -> bool:
        """Whether a runaway that starts at a random time is found within its first hour."""
        start = self.watched_from + self.rng.randrange(30 * DAY)
        extra = size * fmean(self.costs)  # in each quarter hour
        return any(self.fires(start + gone, gone * extra) for gone in (1, 2, 3, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tuning", action="store_true")
    name, count = ("tuning", 10) if parser.parse_args().tuning else ("test", 24)
    print(
        "Sessions a day  Sigma  False alarms a month", *(f"Found at {n}x" for n in SIZES), sep="  "
    )
    for traffic in TRAFFIC:
        apps = [App(traffic, f"{name} {number}") for number in range(count)]
        alarms = fmean(app.false_alarms() for app in apps)
        found = (fmean(app.finds(size) for app in apps for _ in range(10)) for size in SIZES)
        print(f"{traffic.sessions_a_day:14,}{traffic.sigma:7}{alarms:22.2f}", end="")
        print(*(f"{share:13.0%}" for share in found), flush=True)


if __name__ == "__main__":
    main()
