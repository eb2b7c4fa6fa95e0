"""Runs the rules that depend on many calls, and queues their alerts."""

import time
from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import assert_never

from sqlalchemy import Connection, update

from tokencurve_collector.alerts import budgets, cache_drops, outbox, runaway
from tokencurve_collector.alerts.thresholds import Thresholds
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.schema import alerts

_REST_PER_WORK = 100  # so that a rule takes about 1% of the time from ingest
_MIN_REST_SECONDS, _MAX_REST_SECONDS = 2, 300


class Rule(Enum):
    """Each is paced by itself, so that a slow one does not make a quick one rarer."""

    CACHE = auto()
    BUDGETS = auto()
    FORECASTS = auto()
    RUNAWAY = auto()
    EACH_TAG_BUDGETS = auto()
    EACH_TAG_FORECASTS = auto()


class Schedule:
    """Checks each rule after live calls have come, and then rests it by how long it took."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: set[Rule] = set()
        self._rested_at = dict.fromkeys(Rule, 0.0)

    def on_live_calls(self) -> None:
        self._waiting.update(Rule)

    def check_next(self, thresholds: Thresholds, targets: Collection[int]) -> list[Alert] | None:
        """The new alerts of the rule that has been due for longest. None if no rule is due."""
        began = time.monotonic()
        due = [rule for rule in Rule if rule in self._waiting and self._rested_at[rule] <= began]
        if not due:
            return None
        rule = min(due, key=self._rested_at.__getitem__)
        self._waiting.discard(rule)
        self._rested_at[rule] = began + _MIN_REST_SECONDS
        try:
            raised = check(self._database, thresholds, targets, [rule])
        except Exception:
            self._waiting.add(rule)
            raise
        ended = time.monotonic()
        rest_seconds = min((ended - began) * _REST_PER_WORK, _MAX_REST_SECONDS)
        self._rested_at[rule] = max(self._rested_at[rule], ended + rest_seconds)
        return raised


def check(
    database: Database,
    thresholds: Thresholds,
    targets: Collection[int],
    rules: Iterable[Rule] = Rule,
) -> list[Alert]:
    """Queue and return the alerts that are new."""
    now_us = time.time_ns() // 1000
    found: list[Alert] = []
    recovered: list[int] = []
    with database.reading() as connection:
        for rule in rules:
            found += _apply(rule, connection, thresholds, now_us, recovered)
        found = outbox.unraised(connection, found)
    if not (found or recovered):  # the usual case, which then takes no write lock
        return []
    with database.writing() as connection:
        connection.execute(
            update(alerts).where(alerts.c.key.in_(recovered)).values(recovered_us=now_us)
        )
        return outbox.enqueue(connection, found, targets)


def _apply(
    rule: Rule, connection: Connection, thresholds: Thresholds, now_us: int, recovered: list[int]
) -> Iterable[Alert]:
    """Adds to `recovered` the keys of the alerts whose cause has gone."""
    config = thresholds.config
    for_each_tag = rule in (Rule.EACH_TAG_BUDGETS, Rule.EACH_TAG_FORECASTS)
    chosen = [each for each in config.all_budgets if bool(each.each_tag) == for_each_tag]
    match rule:
        case Rule.CACHE:
            dropped, keys = cache_drops.check(connection, thresholds, now_us)
            recovered += keys
            return dropped
        case Rule.BUDGETS | Rule.EACH_TAG_BUDGETS:
            return budgets.passed(connection, chosen, now_us, config.zone)
        case Rule.FORECASTS | Rule.EACH_TAG_FORECASTS:
            return budgets.forecast_to_be_passed(connection, chosen, now_us, config.zone)
        case Rule.RUNAWAY:
            return runaway.check(connection, config, now_us)
        case _:
            assert_never(rule)
