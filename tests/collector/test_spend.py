"""Any grouping under any filters equals the sum of the exported calls, on both databases."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from alembic import command
from sqlalchemy import select

from tests.support.commands import attempt, run, run_json
from tests.support.recount import contents, recounted
from tests.support.spans import exported, mixed_traffic, received, span, write
from tests.support.tagged import DAYS, NAMES, START, TAGS, store_tagged
from tokencurve_collector.errors import UserError
from tokencurve_collector.ingest import maintenance
from tokencurve_collector.ingest.writer import Writer
from tokencurve_collector.model import periods
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports import export, sessions, spend
from tokencurve_collector.reports.common.filters import parse_range
from tokencurve_collector.store import schema
from tokencurve_collector.store.database import Database, alembic_config
from tokencurve_collector.store.queries import cache
from tokencurve_collector.text.tag_syntax import format_tag, parse_tags

ZONES = [UTC, *map(ZoneInfo, ["America/New_York", "Asia/Kathmandu", "Pacific/Kiritimati"])]
GROUPS = [*NAMES, *(f"tag:{name}" for name in TAGS), "tag:unused"]
SUMMED = ("input_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens")


def random_filters(rng):
    def maybe(value, chance=0.2):
        return value if rng.random() < chance else None

    ends = sorted((START + 900 * rng.randrange(DAYS * 96)) * 10**6 for _ in "ab")
    tags = [(name, rng.choice(TAGS[name])) for name in rng.choices([*TAGS], k=rng.randrange(3))]
    names = {name: maybe(rng.choice(values), 0.15) for name, values in NAMES.items()}
    return Filters(maybe(ends[0], 0.5), maybe(ends[1], 0.5), **names, tags=tuple(tags))


def matches(row, filters):
    time_us = round(datetime.fromisoformat(row["timestamp"]).timestamp() * 10**6)
    return (
        (filters.since_us or 0) <= time_us < (filters.until_us or 2**62)
        and all(row[name] == value for name, value in filters.names.items())
        and all(row["tags"].get(name) == value for name, value in filters.tags)
    )


def value_of(row, name, zone):
    day = datetime.fromisoformat(row["timestamp"]).astimezone(zone).date()
    starts = {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}
    if name in starts:
        return str(starts[name])
    return row["tags"].get(name[4:]) if name.startswith("tag:") else row[name]


def sums(rows, calls=lambda row: 1):
    nano = sum(round((row["cost_usd"] or 0) * 10**9) for row in rows)
    return [sum(map(calls, rows)), nano, *(sum(row[n] or 0 for row in rows) for n in SUMMED)]


def reported(rows):
    return sums(rows, lambda row: row["calls"])


def summed_by(calls, by, zone):
    groups = defaultdict(list)
    for row in calls:
        groups[tuple(value_of(row, name, zone) for name in by)].append(row)
    return {key: sums(rows) for key, rows in groups.items()}


def by_group(rows, by):
    return {tuple(row[name] for name in by): reported([row]) for row in rows}


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_any_grouping_under_any_filters_is_the_sum_of_the_exported_calls(
    database, seed, monkeypatch
):
    monkeypatch.setattr(spend, "_MIN_VALUES_READ", 3)
    store_tagged(database, seed)
    recounted(database)
    rng, everything, nonempty = random.Random(seed), exported(database), 0
    with database.reading() as connection:
        for _ in range(40):
            filters, zone = random_filters(rng), rng.choice(ZONES)
            by = rng.sample(GROUPS, rng.randint(1, 2))
            if rng.random() < 0.3:
                by[-1] = rng.choice([*spend.PERIODS])
            rows = [row for row in everything if matches(row, filters)]
            nonempty += bool(rows)
            wanted = summed_by(rows, by, zone)

            listed = spend.build(connection, filters, by, zone).table.rows
            assert by_group(listed, by) == wanted, (by, filters)
            assert len(listed) == len(wanted)

            cut = spend.build(connection, filters, by, zone, limit=2)
            assert reported(cut.table.rows) == sums(rows)
            for row in cut.table.rows:
                assert row["others"] or reported([row]) == wanted[tuple(row[n] for n in by)]
            drawn = spend.cost_over_time(connection, filters, cut, zone).totals
            assert [sum(t.calls for t in drawn), sum(t.cost_nano or 0 for t in drawn)] == sums(
                rows
            )[:2]

            assert list(export.build(connection, filters)) == rows
            found = sessions.build(connection, filters).sessions
            with_a_call = {(row["service"], row["session_id"]) for row in rows if row["session_id"]}
            assert {(each.service, each.session_id) for each in found} == with_a_call
            missed = sum(each.totals.missed_tokens for each in cache.misses(connection, filters))
            assert missed == sum(row["missed_tokens"] or 0 for row in rows)
    assert nonempty > 20


def test_the_upgrade_gives_stored_calls_the_totals_that_new_ones_get(database):
    store_tagged(database, 3)
    write(database, received(mixed_traffic(3), "mixed"))
    written = contents(database)
    with database.writing() as connection:
        command.downgrade(alembic_config(connection), "0003")
    database.migrate()
    assert contents(database) == written


def test_pruning_keeps_the_totals_of_tags_and_an_upgrade_keeps_those_of_pruned_calls(database):
    def by(*names):
        with database.reading() as connection:
            report = spend.build(connection, Filters(), names)
        return by_group(report.table.rows, names)

    store_tagged(database, 4)
    crossed, by_model = by("tag:customer", "tag:plan"), by("model")
    assert maintenance.prune(database, Writer(database).policy, (START + 86_400 * 5) * 10**6)
    assert by("tag:customer", "tag:plan") == crossed
    with database.writing() as connection:
        command.downgrade(alembic_config(connection), "0003")
    database.migrate()
    assert by("model") == by_model


def test_pruning_deletes_the_values_of_the_listed_tags_and_keeps_their_sum(database):
    store_tagged(database, 6)
    rows, cutoff_us = exported(database), (START + 86_400 * 5 + 2700) * 10**6
    maintenance.prune(database, Writer(database).policy, cutoff_us, tags=["customer"])
    for row in rows:
        if "customer" in row["tags"] and matches(row, Filters(until_us=cutoff_us)):
            row["tags"]["customer"] = "(pruned)"
    with database.reading() as connection:
        for by in (["tag:customer"], ["tag:customer", "tag:plan"], ["tag:customer", "day"]):
            listed = spend.build(connection, Filters(), by).table.rows
            assert by_group(listed, by) == summed_by(rows, by, UTC)
        of_acme = Filters(tags=(("customer", "acme"),))
        missed = sum(each.totals.missed_tokens for each in cache.misses(connection, of_acme))
        assert missed == sum(row["missed_tokens"] or 0 for row in rows if matches(row, of_acme))
        for table in (schema.buckets, schema.bucket_misses):
            old = select(table.c.value).where(table.c.start_us < cutoff_us - 86_400 * 10**6)
            assert "acme" not in str(connection.scalars(old).all())


def test_the_user_tag_is_pruned_by_default(store):
    store(tagged(START, user="u7", plan="pro"))
    run("prune", "--before=1d")
    [row] = run_json("report", "spend", "--by=tag:user,tag:plan")
    assert (row["tag:user"], row["tag:plan"], row["cost_usd"]) == ("(pruned)", "pro", 0.15)


def test_a_tag_that_is_new_on_every_call_still_finds_its_session(database):
    write(database, received(tagged(START + n, request=f"r{n}") for n in range(100)))
    with database.reading() as connection:
        tags = [(("request", value),) for value in ("r0", "r99", "r100")]
        assert [sessions.build(connection, Filters(tags=each)).count for each in tags] == [1, 1, 0]


def test_a_session_with_no_call_in_the_range_is_not_listed(database):
    write(database, received(span(START + days * 86_400, session_id="s") for days in (0, 2)))
    with database.reading() as connection:
        for day, count in enumerate([1, 0, 1]):
            since_us = (START + day * 86_400) * 10**6
            assert (
                sessions.build(connection, Filters(since_us, since_us + 10**6 * 900)).count == count
            )


@pytest.fixture
def store(home):
    database = Database(f"sqlite:///{home / 'tokencurve.db'}")
    database.migrate()
    yield lambda *spans: write(database, received(spans))
    database.close()


def tagged(at, seconds=0.0, tokens=1_000_000, **tags):
    raw = {f"tokencurve.tag.{name}": value for name, value in tags.items()}
    return span(at, seconds, raw, session_id="chat", input_tokens=tokens)  # $0.15 a million


def test_each_call_of_a_session_counts_under_its_own_tag(store):
    store(*(tagged(START + n, n, feature="research") for n in (1, 2, 3)))
    store(tagged(START + 9, tokens=100_000, feature="title"), tagged(START + 10, tokens=10_000))
    rows = run_json("report", "spend", "--by=tag:feature")
    assert [(row["tag:feature"], row["cost_usd"], row["latency_seconds"]) for row in rows] == [
        ("research", 0.45, 2.0),
        ("title", 0.015, None),
        (None, 0.0015, None),
    ]
    assert run("report", "spend", "--by=tag:feature").splitlines()[:3:2] == [
        "The costliest is feature=research, at $0.450 of $0.467 (96%).",
        "1 of them, costing $0.00150, has no feature.",
    ]
    assert run_json("report", "--tag=feature=title")["cost_usd"] == 0.015
    assert "Tags in use: feature." in run("report", "spend", "--by=tag:featrue")


def test_a_models_group_is_selected_exactly(store):
    store(span(START, session_id="a"), span(START, session_id="b", response_model="gpt-4o-mini-1"))
    assert run_json("report", "--model=gpt-4o-mini")["calls"] == 2
    assert run_json("report", "--served-model=gpt-4o-mini")["calls"] == 1
    [session] = run_json("report", "sessions", "--served-model=gpt-4o-mini")
    assert session["session_id"] == "a"


def test_a_tags_name_may_have_a_comma_or_be_model(store):
    store(tagged(START, **{"a,b": "1", "model": "x"}))
    assert run("report", "spend", "--by=tag:a,b,tag:model").startswith(
        "All of the $0.150 is in one group, a,b=1 with tag:model=x."
    )


@pytest.mark.parametrize(
    ("by", "error"),
    [
        ("customer", "or a tag as tag:customer"),
        ("model,", "Cannot group by ''"),
        ("day,month", "one may be a time"),
        ("model,model", "two different"),
        ("model,service,day", "one name or two"),
    ],
)
def test_a_grouping_that_cannot_be_made_is_named(store, by, error):
    with pytest.raises(UserError, match=error):
        attempt("report", "spend", f"--by={by}")


@pytest.mark.parametrize("name", [*TAGS, "", " a", '"a"'])
def test_any_tag_can_be_written_as_a_filter(name):
    for value in [*TAGS["customer"], '"quoted"', "a=b"]:
        assert parse_tags([format_tag(name, value)]) == ((name, value),)


@pytest.mark.parametrize(
    "zone", [*ZONES, *map(ZoneInfo, ["America/Havana", "Australia/Lord_Howe"])]
)
def test_periods_start_where_the_local_calendar_turns(zone):
    quarters = range((START - 86_400) * 10**6, (START + 260 * 86_400) * 10**6, 900 * 10**6)
    days = [datetime.fromtimestamp(us / 10**6, zone).date() for us in quarters]
    for unit, of in {
        "day": lambda day: day,
        "week": lambda day: day.isocalendar()[:2],
        "month": lambda day: day.month,
    }.items():
        turns = [
            us for us, a, b in zip(quarters[1:], days, days[1:], strict=False) if of(a) != of(b)
        ]
        assert periods.edges(quarters[0], quarters[-1] + 1, unit, zone)[1:-1] == turns


def test_named_ranges_and_dates_are_in_the_readers_zone(monkeypatch):
    def dates(since, until=None):
        found = parse_range(since, until, ZoneInfo("Asia/Tokyo"), ("since", "until"))
        return [us and f"{datetime.fromtimestamp(us / 10**6, UTC):%F %H}" for us in found]

    first_of_march_in_tokyo = datetime(2027, 2, 28, 16, tzinfo=UTC).timestamp()
    monkeypatch.setattr("time.time_ns", lambda: int(first_of_march_in_tokyo) * 10**9)
    assert dates("this-month") == ["2027-02-28 15", None]
    assert dates("Last month") == ["2027-01-31 15", "2027-02-28 15"]
    assert dates("yesterday") == ["2027-02-27 15", "2027-02-28 15"]
    assert dates("2027-01-05", "2027-01-06T00:00Z") == ["2027-01-04 15", "2027-01-06 00"]
