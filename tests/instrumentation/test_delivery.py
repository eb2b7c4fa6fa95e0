"""Spans reach the collector, or wait on disk until they can."""

import threading
import time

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


def test_flush_tries_afresh_after_a_failure_that_was_already_under_way(sink):
    failing = threading.Event()

    def fail_once_slowly(_):
        sink.status = 200
        failing.set()
        time.sleep(0.2)
        return 503

    sink.status = fail_once_slowly
    call()
    assert failing.wait(60)
    assert len(sink.calls()) == 1


def test_batches_written_in_one_tick_of_the_clock_are_all_kept(home, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1)
    waiting = Spool(home / "spool" / "any")
    waiting.put(b"one", 1)
    waiting.put(b"two", 1)
    assert waiting.waiting_spans() == 2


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
