"""Sessions summed into the arms of a comparison: by service, and by strategy, model or tag."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    and_,
    cast,
    func,
    or_,
    select,
)

from tokencurve.core.attributes import label
from tokencurve_collector.analysis.comparison import Arm
from tokencurve_collector.analysis.confidence_intervals import Sample
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.totals import Totals, add_up
from tokencurve_collector.store.queries.filters import on_sessions, tag_value
from tokencurve_collector.store.queries.samples import SAMPLE_COLUMNS, sampled_session
from tokencurve_collector.store.queries.sessions import EVER_OVERFLOWED
from tokencurve_collector.store.queries.sums import COST_FIELDS, cost_nano, read_sums, select_sums
from tokencurve_collector.store.schema import outcomes, sessions

# Each SUM adds query time, so only the fields that a comparison uses are summed.
_FIELDS = (
    "calls",
    "failed_calls",
    "unmeasured_calls",
    "unpriced_calls",
    "input_tokens",
    "cacheable_tokens",
    "cache_hit_tokens",
    "streamed_calls",
    "first_chunk_us",
    *COST_FIELDS,
)
# A session in which every call failed costs nothing, and would make its arm look cheap.
_WAS_ANSWERED = sessions.c.failed_calls < sessions.c.calls
_MIN_KEY, _MAX_KEY = -(2**63), 2**63 - 1


class ArmReader:
    """Reads the arms of the sessions that match some filters."""

    def __init__(self, connection: Connection, filters: Filters, name: ColumnElement[Any]) -> None:
        self._connection, self._filters = connection, filters
        self._name = name  # of each session's arm
        self._conditions = on_sessions(connection, filters)

    @classmethod
    def by_column(cls, connection: Connection, filters: Filters, column: str) -> "ArmReader":
        return cls(connection, filters, sessions.c[column])

    @classmethod
    def by_tag(
        cls, connection: Connection, filters: Filters, tag: str, max_values: int
    ) -> "ArmReader":
        """A tag may have a million values, so only the commonest are read."""
        name = tag_value(connection, sessions.c.tags, label(tag))
        reader = cls(connection, filters, name)
        commonest = (
            select(name)
            .where(*reader._conditions, name.is_not(None))
            .group_by(name)
            .order_by(func.count().desc(), name)
            .limit(max_values)
        )
        reader._conditions.append(name.in_(connection.scalars(commonest).all()))
        return reader

    def arms(self, ended_before_us: int) -> list[Arm]:
        """A session counts as cut off if it began before the range, or had not ended by then."""
        cost = cast(cost_nano(sessions), Double)
        cut_off = or_(
            sessions.c.first_us < (self._filters.since_us or 0),
            sessions.c.last_us >= ended_before_us,
        )
        query = select(
            sessions.c.service,
            self._name.label("arm"),
            sessions.c.model,
            func.count().filter(_WAS_ANSWERED).label("sessions"),
            func.sum(cost * cost).label("cost_squares"),
            func.sum(sessions.c.longest_turns).filter(_WAS_ANSWERED).label("turns"),
            func.count().filter(EVER_OVERFLOWED, _WAS_ANSWERED).label("overflowed"),
            func.count().filter(sessions.c.switched_strategy).label("switched"),
            func.count().filter(cut_off).label("cut_off"),
            *select_sums(sessions, _FIELDS),
        ).group_by(sessions.c.service, self._name, sessions.c.model)
        arms: dict[tuple[str, str | None], Arm] = {}
        for row in self._connection.execute(query.where(*self._conditions)).mappings():
            service, name = row["service"], row["arm"]
            arm = arms.setdefault((service, name), Arm(service, name))
            arm.sessions += row["sessions"]
            arm.models[row["model"]] += row["sessions"]
            arm.cost_squares += row["cost_squares"]
            arm.turns += int(row["turns"] or 0)
            arm.overflowed_sessions += row["overflowed"]
            arm.switched_sessions += row["switched"]
            arm.cut_off_sessions += row["cut_off"]
            arm.totals = add_up([arm.totals, Totals(**read_sums(row, _FIELDS))])
        return [arm for arm in arms.values() if arm.sessions]

    def add_outcomes(self, arms: Iterable[Arm]) -> None:
        if self._connection.scalar(select(outcomes.c.at_us).limit(1)) is None:
            return  # most databases have none, and the join would scan the sessions
        by_name, figure = _by_name(arms), outcomes.c.figure
        query = (
            select(
                sessions.c.service,
                self._name.label("arm"),
                outcomes.c.name,
                func.count().label("size"),
                func.sum(figure).label("total"),
                func.sum(figure * figure).label("squares"),
            )
            .join_from(outcomes, sessions, sessions.c.key == outcomes.c.session_key)
            .where(*self._conditions)
            .group_by(sessions.c.service, self._name, outcomes.c.name)
        )
        for row in self._connection.execute(query):
            if arm := by_name.get((row.service, row.arm)):
                arm.outcomes[row.name] = Sample(size=row.size, total=row.total, squares=row.squares)

    def add_samples(self, arms: Iterable[Arm], size: int) -> None:
        """Gives each arm about `size` of its sessions, or all of them if it has fewer."""
        by_name = _by_name(arms)
        # A session's key is a hash, so the keys in the lowest tenth of the range are a random
        # tenth of the sessions.
        sampled = [
            and_(
                sessions.c.key < min(_MIN_KEY + 2**64 * size // arm.sessions, _MAX_KEY),
                sessions.c.service == arm.service,
                self._name == arm.name,
            )
            for arm in by_name.values()
        ]
        query = select(sessions.c.service, self._name.label("arm"), *SAMPLE_COLUMNS).where(
            *self._conditions, or_(*sampled), _WAS_ANSWERED
        )
        for row in self._connection.execute(query).mappings().all():
            by_name[row["service"], row["arm"]].sample.append(sampled_session(row))
        for arm in by_name.values():
            arm.sample.sort(key=lambda session: session.key)


def _by_name(arms: Iterable[Arm]) -> dict[tuple[str, str | None], Arm]:
    return {(arm.service, arm.name): arm for arm in arms}
