"""Repricing, pruning and upgrading."""

import gzip
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import Boolean, MetaData, select

from tests.support.files import Importer
from tests.support.recount import DATA_TABLES, contents, recounted
from tests.support.sample import FIXTURES
from tests.support.spans import (
    DECEMBER_FIRST,
    exported,
    growing,
    mixed_traffic,
    received,
    span,
    write,
)
from tokencurve.core.fingerprint import Fingerprint
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.analysis import cache
from tokencurve_collector.errors import UserError
from tokencurve_collector.ingest import maintenance
from tokencurve_collector.ingest.writer import Writer
from tokencurve_collector.model.call import CALL_FIELDS
from tokencurve_collector.model.fields import SetBy
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.series import SERIES_FIELDS
from tokencurve_collector.reports import alerts
from tokencurve_collector.reports.session import find as find_session
from tokencurve_collector.store import schema
from tokencurve_collector.store.database import VERSION_TABLE, Database, alembic_config
from tokencurve_collector.store.queries import sessions, spend, status

CONFIG = {
    "prices": [{"model": "unlisted", "input": "3.60", "output": 9, "cache_read": 1}],
    "discounts": [{"provider": "openai", "percent": 15}],
    "context_limits": {"unlisted": 9000},
}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(maintenance, "_CALLS_PER_STEP", 7)
    monkeypatch.setattr(maintenance, "_SESSIONS_PER_STEP", 2)


def reprice(database, **config):
    return maintenance.reprice(database, Writer(database, CatalogConfig(**config)).policy)


def prune(database, before):
    return maintenance.prune(database, Writer(database).policy, before * 10**6)


def test_a_back_dated_price_applies_after_reprice(database):
    spans = [span(DECEMBER_FIRST + n, request_model="mine", input_tokens=10**6) for n in (-1, 0)]
    write(database, received(spans))
    price = {"model": "mine", "input": "3.60", "output": 0, "from": "2026-12-01"}
    assert (reprice(database, prices=[price]), reprice(database, prices=[price])) == (1, 0)
    costs = [(row["cost_usd"], row["cost_source"]) for row in exported(database)]
    assert costs == [(None, None), (3.6, "config")]
    assert recounted(database).unpriced_calls == 1


def test_repricing_beside_a_writer_equals_having_had_those_prices_all_along(database):
    spans = mixed_traffic(2, context_limit=None)
    write(database, received(spans), **CONFIG)
    expected = contents(database)
    with database.writing() as connection:
        for table in DATA_TABLES:
            connection.execute(table.delete())
    write(database, received(spans[::2]))
    assert contents(database) != expected
    with ThreadPoolExecutor(1) as pool:
        repricing = pool.submit(reprice, database, **CONFIG)
        for each in spans[1::2]:
            write(database, received([each]), **CONFIG)
        assert repricing.result() > 0
    assert contents(database) == expected


def test_an_alias_brings_the_models_cache_rules_to_history(database):
    given = {"request_model": "prod", "cache_read_tokens": 0}
    write(database, received(growing("s", [2000, 2100], **given)))
    reprice(database, aliases={"prod": "claude-haiku-4-5"})
    assert exported(database)[1]["cache_verdict"] == "too_short"


def test_reprice_sizes_the_unexplained_misses_that_were_stored_with_no_size(database, monkeypatch):
    def judge_without_sizes(call, link, rules):
        judge(call, link, rules)
        call.missed_tokens = None

    judge = cache.judge
    spans = growing("s", [50_000, 51_000, 52_000, 3000], request_model="gpt-5", cache_read_tokens=0)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "judge", judge_without_sizes)
        write(database, received(spans))
    assert recounted(database).unexplained_usd is None
    assert (reprice(database), reprice(database)) == (2, 0)
    totals = recounted(database)
    # 101,000 tokens at $1.25 a million, less $0.125 to read them. The last prompt may be another.
    assert (totals.unexplained_usd, totals.avoidable_usd) == (0.113625, None)


