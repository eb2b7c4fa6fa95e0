"""Spans reach the collector, or wait on disk until they can."""

import signal
import subprocess
import sys
import textwrap

import pytest

import tokencurve
from tests.support.servers import eventually
from tokencurve import _sender, spool
from tokencurve.spool import Spool


def call(mark=1):
    tokencurve.record(model="m", input_tokens=mark, output_tokens=0)


@pytest.mark.parametrize("status", [302, 401, 404, 500, 503])
def test_spans_wait_on_disk_until_the_collector_accepts_them(sink, home, status):
    waiting = Spool.for_endpoint(home, sink.url)
    sink.status = status
    call()
    assert tokencurve.flush()
    assert (waiting.waiting_spans(), sink.bodies) == (1, [])
    sink.status = 200
    assert len(sink.calls()) == 1
    assert waiting.waiting_spans() == 0


def test_a_burst_arrives_whole(sink):
    for mark in range(10_000):
        call(mark)
    assert sorted(stored.input_tokens for stored in sink.calls()) == list(range(10_000))


def test_a_running_app_delivers_what_an_earlier_one_left_and_sets_damage_aside(
    server, home, monkeypatch
):
    monkeypatch.setattr(_sender, "ABANDONED_SECONDS", 0.05)
    left = Spool.for_endpoint(home, server.url)
    for payload in (b"first", b"damaged", b"third"):
        left.put(payload, 2)
    server.status = lambda body: 400 if b"damaged" in body else 200
    tokencurve.instrument(endpoint=server.url)
    eventually(lambda: not left.waiting())
    assert b"".join(server.bodies) == b"firstthird"
    assert left.lost_spans() == 2
    assert [path.read_bytes() for path in left.folder.glob("*.unreadable")] == [b"damaged"]


def test_with_no_writable_folder_spans_wait_in_memory(server, home, caplog):
    home.write_text("a file where the folder should be")
    tokencurve.instrument(endpoint=server.url)
    server.status = 503
    call()
    assert not tokencurve.flush()
    server.status = 200
    call()
    assert len(server.calls()) == 2
    assert caplog.text.count("wait in memory") == 1


def test_past_every_limit_drops_are_counted(sink, home, monkeypatch):
    call()
    assert tokencurve.flush()
    monkeypatch.setattr(spool, "MAX_BYTES", 0)
    monkeypatch.setattr(_sender, "_MAX_MEMORY_BYTES", 0)
    call()
    assert not tokencurve.flush()
    assert Spool.for_endpoint(home, sink.url).lost_spans() == 1


def test_a_forked_worker_that_makes_no_call_keeps_the_default_sigterm(server):
    code = """
    start()
    if not os.fork():
        print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
    else:
        os.wait()
    """
    assert run_app(server, code).stdout == "True\n"


def run_app(server, code):
    script = f"""
import atexit, multiprocessing, os, signal, sys, time, tokencurve
def call(*_):
    tokencurve.record(model="m", input_tokens=1, output_tokens=0)
def start():
    tokencurve.instrument(endpoint={server.url!r})
{textwrap.dedent(code)}"""
    return subprocess.run(
        [sys.executable, "-c", script], timeout=60, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("code", "exit_code", "calls"),
    [
        ("start(); call()", 0, 1),
        ("start(); call(); raise SystemExit(3)", 3, 1),
        ("atexit.register(call); start(); call()", 0, 2),
        (
            "start(); call(); os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)",
            -signal.SIGTERM,
            1,
        ),
        (
            """
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
            start(); call(); os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)
            """,
            7,
            1,
        ),
        (
            """
            start(); call()
            worker = multiprocessing.get_context("fork").Process(target=call)
            worker.start(); worker.join()
            """,
            0,
            2,
        ),
        (
            """
            start()
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(call, range(6))
            """,
            0,
            6,
        ),
    ],
    ids=["exit", "error", "atexit", "sigterm", "own handler", "fork", "pool"],
)
def test_spans_survive_each_way_out(server, home, code, exit_code, calls):
    done = run_app(server, code)
    assert (done.returncode, done.stderr) == (exit_code, "")
    server.bodies += [path.read_bytes() for path in Spool.for_endpoint(home, server.url).waiting()]
    assert len({stored.position for stored in server.calls()}) == calls
