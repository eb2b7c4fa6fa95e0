"""Stores calls with their totals and alerts, all in one transaction."""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Connection, select, tuple_, update

from tokencurve.core.attributes import SCOPE
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.alerts import outbox, rules
from tokencurve_collector.alerts.thresholds import AlertConfig, Thresholds
from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.analysis.catalog.call_limits import LearnedLimit
from tokencurve_collector.analysis.session_inference import MAX_PAUSE_US
from tokencurve_collector.ingest import clock_skew, deduplication, inferred_sessions
from tokencurve_collector.ingest.batch import Batch
from tokencurve_collector.ingest.derivation import Derivation, Policy
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import CALL_COLUMNS, Call, Outcome, column_values
from tokencurve_collector.store import locks, schema
from tokencurve_collector.store.bulk import among, delete_rows, insert_into, insert_rows, write_rows
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.queries.status import cutoff_us


class Written(NamedTuple):
    new_calls: int
    refused_before_us: int  # calls older than this were not stored, since that time is pruned
    alerts: list[Alert]


class Writer:
    def __init__(
        self,
        database: Database,
        catalog: CatalogConfig | None = None,
        alerts: AlertConfig | None = None,
    ) -> None:
        self.database = database
        self.configure(catalog or CatalogConfig(), alerts or AlertConfig())
        self._has_other_sources = False
        self._swept_us = 0

    def configure(self, catalog: CatalogConfig, alerts: AlertConfig) -> None:
        self.thresholds = Thresholds(alerts)
        self.policy = Policy(Catalog(catalog), self.thresholds.warn_at)

    def write(
        self,
        calls: Iterable[Call],
        outcomes: Sequence[Outcome] = (),
        *,
        alert_targets: Collection[int] | None = (),
    ) -> Written:
        """Store the calls that are new. With `alert_targets` None, they raise no alerts."""
        unique = {call.position: call for call in calls}
        arrived = [unique[position] for position in sorted(unique)]
        for call in arrived:
            self.policy.catalog.price(call)
        sources = {call.series.source for call in arrived}
        # Duplicates and untagged calls can touch any session, so they lock the whole database.
        can_touch_any = sources != {SCOPE} or any(call.links for call in arrived)
        while True:
            with self.database.writing() as connection:
                if exclusive := can_touch_any or self._has_other_sources:
                    locks.lock_everything(connection)
                else:
                    locks.lock_sessions(connection, arrived)
                stored_sources = set(connection.scalars(select(schema.series.c.source).distinct()))
                self._has_other_sources = bool(stored_sources - {SCOPE})
                if self._has_other_sources and not exclusive:
                    continue  # another tool's spans have appeared, so take the wider lock
                _store_outcomes(connection, outcomes)
                return self._store(connection, arrived, sources | stored_sources, alert_targets)

    def _store(
        self,
        connection: Connection,
        arrived: list[Call],
        sources: set[str],
        alert_targets: Collection[int] | None,
    ) -> Written:
        since_us = cutoff_us(connection)
        recent = [call for call in arrived if call.start_us >= since_us]
        batch = Batch(_not_stored(connection, recent))
        for merged in deduplication.deduplicate(connection, batch, sources, since_us):
            self.policy.catalog.price(merged)
        inferred_sessions.infer_sessions(connection, batch, since_us)
        added = batch.in_order()
        clock_skew.place_in_sessions(connection, added)
        if added and added[0].links and added[0].start_us > self._swept_us + MAX_PAUSE_US // 2:
            inferred_sessions.delete_old_join_points(connection, added[0].start_us)
            self._swept_us = added[0].start_us

        call_rules = rules.CallRules(self.thresholds)
        derivation = Derivation(connection, self.policy, call_rules.see)
        learned = derivation.limits.learn(added)
        write_rows(connection, schema.limits, LearnedLimit._fields, learned, replace=["tokens"])
        delete_rows(connection, schema.calls, list(batch.removed))
        for call in batch.removed.values():
            derivation.rollups.subtract(call)
        derivation.derive(sorted(added, key=attrgetter("order")), batch.removed.values())
        insert_rows(connection, schema.calls, CALL_COLUMNS, [*map(column_values, added)])
        derivation.finish()

        if refused := len(arrived) - len(recent):
            count = schema.pruning.c.refused_calls
            connection.execute(update(schema.pruning).values(refused_calls=count + refused))
        raised = []
        if alert_targets is not None:
            raised = outbox.enqueue(connection, call_rules.alerts(added), alert_targets)
        return Written(len(added) - len(batch.removed), since_us, raised)


def _not_stored(connection: Connection, calls: list[Call]) -> list[Call]:
    """Exporters resend after a timeout, so repeats are normal."""
    columns = schema.calls.c
    starts = among(connection, columns.start_us, [call.start_us for call in calls])
    rows = connection.execute(select(columns.start_us, columns.span_id).where(starts))
    stored = set(map(tuple, rows))
    return [call for call in calls if call.position not in stored] if stored else calls


def _store_outcomes(connection: Connection, outcomes: Sequence[Outcome]) -> None:
    """The latest of each name stands, in whatever order they arrive."""
    if not outcomes:
        return
    table, insert = schema.outcomes, insert_into(connection, schema.outcomes)
    new = insert.excluded
    upsert = insert.on_conflict_do_update(
        index_elements=table.primary_key,
        set_={"at_us": new.at_us, "figure": new.figure},
        where=tuple_(table.c.at_us, table.c.figure) < tuple_(new.at_us, new.figure),
    )
    in_order = sorted(outcomes, key=lambda o: (o.session_key, o.name, o.at_us, o.figure))
    latest = {(each.session_key, each.name): asdict(each) for each in in_order}
    connection.execute(upsert, list(latest.values()))
