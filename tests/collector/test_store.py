"""Each test here runs on SQLite and on Postgres."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from tests.support.recount import DATA_TABLES, contents, recounted
from tests.support.spans import (
    DECEMBER_FIRST,
    exported,
    growing,
    mixed_traffic,
    received,
    span,
    write,
)
from tokencurve_collector.alerts import rules
from tokencurve_collector.errors import NoDataYetError, UserError
from tokencurve_collector.ingest import derivation
from tokencurve_collector.model.export_row import to_row
from tokencurve_collector.model.filters import Filters, Order
from tokencurve_collector.reports import summary
from tokencurve_collector.reports.common.filters import parse_time
from tokencurve_collector.store import schema
from tokencurve_collector.store.database import VERSION_TABLE, Database, alembic_config
from tokencurve_collector.store.queries import calls, sessions, spend

EVERYTHING = Filters()


def expected_after_one_batch(database, spans):
    write(database, received(spans))
    expected = contents(database)
    with database.writing() as connection:
        for table in (*DATA_TABLES, schema.checkpoints):
            connection.execute(table.delete())
    return expected


def shuffled_batches(spans, seed):
    rng = random.Random(seed)
    resent = spans + rng.choices(spans, k=30)
    rng.shuffle(resent)
    size = rng.randint(1, 12)
    return [resent[start : start + size] for start in range(0, len(resent), size)]


@pytest.mark.parametrize("seed", range(4))
def test_order_batching_and_resending_change_nothing(database, seed):
    spans = mixed_traffic(seed)
    expected = expected_after_one_batch(database, spans)
    for batch in shuffled_batches(spans, seed):
        write(database, received(batch))
    assert contents(database) == expected
    assert recounted(database).calls == 80


def test_writers_side_by_side_agree_with_one(database):
    spans = mixed_traffic(9)
    expected = expected_after_one_batch(database, spans)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: write(database, received(batch)), shuffled_batches(spans, 9)))
    assert contents(database) == expected


def test_totals_say_what_they_leave_out(database):
    nothing = {"input_tokens": None, "output_tokens": None}
    spans = [span(DECEMBER_FIRST, input_tokens=10_000, cache_read_tokens=2000)]
    spans += [span(**nothing), span(**nothing, error="http_429"), span(request_model="unlisted")]
    spans += [span(request_model="unlisted", input_tokens=10, cache_read_tokens=161)]
    write(database, received(spans))
    with database.reading() as connection:
        totals = spend.total(connection, EVERYTHING)
        groups = spend.grouped_by(connection, EVERYTHING, "model")
    assert (totals.calls, totals.failed_calls) == (5, 1)
    assert (totals.unmeasured_calls, totals.unpriced_calls, totals.is_floor) == (1, 2, True)
    assert (totals.cost_usd, totals.cache_hit_ratio) == (0.00135, 0.2)  # 0.15 and 0.075 a million
    assert (groups[1].totals.cost_usd, groups[1].totals.cache_hit_ratio) == (None, None)


def test_filters_select_the_same_calls_for_totals_and_export(database):
    write(database, received(mixed_traffic(1)))
    write(database, received([span(DECEMBER_FIRST + 4000, strategy="replay")], "other"))
    since = parse_time("2026-12-01T00:37", "--since")
    until = parse_time("2026-12-01T03:00+01:00", "--until")
    filters = Filters(since, until, "app", "gpt-5", "replay")
    wanted = [
        row
        for row in exported(database)
        if "2026-12-01T00:30" <= row["timestamp"] < "2026-12-01T02:00"
        and (row["service"], row["model"], row["strategy"]) == ("app", "gpt-5", "replay")
    ]
    with database.reading() as connection:
        assert [*map(to_row, calls.all_calls(connection, filters))] == wanted
        assert spend.total(connection, filters).calls == len(wanted) > 0


@pytest.mark.parametrize(
    ("zone", "days"),
    [(UTC, [(1, 2), (9, 1)]), (ZoneInfo("Asia/Kathmandu"), [(1, 1), (2, 1), (9, 1)])],
)
def test_days_are_the_viewers_days(database, zone, days):
    kathmandu_midnight = DECEMBER_FIRST + 18.25 * 3600
    moments = (kathmandu_midnight - 1, kathmandu_midnight, DECEMBER_FIRST + 8 * 86_400)
    write(database, received(map(span, moments)))
    with database.reading() as connection:
        found = summary.cost_over_time(connection, EVERYTHING, zone)
    points = zip(found.starts, found.totals, strict=True)
    assert [(start.day, totals.priced_calls) for start, totals in points] == days


def test_sessions_come_fewest_turns_left_first(database):
    spans = growing("roomy", [100, 200]) + growing("100%", [5], None, request_model="unlisted")
    spans += growing("tight", [8000, 8800]) + growing("half", [5000, 5001])
    write(database, received(spans))
    with database.reading() as connection:
        found = sessions.listing(connection, EVERYTHING, Order.HEADROOM, None)
        assert sessions.counts(connection, EVERYTHING) == (4, 1, 1)
        assert sessions.counts(connection, EVERYTHING, sessions.id_contains("%")).sessions == 1
    assert [(s.session_id, s.fill, s.turns_left) for s in found] == [
        ("tight", 0.88, 1),
        ("roomy", 0.02, 98),
        ("half", 0.5001, None),
        ("100%", None, None),
    ]


def test_a_late_call_in_a_long_session_resumes_from_a_checkpoint(database, monkeypatch):
    monkeypatch.setattr(derivation, "_CALLS_PER_CHECKPOINT", 4)
    spans = mixed_traffic(5, turns=30)
    expected = expected_after_one_batch(database, spans)
    for batch in shuffled_batches(spans, 5):
        write(database, received(batch))
    assert contents(database) == expected

    seen = []
    monkeypatch.setattr(rules.CallRules, "see", lambda _, call, thread: seen.append(call))
    last = max(row["timestamp"] for row in exported(database) if row["session_id"] == "a")
    write(
        database, received([span(datetime.fromisoformat(last).timestamp() - 0.1, session_id="a")])
    )
    assert 2 <= len(seen) <= 10


def test_awkward_names_and_the_largest_counts_are_stored(database):
    name = "Robert'); DROP TABLE calls;--\x00 %s 日本語"
    write(database, received(growing(name, [1, 10**8], 1, output_tokens=10**8), service=name))
    assert [row["session_id"] for row in exported(database)] == [name.replace("\0", r"\x00")] * 2


def test_the_migrations_build_the_schema_and_take_it_down(database):
    with database.writing() as connection:
        config = alembic_config(connection)
        assert ScriptDirectory.from_config(config).get_current_head() == schema.REVISION
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        if not database.is_sqlite and inspect(connection).has_table("pg_dist_node", "pg_catalog"):
            spread = text("SELECT table_name::text, distribution_column FROM public.citus_tables")
            wanted = {(table.name, column) for table, column in schema.SHARD_COLUMNS.items()}
            assert wanted <= set(map(tuple, connection.execute(spread)))
        command.downgrade(config, "base")
        assert inspect(connection).get_table_names() == [VERSION_TABLE]


def test_reading_never_creates_a_database(database_url, home):
    with pytest.raises(NoDataYetError, match="tokencurve up"), Database(database_url).reading():
        pass
    assert not home.exists()


def test_a_database_from_a_newer_release_is_refused(database):
    with database.writing() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(UserError, match="newer tokencurve"):
        database.migrate()
