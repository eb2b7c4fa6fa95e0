"""Each test here runs on SQLite and on Postgres."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, select, text

from tests.support.spans import (
    DECEMBER_FIRST,
    exported,
    fingerprint,
    growing,
    received,
    span,
    write,
)
from tokencurve_collector.analysis.totals import add_up, contribution
from tokencurve_collector.calls import Call
from tokencurve_collector.errors import NoDataYetError, UserError
from tokencurve_collector.store import schema
from tokencurve_collector.store.database import VERSION_TABLE, Database, alembic_config
from tokencurve_collector.store.queries import Order, calls, sessions, spend, strategies
from tokencurve_collector.store.queries.filters import Filters, parse_time

EVERYTHING = Filters()
DATA_TABLES = (schema.series, schema.calls, schema.buckets, schema.sessions)
DATA_TABLES += (schema.bucket_misses, schema.session_misses)


def mixed_traffic(seed):
    rng, spans, clock = random.Random(seed), [], DECEMBER_FIRST
    for session in ("a", "b", "c", None):
        history = []
        for turn in range(20):
            history = [*history[rng.choice([0, 0, 0, 2]) :], f"a{turn}", f"u{turn}"]
            clock += rng.choice([0, 1, 400])
            tokens = 300 * len(history)
            failed = {"error": "http_500", "input_tokens": None, "output_tokens": None}
            given = {
                "session_id": session,
                "strategy": rng.choice(["replay", "hybrid", None]),
                "request_model": rng.choice(["gpt-5"] * 5 + ["unlisted"]),
                "fingerprint": fingerprint(history, rng.choice(["rules"] * 5 + ["other"])),
                "input_tokens": tokens,
                "cache_read_tokens": rng.choice([None, 0, tokens - 300]),
                "output_tokens": rng.randint(0, 500),
                "context_limit": 8000,
                "raw": {"tokencurve.tag.step": turn},
            }
            spans.append(span(clock, 0.5, **given | (failed if rng.random() < 0.1 else {})))
    return spans


def contents(database):
    with database.reading() as connection:
        return [connection.execute(select(t).order_by(*t.primary_key)).all() for t in DATA_TABLES]


def expected_after_one_batch(database, spans):
    write(database, received(spans))
    expected = contents(database)
    with database.writing() as connection:
        for table in DATA_TABLES:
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
    with database.reading() as connection:
        recount = add_up(map(contribution, calls.all_calls(connection, EVERYTHING)))
        assert spend.total(connection, EVERYTHING) == recount
        assert spend.stored_calls(connection) == recount.calls == 80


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
    since, until = parse_time("2026-12-01T00:37"), parse_time("2026-12-01T03:00+01:00")
    filters = Filters(since, until, "app", "gpt-5", "replay")
    wanted = [
        row
        for row in exported(database)
        if "2026-12-01T00:30" <= row["timestamp"] < "2026-12-01T02:00"
        and (row["service"], row["model"], row["strategy"]) == ("app", "gpt-5", "replay")
    ]
    with database.reading() as connection:
        assert [*map(calls.figures, calls.all_calls(connection, filters))] == wanted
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
        points = spend.timeline(connection, EVERYTHING, zone).points
    assert [(start.day, totals.calls) for start, totals in points] == days


def test_sessions_come_least_room_first(database):
    spans = growing("roomy", [100, 200]) + growing("100%", [5], None, request_model="unlisted")
    spans += growing("tight", [8000, 8800]) + growing("half", [5000, 5001])
    write(database, received(spans))
    with database.reading() as connection:
        found = sessions.listing(connection, sessions.live(EVERYTHING), Order.HEADROOM, None)
        assert sessions.census(connection, EVERYTHING) == (4, 1, 1)
        assert sessions.census(connection, EVERYTHING, search="%").sessions == 1
    assert [(s.session_id, s.fill, s.turns_left) for s in found] == [
        ("tight", 0.88, 1),
        ("half", 0.5001, None),
        ("roomy", 0.02, 98),
        ("100%", None, None),
    ]


def test_a_strategys_cost_is_per_session(database):
    turns = [("a", "replay", 10**6), ("a", "replay", 2 * 10**6), ("b", "replay", 10**6)]
    turns += [("c", "hybrid", 10**6)]
    spans = [span(DECEMBER_FIRST, session_id=i, strategy=s, input_tokens=n) for i, s, n in turns]
    write(database, received(spans))
    with database.reading() as connection:
        found = strategies.by_service(connection, EVERYTHING)
    assert [(s.strategy, s.sessions, s.cost_usd_per_session) for s in found] == [
        ("replay", 2, 0.3),
        ("hybrid", 1, 0.15),
    ]


def test_awkward_names_and_the_largest_counts_are_stored(database):
    name = "Robert'); DROP TABLE calls;--\x00 %s 日本語"
    write(database, received(growing(name, [1, 10**8], 1, output_tokens=10**8), service=name))
    assert [row["session_id"] for row in exported(database)] == [name.replace("\0", r"\x00")] * 2


def test_the_migrations_build_the_schema_and_take_it_down(database):
    assert Call.__struct_fields__[1:-1] == tuple(schema.calls.c.keys())
    with database.writing() as connection:
        config = alembic_config(connection)
        assert ScriptDirectory.from_config(config).get_current_head() == schema.REVISION
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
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
