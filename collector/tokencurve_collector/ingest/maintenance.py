"""Repricing and pruning, in steps short enough to run beside a collector."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from operator import attrgetter

from sqlalchemy import Connection, delete, select, update

from tokencurve.core.attributes import label
from tokencurve_collector.analysis.cache import is_miss
from tokencurve_collector.ingest import pruned_tags
from tokencurve_collector.ingest.derivation import Derivation, Policy
from tokencurve_collector.model.call import Call, fields_set_by
from tokencurve_collector.model.fields import SetBy
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.store import locks, schema
from tokencurve_collector.store.bulk import among, chunks, update_rows, write_rows
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.queries.calls import read
from tokencurve_collector.store.queries.status import cutoff_us

_CALLS_PER_STEP = 5000
_SESSIONS_PER_STEP = 500
_QUARTER_HOURS_PER_STEP = 8
# SQLite's writers do not queue. One that waits tries again every 0.1 s, so we leave it a gap.
_WORK_SECONDS, _GAP_SECONDS = 2.0, 0.11
_COSTS = (*fields_set_by(SetBy.PRICING), "avoidable_nano", "unexplained_nano")
_LEVELS = ("context_limit", "limit_source", "headroom_level", "turns_left")

Progress = Callable[[int], object]
_costs, _levels = attrgetter(*_COSTS), attrgetter(*_LEVELS)
_calls, _sessions = schema.calls.c, schema.sessions.c


class _Steps:
    """A run of short transactions, each with the database to itself."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._rested_at = time.monotonic()

    @contextmanager
    def next(self) -> Iterator[Connection]:
        if self._database.is_sqlite and time.monotonic() - self._rested_at > _WORK_SECONDS:
            time.sleep(_GAP_SECONDS)
            self._rested_at = time.monotonic()
        with self._database.writing() as connection:
            locks.lock_everything(connection)
            yield connection


def _step_end_us(connection: Connection, from_us: int) -> int | None:
    """When the last call of the next step starts. None if fewer than a step's are left."""
    later = select(_calls.start_us).where(_calls.start_us >= from_us).order_by(_calls.start_us)
    end_us: int | None = connection.scalar(later.offset(_CALLS_PER_STEP - 1).limit(1))
    return end_us


def reprice(database: Database, policy: Policy, progress: Progress = int) -> int:
    """Apply today's prices and limits to the stored calls. Returns how many changed."""
    steps, from_us, changed = _Steps(database), 0, 0
    while True:
        with steps.next() as connection:
            from_us = max(from_us, cutoff_us(connection))
            end_us = _step_end_us(connection, from_us)
            calls = list(read(connection, _calls.start_us.between(from_us, end_us or 2**63 - 1)))
            changed += _reprice(connection, policy, calls)
        progress(len(calls))
        if end_us is None:
            return changed
        from_us = end_us + 1


def _reprice(connection: Connection, policy: Policy, calls: list[Call]) -> int:
    derivation, catalog = Derivation(connection, policy), policy.catalog
    costs, levels, outdated, changed = [], [], [], set()
    for call in calls:
        before = copy(call)
        catalog.price(call)
        if call.missed_tokens:
            catalog.price_miss(call)
        if call != before:
            derivation.rollups.correct(before, call)
            costs.append((*_costs(call), *call.position))
            changed.add(call.position)
        derivation.limits.apply(call, catalog.entry(call.series))
        if not _may_be_judged_otherwise(before, call):
            continue
        if call.session_key is not None:
            outdated.append(call)
            continue
        derivation.judge_alone(call)
        levels.append((*_levels(call), *call.position))
        changed.add(call.position)
    update_rows(connection, schema.calls, _COSTS, costs)
    update_rows(connection, schema.calls, _LEVELS, levels)
    derivation.derive([], outdated)
    derivation.finish()
    corrected = derivation.corrected.keys() & {call.position for call in calls}
    return len(changed | corrected)