def test_pruning_keeps_spend_and_running_sessions_and_refuses_older_calls(database):
    cutoff = DECEMBER_FIRST + 9000

    def turn(session_id, at, tokens=1000):
        return span(DECEMBER_FIRST + at, session_id=session_id, input_tokens=tokens)

    old = [turn(name, n) for n in range(10) for name in ("ended", "running", "also", None)]
    write(database, received([*old, turn("running", 9000), turn("running", 9200)]))
    buckets = contents(database, [schema.buckets])
    assert (prune(database, cutoff), prune(database, cutoff), prune(database, cutoff - 900)) == (
        40,
        0,
        0,
    )
    assert contents(database, [schema.buckets]) == buckets

    written = Writer(database).write(
        received([*old[:3], turn("running", 9100), turn("ended", 9300)])
    )
    assert (written.new_calls, written.refused_before_us) == (2, cutoff * 10**6)
    reprice(database, context_limits={"gpt-4o-mini": 5000})
    turns = [(row["session_id"], row["turn"]) for row in exported(database)]
    assert turns == [("running", 11), ("running", 12), ("running", 13), ("ended", 1)]
    with database.reading() as connection:
        assert find_session(connection, "running", None).totals.calls == 13
        assert sessions.count(connection, Filters()) == 2
        assert (spend.total(connection, Filters()).calls, status.refused_calls(connection)) == (
            44,
            3,
        )


def restore(database, revision):
    """The fixture is a SQLite file. For Postgres, its rows go into that revision's tables."""
    stored = FIXTURES / f"{revision}.db"
    if database.file:
        database.file.parent.mkdir(exist_ok=True)
        database.file.write_bytes(stored.read_bytes())
        return
    with (
        database.writing() as connection,
        closing(sqlite3.connect(f"file:{stored}?immutable=1", uri=True)) as source,
    ):
        command.upgrade(alembic_config(connection), revision)
        tables = MetaData()
        tables.reflect(connection)
        source.row_factory = sqlite3.Row
        for table in tables.tables.values():
            flags = [column.name for column in table.c if isinstance(column.type, Boolean)]
            rows = [dict(row) for row in source.execute(f"SELECT * FROM {table.name}")]
            for row in rows:
                row |= {name: bool(row[name]) for name in flags if row[name] is not None}
            if rows and table.name != VERSION_TABLE:
                connection.execute(table.insert(), rows)


each_version = pytest.mark.parametrize(
    "revision", [f"{n:04}" for n in range(1, int(schema.REVISION) + 1)]
)


@each_version
def test_an_export_of_each_version_imports_whole(tmp_path, revision):
    export = gzip.decompress((FIXTURES / f"{revision}.jsonl.gz").read_bytes()).decode()
    then = [json.loads(line) for line in export.splitlines()]
    given = [f.export_name for f in CALL_FIELDS + SERIES_FIELDS if f.set_by is SetBy.SOURCE]
    names = [name for name in given if name in then[0] and "limit" not in name]  # found afresh
    importer = Importer(tmp_path)
    with closing(importer.database):
        assert f"{len(then)} new calls" in importer.load(export)
        now = exported(importer.database)
    assert [[row[n] for n in names] for row in now] == [[row[n] for n in names] for row in then]


@each_version
def test_a_database_of_each_version_opens_whole_and_carries_on(database_url, revision):
    with closing(Database(database_url)) as database:
        restore(database, revision)
        if revision != schema.REVISION:
            with pytest.raises(UserError, match="needs upgrading"), database.reading():
                pass
        database.migrate()
        its_own_export = gzip.decompress((FIXTURES / f"{revision}.jsonl.gz").read_bytes())
        then = [json.loads(line) for line in its_own_export.splitlines()]
        now = exported(database)
        assert [{name: row[name] for name in then[0]} for row in now] == then
        recounted(database)

        late = span(
            DECEMBER_FIRST + 1.5, session_id="full", input_tokens=9001, context_limit=10_000
        )
        write(database, received([late, span(DECEMBER_FIRST + 10**5, session_id="a")]))
        reprice(database)
        assert recounted(database).calls == len(then) + 2
        with database.reading() as connection:
            assert find_session(connection, "full", None).turns == 3
            assert [row["delivery"] for row in alerts.build(connection, Filters()).table.rows] == [
                "sending"
            ]
            prompts = connection.scalars(select(schema.calls.c.fingerprint))
            assert sum(Fingerprint.unpack(packed or b"") is not None for packed in prompts) >= 80
