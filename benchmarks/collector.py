"""Fills a real collector, then times queries, pages, alerts and commands on what it stored."""

import json
import os
import random
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice, takewhile
from shutil import which
from statistics import median
from zoneinfo import ZoneInfo

from playwright.sync_api import sync_playwright

import tokencurve
from benchmarks import harness, traffic
from benchmarks.harness import command, post, seconds_for, show
from tests.support.faults import database_of, memory_mb
from tests.support.servers import Product, Recorder, eventually
from tokencurve.core.attributes import SCOPE
from tokencurve_collector.model.filters import Filters, Order
from tokencurve_collector.reports import (
    alerts,
    cache,
    change,
    forecast,
    headroom,
    overflows,
    sessions,
    spend,
    strategies,
    summary,
    uncounted,
)
from tokencurve_collector.reports.common.filters import parse_time
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.queries import sessions as session_queries
from tokencurve_collector.store.queries import spend as spend_queries

ZONE = ZoneInfo("America/New_York")  # days are quicker to read in UTC
SESSION = f"{1:027d}-{7:08d}"
PAGES = (
    "",
    "spend",
    "sessions",
    f"session?in=support&id={SESSION}",
    "cache",
    "headroom",
    "strategies",
    "what-if",
)
FILTERS = {
    "no filter": Filters(),
    "7 days": Filters(parse_time("7d", "--since")),
    "a service and a model": Filters(service="tutor", model="gpt-5"),
    "a rare tag": Filters(tags=(("user", "u7"),)),
    "a tag on half": Filters(tags=(("user", "u0"),)),
}


def overview(connection, filters):
    summary.build(connection, filters, ZONE)
    summary.cost_over_time(connection, filters, ZONE)
    uncounted.build(connection, filters)


def spend_page(connection, filters, *by):
    report = spend.build(connection, filters, by, ZONE, 20)
    spend.cost_over_time(connection, filters, report, ZONE)
    change.build(connection, filters, ZONE, by)
    forecast.build(connection, filters, ZONE)


def cache_page(connection, filters):
    cache.build(connection, filters)
    cache.hit_ratio_over_time(connection, filters, ZONE)
    cache.hit_ratio_by_turn(connection, filters)


def headroom_page(connection, filters):
    headroom.build(connection, filters, 25)
    overflows.build(connection, filters, 10)
    alerts.build(connection, filters, 25)


def strategies_page(connection, filters, by="strategy"):
    strategies.arm_charts(connection, strategies.build(connection, filters, by).services[0])


QUERIES = {
    "Overview": overview,
    "Spend": lambda *view: spend_page(*view, "service"),
    "Sessions": lambda *view: sessions.build(*view, limit=100),
    "Cache": cache_page,
    "Headroom": headroom_page,
    "Strategies": strategies_page,
    "Strategies by a tag": lambda *view: strategies_page(*view, "user"),
    "Cost summary alone": spend_queries.total,
    "Costliest sessions alone": lambda *view: session_queries.listing(*view, Order.COST, 30),
    "Cost over time alone": lambda *view: summary.cost_over_time(*view, ZONE),
}


def milliseconds(url, query, *arguments):
    """The median of three, each on a new connection: only the system's file cache is warm."""

    def once():
        with closing(Database(url)) as database, database.reading() as connection:
            return seconds_for(lambda: query(connection, *arguments))

    return f"{median(once() for _ in range(3)) * 1000:.0f} ms"


def time_queries(url, chosen=FILTERS):
    for page, query in QUERIES.items():
        times = (f"{name} {milliseconds(url, query, filters)}" for name, filters in chosen.items())
        show(f"Queries: {page}", ", ".join(times))


def time_spend_page(url):
    """The traffic is steady, so only the last 20 days, against the 10 before, have changed."""
    changed = Filters(parse_time("20d", "--since"))
    for by, tags in [
        *((by, ()) for by in ("service", "tag:customer", "tag:user", "tag:device")),
        *((by, (("user", "u0"),)) for by in ("service", "tag:customer")),
    ]:
        views = [replace(each, tags=tags) for each in (Filters(), changed)]
        times = [milliseconds(url, spend.build, views[0], [by], ZONE, 20)]
        times += [milliseconds(url, spend_page, view, by) for view in views]
        show(
            f"Spend by {by} {dict(tags) or ''}",
            "table {}, page {}, with a change {}".format(*times),
        )