def _may_be_judged_otherwise(before: Call, repriced: Call) -> bool:
    return (
        _levels(repriced) != _levels(before)
        # A model that has become known brings its cache rules too.
        or repriced.cost_source != before.cost_source
        # Cache lifetimes change with the price list.
        or repriced.cache_verdict == "expired"
        # A miss may have been stored with no size. A trimmed history never has one.
        or (
            is_miss(repriced)
            and repriced.missed_tokens is None
            and repriced.cache_verdict != "history_trimmed"
        )
    )


def prune(
    database: Database,
    policy: Policy,
    before_us: int,
    progress: Progress = int,
    *,
    tags: Iterable[str] = (),
) -> int:
    """Delete the calls before a quarter hour, but not their share of the spend totals.

    Sessions that ended by then go too, and so do the values of `tags` in those totals.
    Returns how many calls were deleted.
    """
    steps = _Steps(database)
    with steps.next() as connection:
        saved = connection.execute(select(schema.pruning)).first()
        if saved and saved.finished_us >= max(before_us, saved.cutoff_us):
            return 0
        before_us = max(before_us, saved.cutoff_us if saved else 0)
        row = {"key": 1, "cutoff_us": before_us, "finished_us": 0, "refused_calls": 0}
        write_rows(connection, schema.pruning, [*row], [(*row.values(),)], replace=["cutoff_us"])
    _prune_sessions(database, steps, policy, before_us)
    for tag in map(label, tags):
        with database.reading() as connection:  # the search needs no lock
            starts_us = pruned_tags.quarter_hours_with(connection, tag, before_us)
        for some in chunks(starts_us, _QUARTER_HOURS_PER_STEP):
            with steps.next() as connection:
                pruned_tags.forget(connection, tag, some)

    deleted, end_us = 0, 0
    while end_us < before_us - 1:
        with steps.next() as connection:
            end_us = min(_step_end_us(connection, 0) or before_us, before_us - 1)
            count = connection.execute(
                delete(schema.calls).where(_calls.start_us <= end_us)
            ).rowcount
        deleted += count
        progress(count)

    alerts, deliveries = schema.alerts, schema.deliveries
    with steps.next() as connection:
        # Without its alert, a budget whose month is still running would raise it again.
        is_over = alerts.c.raised_us < time.time_ns() // 1000 - 32 * DAY_US
        is_old = (alerts.c.raised_us < before_us) & (alerts.c.budget_key.is_(None) | is_over)
        of_old = deliveries.c.alert_key.in_(select(alerts.c.key).where(is_old))
        connection.execute(delete(deliveries).where(of_old))
        connection.execute(delete(alerts).where(is_old))
        connection.execute(delete(schema.ends).where(schema.ends.c.start_us < before_us))
        connection.execute(update(schema.pruning).values(finished_us=before_us))
    return deleted


def _prune_sessions(database: Database, steps: _Steps, policy: Policy, before_us: int) -> None:
    after_key = -(2**63)
    while True:
        with database.reading() as connection:  # the search needs no lock
            older = select(_sessions.key).where(_sessions.first_us < before_us)
            page = older.where(_sessions.key > after_key).order_by(_sessions.key)
            keys = connection.scalars(page.limit(_SESSIONS_PER_STEP)).all()
        if not keys:
            return
        after_key = keys[-1]
        with steps.next() as connection:
            has_ended = (among(connection, _sessions.key, keys), _sessions.last_us < before_us)
            ended = connection.scalars(select(_sessions.key).where(*has_ended)).all()
            for table, column in schema.SHARD_COLUMNS.items():
                if table is not schema.calls:
                    connection.execute(
                        delete(table).where(among(connection, table.c[column], ended))
                    )
            derivation = Derivation(connection, policy)
            derivation.save_checkpoints(set(keys) - set(ended), before_us)
            derivation.finish()
