"""`forward_spans`: copies for the team's own backend, which cannot harm our own spans."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider

import tokencurve
from tests.support.clients import Canned, attributes_of, openai_client
from tests.support.servers import Recorder, eventually, free_port
from tokencurve.export import forwarding

MARKER = "zebracrossing"


@pytest.fixture
def backend(monkeypatch):
    with Recorder() as recorder:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", recorder.url)
        yield recorder


@pytest.fixture
def stuck(backend):
    """The backend takes each request, and answers none until the test is over."""
    release, backend.was_reached = threading.Event(), threading.Event()
    backend.status = lambda _: backend.was_reached.set() or (release.wait() and 200)
    yield backend
    tokencurve.uninstrument()  # or else the exporter would go on retrying during later tests
    release.set()


def call():
    tokencurve.record(model="m", input_tokens=1, output_tokens=1)


def run_app(server, code):
    env = os.environ | {"TOKENCURVE_ENDPOINT": server.url, "TOKENCURVE_FORWARD_SPANS": "true"}
    code = f"import tokencurve; tokencurve.instrument()\n{code}"
    subprocess.run([sys.executable, "-c", code], env=env, check=True, timeout=120)


def test_the_backend_gets_the_same_spans_and_only_its_own_key(server, backend, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=theirs")
    tokencurve.instrument(endpoint=server.url, token="ours", forward_spans=True)
    client = openai_client(Canned({"choices": [{"message": {"content": MARKER}}]}))
    messages = [{"role": "user", "content": MARKER}]
    with TracerProvider().get_tracer("app").start_as_current_span("request") as request:
        client.chat.completions.create(model="m", messages=messages)
    tokencurve.record(model="m", error=ValueError(MARKER), messages=messages)

    def described(sink):
        return [(s.span_id, s.parent_span_id, s.name, attributes_of(s)) for s in sink.spans()]

    eventually(lambda: len(backend.spans()) == 2)
    assert described(backend) == described(server)
    assert backend.spans()[0].trace_id == request.context.trace_id.to_bytes(16)
    keys = [
        (sink.headers[0]["x-key"], sink.headers[0]["Authorization"]) for sink in (backend, server)
    ]
    assert keys == [("theirs", None), (None, "Bearer ours")]
    assert MARKER.encode() not in b"".join(backend.bodies) + caplog.text.encode()


def test_nothing_is_forwarded_unless_asked(server, backend, monkeypatch):
    for variable, option in (("", None), ("true", False), ("true", None)):
        monkeypatch.setenv("TOKENCURVE_FORWARD_SPANS", variable)
        tokencurve.instrument(endpoint=server.url, forward_spans=option)
        call()
    assert eventually(backend.spans)[0].span_id == server.spans()[2].span_id


def test_grpc_is_used_where_the_variable_says_so(server, monkeypatch):
    received = []

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.extend(request.resource_spans[0].scope_spans[0].spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    backend = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), backend)
    port = backend.add_insecure_port("127.0.0.1:0")
    backend.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    try:
        tokencurve.instrument(endpoint=server.url, forward_spans=True)
        call()
        assert eventually(lambda: received)[0].span_id == server.spans()[0].span_id
    finally:
        backend.stop(None)


def test_a_stuck_backend_costs_no_span_and_bounded_memory(server, stuck, monkeypatch, caplog):
    monkeypatch.setattr(forwarding, "_QUEUE_SPANS", 10)
    tokencurve.instrument(endpoint=server.url, forward_spans=True)
    call()
    assert stuck.was_reached.wait(60)
    for _ in range(50):
        call()
    assert len(server.calls()) == 51
    assert "will miss some forwarded spans" in caplog.text


def test_an_app_exits_while_the_backend_is_stuck(server, stuck, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "100000")
    run_app(server, "tokencurve.record(model='m')")
    assert (len(server.calls()), stuck.bodies) == (1, [])


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_an_app_exits_while_the_backend_is_down(server, monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    run_app(server, "tokencurve.record(model='m')")
    assert len(server.calls()) == 1


def test_the_last_spans_of_an_app_and_of_its_forked_worker_are_forwarded(server, backend):
    code = """
import multiprocessing
from tokencurve.export import forwarding
forwarding._PATIENCE_SECONDS = 60  # a busy machine is not a slow backend
tokencurve.record(model="parent")
worker = multiprocessing.get_context("fork").Process(target=lambda: tokencurve.record(model="w"))
worker.start()
worker.join()
tokencurve.record(model="last")
"""
    run_app(server, code)
    assert sorted(span.name for span in backend.spans()) == ["chat last", "chat parent", "chat w"]


def test_bad_settings_raise_at_once(server, backend, monkeypatch):
    def fails_with(cause, **options):
        with pytest.raises((TypeError, ValueError), match=cause):
            tokencurve.instrument(endpoint=server.url, **options)

    fails_with("True or False", forward_spans=backend.url)
    monkeypatch.setenv("TOKENCURVE_FORWARD_SPANS", "perhaps")
    fails_with("TOKENCURVE_FORWARD_SPANS must be true or false")
    monkeypatch.setattr(forwarding, "entry_points", lambda **_: [])
    fails_with("pip install opentelemetry-exporter-otlp-proto-http", forward_spans=True)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    fails_with("OTEL_EXPORTER_OTLP_PROTOCOL must be", forward_spans=True)
