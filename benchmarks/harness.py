"""What the benchmarks share."""

import argparse
import http.client
import sqlite3
import subprocess
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg

from tests.support.servers import Product


def parser(description):
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--postgres", metavar="URL", help="works in a schema of its own there")
    return made


def show(what, figure):
    print(f"{what:58} {figure}", flush=True)


def seconds_for(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@contextmanager
def product(postgres=None, config=""):
    """With an empty database, and nothing running yet."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        instance = Product(folder / "home")
        if postgres:
            name = f"bench_{uuid.uuid4().hex}"
            admin = stack.enter_context(psycopg.connect(postgres, autocommit=True))
            admin.execute(f"CREATE SCHEMA {name}")
            stack.callback(admin.execute, f"DROP SCHEMA {name} CASCADE")
            instance.env["TOKENCURVE_DATABASE_URL"] = f"{postgres}?options=-csearch_path={name}"
        instance.configure(config)
        yield stack.enter_context(instance)


def post(instance, bodies, connections=4, content_type="application/x-protobuf"):
    """Returns the seconds that it took for all to be acknowledged."""
    remaining, lock = iter(bodies), threading.Lock()

    def send(_):
        with closing(http.client.HTTPConnection("127.0.0.1", instance.port, timeout=120)) as link:
            while True:
                with lock:
                    body = next(remaining, None)
                if body is None:
                    return
                link.request("POST", "/v1/traces", body, {"Content-Type": content_type})
                response = link.getresponse()
                assert (response.status, len(response.read()) < 3) == (200, True), response.status

    with ThreadPoolExecutor(connections) as pool:
        return seconds_for(lambda: list(pool.map(send, range(connections))))


def command(instance, *words, output=subprocess.DEVNULL):
    """Returns the seconds that it took."""
    run = [instance.command, *words]
    return seconds_for(lambda: subprocess.run(run, env=instance.env, stdout=output, check=True))


def disk_bytes(instance):
    """Without the write-ahead log, which is reused and so does not grow with the calls."""
    with closing(sqlite3.connect(instance.home / "tokencurve.db")) as database:
        [(size,)] = database.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
    return size
