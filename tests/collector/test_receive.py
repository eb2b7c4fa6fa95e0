"""The collector's answers, from its real app and a real database."""

import gzip
import json
import sqlite3
import zlib
from contextlib import closing, contextmanager

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from starlette.testclient import TestClient

from tests.support.servers import eventually, free_port
from tests.support.spans import body, exported, received, request, span
from tokencurve import attributes
from tokencurve.spool import Spool
from tokencurve_collector import collector, settings
from tokencurve_collector.catalog.prices import Catalog
from tokencurve_collector.receive.otlp import MAX_BODY_BYTES, Export, UndecodableError, decode
from tokencurve_collector.store import database as database_module
from tokencurve_collector.store.database import Database


@contextmanager
def running(**flags):
    chosen = settings.load(**flags)
    with collector.running(chosen, 4500) as app, closing(Database(chosen.database)) as database:
        client = TestClient(app, base_url="http://127.0.0.1:4500")

        def post(content, **headers):
            headers = {"content-type": "application/x-protobuf"} | {
                name.replace("_", "-"): value for name, value in headers.items()
            }
            return client.post("/v1/traces", content=content, headers=headers)

        yield post, database


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)],
)
def test_a_200_means_that_the_call_can_be_read(database_url, encoding, compress):
    with running(database_url=database_url) as (post, database):
        assert post(compress(body([span()])), content_encoding=encoding).status_code == 200
        assert [row["input_tokens"] for row in exported(database)] == [1000]


def test_json_with_hex_or_base64_ids_is_the_same_call():
    one = span()
    document = MessageToDict(request([one]))
    with running() as (post, database):
        assert post(json.dumps(document), content_type="application/json").json() == {}
        in_hex = {"traceId": one.trace_id.hex().upper(), "spanId": one.span_id.hex()}
        document["resourceSpans"][0]["scopeSpans"][0]["spans"][0].update(in_hex)
        assert post(json.dumps(document), content_type="application/json").json() == {}
        assert [row["span_id"] for row in exported(database)] == [one.span_id.hex()]


@pytest.mark.parametrize(
    "bad",
    [
        span(input_tokens=-1),
        span(output_tokens=2**62),
        span(input_tokens="many"),
        span(input_tokens=float("nan")),
        span(billed_parts='[{"input_tokens": -5}]'),
        span(at=5),
    ],
)
def test_one_bad_span_does_not_sink_its_batch(bad):
    with running() as (post, database):
        answer = post(body([span(), bad, span(input_tokens="12"), span(input_tokens=7.0)]))
        assert (
            ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans
            == 1
        )
        assert [row["input_tokens"] for row in exported(database)] == [1000, 12, 7]


def test_only_model_calls_and_listed_attributes_are_stored(home):
    marker = "zebracrossing is in the prompt"
    chatty = span(
        error=marker,
        fingerprint=marker.encode(),
        billed_parts=json.dumps([{"note": marker}]),
        raw={"gen_ai.input.messages": marker},
    )
    chatty.name = chatty.status.message = marker
    with running() as (post, database):
        post(body([chatty, span(operation="invoke_agent"), span(operation=None)]))
        assert [row["error"] for row in exported(database)] == ["error"]
    assert b"zebracrossing" not in b"".join(path.read_bytes() for path in home.iterdir())
    assert (home / "tokencurve.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (b"", {}, 200),
        (b"\xff\xff", {}, 400),
        (b"[1]", {"content_type": "application/json"}, 400),
        (b"plain", {"content_encoding": "gzip"}, 400),
        (b"", {"content_type": "text/plain"}, 415),
        (gzip.compress(bytes(MAX_BODY_BYTES + 1), 1), {"content_encoding": "gzip"}, 413),
        (b"", {"origin": "https://example.com"}, 403),
        (b"", {"host": "rebound.example.com:4500"}, 403),
    ],
    ids=["empty", "garbage", "not otlp", "not gzip", "type", "bomb", "origin", "host"],
)
def test_status_codes(content, headers, status):
    with running() as (post, _):
        assert post(content, **headers).status_code == status


def test_a_locked_database_answers_503_and_then_recovers(home, monkeypatch):
    monkeypatch.setattr(database_module, "_WAIT_SECONDS", 0.05)
    with running() as (post, database), closing(sqlite3.connect(database.file)) as other:
        other.execute("BEGIN IMMEDIATE")
        answer = post(batch := body([span()]))
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
        other.rollback()
        assert post(batch).status_code == 200
        assert len(exported(database)) == 1


def test_a_token_guards_http_and_grpc():
    port = free_port()
    with running(token="s3cret", grpc_port=port) as (post, database):
        assert post(body([span()]), authorization="Bearer wrong").status_code == 401
        assert post(body([span()]), authorization="Bearer s3cret").status_code == 200
        for token, tokens in (("wrong", 1), ("s3cret", 2)):
            exporter = OTLPSpanExporter(
                f"127.0.0.1:{port}",
                insecure=True,
                headers={"authorization": f"Bearer {token}"},
                compression=grpc.Compression.Gzip,
            )
            provider = TracerProvider()
            provider.add_span_processor(SimpleSpanProcessor(exporter))
            usage = {attributes.OPERATION: "chat", attributes.INPUT_TOKENS: tokens}
            provider.get_tracer("app").start_span("chat", attributes=usage).end()
            provider.shutdown()
        assert sorted(row["input_tokens"] for row in exported(database)) == [2, 1000]


def test_a_collector_takes_only_the_spool_addressed_to_it(home):
    ours, theirs = (Spool.for_endpoint(home, f"http://localhost:{port}") for port in (4500, 4501))
    ours.put(b"\xff damaged", 3)
    ours.put(body([span(input_tokens=1)]), 1)
    theirs.put(body([span(input_tokens=2)]), 1)
    with running() as (_, database):
        eventually(lambda: not ours.waiting())
        assert [row["input_tokens"] for row in exported(database)] == [1]
    assert (ours.lost_spans(), theirs.waiting_spans()) == (3, 1)


KEYS = [name for name in vars(attributes).values() if isinstance(name, str) and "." in name]
VALUES = st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text() | st.binary() | st.booleans()


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4))
def test_any_attribute_value_is_priced_or_refused(raw):
    for call in received([span(raw=raw)]):
        Catalog().price(call)
        assert min(call.costs_nano) >= 0


@given(st.booleans(), st.integers(0, 400), st.binary(max_size=4))
def test_a_damaged_body_is_refused_or_read_but_never_crashes(is_json, position, noise):
    intact = request([span(at=1_796_083_200)])
    whole = json.dumps(MessageToDict(intact)).encode() if is_json else intact.SerializeToString()
    try:
        calls = decode(Export(whole[:position] + noise + whole[position + 1 :], is_json)).calls
    except UndecodableError:
        return
    assert len(calls) <= 1