@contextmanager
def background(instance, spans_a_second=5000):
    stop, began = threading.Event(), time.monotonic()
    count = 600 * spans_a_second
    source = traffic.spans(count, days=600 / 86_400, seed=random.getrandbits(32))

    def paced():
        for number, body in enumerate(
            takewhile(lambda _: not stop.is_set(), traffic.batches(source))
        ):
            time.sleep(max(began + number * 512 / spans_a_second - time.monotonic(), 0))
            yield body

    sender = threading.Thread(target=post, args=(instance, paced()))
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def alert_delays(instance, hook):
    """One a second, since faster ones are a storm and become a digest."""
    ended, heard = {}, {}
    hook.status = lambda body: (
        heard.setdefault(json.loads(body)["session_id"], time.monotonic()) and 200
    )
    tokencurve.instrument(endpoint=instance.url, context_limits={"m": 1000})
    for number in range(100):
        with tokencurve.session(name := f"full-{number}"):
            for tokens in (900, 901):
                tokencurve.record(model="m", input_tokens=tokens, output_tokens=0)
        ended[name] = time.monotonic()
        time.sleep(random.uniform(0.7, 0.9))
    eventually(lambda: heard.keys() >= ended.keys())
    tokencurve.uninstrument()
    return sorted(heard[name] - ended[name] for name in ended)


def time_pages(instance):
    """From asking for a page until its last table and all its charts are drawn."""
    is_drawn = """() => document.querySelector('.tc-table') &&
        [...document.querySelectorAll('.tc-chart')].every(c => c.querySelector('.main-svg'))"""
    with Product(instance.home) as viewer, sync_playwright() as playwright:
        viewer.env = instance.env | {"TOKENCURVE_DASHBOARD_PORT": str(viewer.dashboard_port)}
        viewer.start("dashboard")
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=which("chromium"), args=quiet).new_page()

        def load(path):
            page.goto(f"{viewer.dashboard_url}/{path}", wait_until="commit")
            page.wait_for_function(is_drawn)

        show("First page, with nothing cached", f"{seconds_for(lambda: load('')):.2f} s")
        for path in PAGES:
            seconds = median(seconds_for(lambda path=path: load(path)) for _ in range(3))
            show(f"Page /{path.partition('?')[0]} in Chromium, during ingest", f"{seconds:.2f} s")


def time_commands(instance, calls, postgres):
    show("--help", f"{command(instance, '--help'):.2f} s")
    for view in (
        "summary",
        "spend",
        "change",
        "sessions",
        "cache",
        "headroom",
        "strategies",
        "alerts",
    ):
        show(f"report {view}", f"{command(instance, 'report', view):.2f} s")
    exported = instance.home / "calls.jsonl"
    with exported.open("w") as file:
        show("export", f"{calls / command(instance, 'export', output=file):,.0f} calls/s")
    show("reprice, with no change", f"{calls / command(instance, 'reprice'):,.0f} calls/s")
    instance.configure(
        (instance.home / "config.toml").read_text() + "\n[[discounts]]\npercent = 10"
    )
    show("reprice, changing every call", f"{calls / command(instance, 'reprice'):,.0f} calls/s")
    with harness.product(postgres) as other:
        show("import", f"{calls / command(other, 'import', exported):,.0f} calls/s")


def fill(instance, calls, plain, more_tags):
    spans = traffic.spans(calls, plain=plain, more_tags=more_tags)
    bodies = traffic.batches(spans, scope="other" if plain else SCOPE)
    for stored in range(0, calls, 10**6):
        count = min(calls - stored, 10**6)
        seconds = post(instance, islice(bodies, -(-count // 512)))
        show(f"Ingest, up to {stored + count:,} calls", f"{count / seconds:,.0f} calls/s")


def main(calls, postgres, plain, more_tags, queries_only):
    with (
        Recorder() as hook,
        harness.product(postgres, f'alerts.notify = ["{hook.url}"]') as instance,
    ):
        os.environ["TOKENCURVE_HOME"] = str(instance.home)
        show("First start", f"{seconds_for(lambda: instance.start('collect')):.2f} s")
        show("Idle memory", f"{memory_mb(instance.process.pid):.0f} MB")
        fill(instance, calls, plain, more_tags)
        if not postgres:
            show("Disk", f"{harness.disk_bytes(instance) / calls:.0f} bytes a call")
        time_queries(database_of(instance))
        if more_tags:
            time_spend_page(database_of(instance))
        if queries_only:
            return
        time_commands(instance, calls, postgres)
        with background(instance):
            if which("chromium"):
                time_pages(instance)
            delays = alert_delays(instance, hook)
        show(
            "Call to webhook, under 5,000 spans/s",
            f"median {delays[49]:.2f} s, p99 {delays[98]:.2f} s",
        )


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--plain", action="store_true", help="spans with no fingerprints")
    parser.add_argument("--more-tags", action="store_true", help="three tags, and time Spend")
    parser.add_argument("--queries-only", action="store_true", help="stop after the queries")
    main(**vars(parser.parse_args()))
