"""Keeps the table of uncounted traffic: small, and written seldom however busy its senders are."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, delete, or_, select

from tokencurve_collector.model.uncounted import Reason, Uncounted
from tokencurve_collector.store.bulk import insert_into
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.schema import uncounted

_REWRITE_US = 10 * 60 * 10**6  # reports judge these times to within an hour
_ROWS_PER_REASON = 200
_REMEMBERED = 10_000


class UncountedWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._written_us: dict[int, int] = {}
        self._ignored: Collection[str] = ()

    def ignore(self, names: Collection[str]) -> None:
        """Forget and stop storing the traffic that has one of `names` as its name or service."""
        self._ignored, self._written_us = names, {}
        if names:
            is_named = or_(uncounted.c.name.in_(names), uncounted.c.service.in_(names))
            with self._database.writing() as connection:
                connection.execute(delete(uncounted).where(is_named))

    def write(self, seen: Iterable[Uncounted]) -> None:
        news = {
            each.key: each
            for each in sorted(seen, key=lambda each: each.last_us)
            if each.last_us >= self._written_us.get(each.key, 0) + _REWRITE_US
            and each.name not in self._ignored
            and each.service not in self._ignored
        }
        if not news:
            return
        with self._database.writing() as connection:
            insert = insert_into(connection, uncounted)
            upsert = insert.on_conflict_do_update(
                index_elements=uncounted.primary_key,
                set_={"last_us": insert.excluded.last_us},
                where=uncounted.c.last_us < insert.excluded.last_us,
            )
            # In one order for all collectors, so that they cannot deadlock.
            connection.execute(
                upsert, [{"key": key, **news[key]._asdict()} for key in sorted(news)]
            )
            for reason in {each.kind for each in news.values()}:
                _keep_latest(connection, reason)
        if len(self._written_us) > _REMEMBERED:
            self._written_us.clear()
        self._written_us |= {key: each.last_us for key, each in news.items()}


def _keep_latest(connection: Connection, reason: Reason) -> None:
    rows = select(uncounted.c.key).where(uncounted.c.kind == reason)
    oldest = rows.order_by(uncounted.c.last_us.desc()).offset(_ROWS_PER_REASON)
    connection.execute(delete(uncounted).where(uncounted.c.key.in_(oldest)))
