"""The tests' faults at full length. Each must end with stored totals equal to acknowledged ones."""

import argparse
import time
from shutil import which

from playwright.sync_api import sync_playwright

from benchmarks import harness
from benchmarks.harness import show
from tests.support import faults, postgres
from tests.support.servers import Product


def survive(what, fault, url=None):
    with harness.product(url) as instance:
        instance.start("collect")
        load = fault(instance)
        failed = load.statuses.total() - load.statuses[200]
        show(what, f"{load.acknowledged['calls']:,} calls kept exactly; {failed:,} posts retried")


def soak(minutes):
    with (
        harness.product() as collector,
        Product(collector.home) as viewer,
        sync_playwright() as playwright,
    ):
        collector.start("collect")
        viewer.start("dashboard")
        children = f"/proc/{viewer.process.pid}/task/{viewer.process.pid}/children"
        with open(children) as listed:  # noqa: PTH123
            pids = {"collector": collector.process.pid, "dashboard": int(listed.read())}
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=which("chromium"), args=quiet).new_page()
        page.goto(viewer.dashboard_url)
        with faults.audited_load(collector, pause_seconds=0.15) as load:
            for minute in range(1, minutes + 1):
                time.sleep(60)
                memory = ", ".join(f"{n} {faults.memory_mb(pid):.0f} MB" for n, pid in pids.items())
                show(f"Soak, minute {minute}", f"{memory}; {page.inner_text('.tc-lead')[:14]}")
        show("Soak", f"{load.acknowledged['calls']:,} calls kept exactly")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--soak-minutes", type=int, default=10)
    args = parser.parse_args()
    survive(f"kill -9, {args.kills} times, SQLite", lambda each: faults.kills(each, args.kills))
    survive("SQLite locked", faults.lock)
    survive("A full disk", faults.full_disk)
    with postgres.Cluster() as cluster:
        survive(
            f"kill -9, {args.kills} times, Postgres",
            lambda each: faults.kills(each, args.kills),
            cluster.url,
        )
    with postgres.Cluster() as cluster, harness.product() as instance:
        instance.env["TOKENCURVE_DATABASE_URL"] = cluster.url
        instance.start("collect")
        calls = faults.restarts(instance, cluster, 10).acknowledged["calls"]
        show("Postgres crashed and restarted, 10 times", f"{calls:,} calls kept exactly")
    with harness.product() as instance:
        instance.start("collect")
        show("Overload: 200 senders of 16 MB", f"peak {faults.overload(instance, 200):.0f} MB")
    if args.soak_minutes:
        soak(args.soak_minutes)
