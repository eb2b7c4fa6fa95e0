import json
import time

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from sqlalchemy import select

import tokencurve
from tests.support.commands import run
from tests.support.receiving import as_json, channel, export_over, running
from tests.support.servers import free_port
from tests.support.spans import body, exported, request, span
from tokencurve.hooks.uncounted import report_uncounted
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports import uncounted
from tokencurve_collector.store import schema

NOT_A_CALL = dict.fromkeys(
    ["operation", "provider", "request_model", "input_tokens", "output_tokens"]
)


@pytest.fixture
def collector(database_url):
    with running(database_url=database_url) as started:
        yield started


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by some hours."""

    def by(hours):
        then_ns = time.time_ns() + int(hours * 3600 * 10**9)
        monkeypatch.setattr(time, "time_ns", lambda: then_ns)

    return by


def http_span():
    return span(raw={"url.path": "/oauth/token", "device.model": "x"}, **NOT_A_CALL)


def foreign_span(**given):
    return span(raw={"acme.prompt_tokens": 12, "acme.prompt": "MARKER"}, **NOT_A_CALL | given)


def logs(key, service="app"):
    built = ExportLogsServiceRequest()
    resource = built.resource_logs.add()
    resource.resource.attributes.add(key="service.name").value.string_value = service
    record = resource.scope_logs.add(scope={"name": "events"}).log_records.add()
    record.body.string_value = "MARKER"
    record.attributes.add(key=key).value.int_value = 5
    return built


def problems(database, **filters):
    with database.reading() as connection:
        found = uncounted.build(connection, Filters(**filters))
    return [finding.problem.partition(" (last seen")[0] for finding in found]


def rows(database):
    with database.reading() as connection:
        return connection.execute(select(schema.uncounted)).all()


def test_what_an_app_reports_is_shown_until_it_is_stale(server, database_url, wait):
    tokencurve.instrument(endpoint=server.url, service="studio")
    report_uncounted("OpenAI video")
    assert tokencurve.flush()
    stored = []
    for _ in range(2):  # the second collector gets a resend
        with running(database_url=database_url) as (post, database):
            post(b"".join(server.bodies))
            stored.append(rows(database))
            wait(3)
    assert stored[0] == stored[1]
    assert exported(database) == []
    status = run("status", "--database-url", database_url)
    assert "Uncounted Billed APIs that report no usage were used: OpenAI video in studio" in status
    assert "tokencurve.record()" in status
    assert (len(problems(database, service="studio")), problems(database, service="x")) == (1, [])
    wait(8 * 24)
    assert problems(database) == []
    database.close()


def test_ordinary_telemetry_is_a_finding_only_until_its_service_gives_a_call(collector):
    post, database = collector
    post(body([http_span()], scope="otelhttp"))
    post(logs("status").SerializeToString(), "logs")
    [problem] = problems(database)
    assert problem.startswith("Telemetry arrives from senders that have never given a model call")
    post(body([span()]))
    post(body([http_span()], scope="another"))
    assert problems(database) == []


@pytest.mark.parametrize("is_json", [False, True])
def test_unreadable_spans_are_named_beside_another_scopes_calls(collector, wait, is_json):
    post, database = collector
    sent = request([http_span(), foreign_span()], scope="acme")
    post(body([span()]))
    if is_json:
        post(as_json(sent), content_type="application/json")
    else:
        post(sent.SerializeToString())
    assert problems(database) == ["Spans that look like model calls could not be read: acme in app"]
    assert "MARKER" not in repr(rows(database))
    wait(2)
    assert len(problems(database)) == 1
    post(body([span()]))  # the service goes on, and those spans have stopped
    assert problems(database) == []


def test_a_scope_that_starts_to_give_calls_is_mended_and_can_break_again(collector, wait):
    post, database = collector
    post(body([foreign_span()], scope="acme"))
    post(body([span()], scope="acme"))
    assert problems(database) == []
    wait(2)
    post(body([foreign_span()], scope="acme"))
    assert len(problems(database)) == 1


def test_an_agents_span_that_repeats_usage_is_no_finding(collector):
    post, database = collector
    post(body([span()]))
    post(body([span(operation="invoke_agent")], scope="agents"))
    post(body([span(raw={"openinference.span.kind": "CHAIN"}, operation=None)], scope="chains"))
    assert problems(database) == []


def test_a_refused_span_is_named_even_beside_good_calls(collector):
    post, database = collector
    post(body([span(), span(input_tokens=-1)], scope="acme"))
    assert problems(database) == ["Spans with bad values were refused: acme in app"]


def test_logs_with_usage_are_named_unless_calls_come_beside_them():
    port = free_port()
    with running(grpc_port=port) as (post, database), channel(port) as link:
        post(logs("input_tokens", "a").SerializeToString(), "logs")
        post(as_json(logs("input_token_count", "b")), "logs", content_type="application/json")
        export_over(link, "logs")(logs("gen_ai.usage.output_tokens", "c").SerializeToString())
        post(body([http_span()], "a", "otelhttp"))
        assert post(b"\xff", "logs").status_code == 200
        for service in "abc":
            assert problems(database, service=service) == [
                "Logs with token counts were dropped, since only traces are read: "
                f"events in {service}"
            ]
        assert "MARKER" not in repr(rows(database))
        post(body([span()], "a", "traces"))
        assert problems(database, service="a") == []


def test_calls_without_usage_are_named_by_service_and_model(collector):
    post, database = collector
    nothing = {"input_tokens": None, "output_tokens": None}
    spans = [span(), span(**nothing, error="http_429"), span(**nothing, request_model="llama")]
    post(body([*spans, span(**nothing), span(**nothing)]))
    assert problems(database) == [
        "Calls ended without their full usage: 2 calls to gpt-4o-mini in app; "
        "1 call to llama in app."
    ]


def test_endless_senders_fill_neither_the_table_nor_the_page(collector):
    post, database = collector
    post(body([foreign_span()], scope="acme"))
    post(b"".join(body([http_span()], f"service{n}", "otelhttp") for n in range(300)))
    assert len(rows(database)) == 201
    with database.reading() as connection:
        _, many = uncounted.build(connection, Filters())
    assert many.problem.endswith("; and 195 more.")


def test_ignored_traffic_is_forgotten_and_stays_away(collector, home):
    post, database = collector
    sent = body([http_span()], "web", "otelhttp") + body([foreign_span()], scope="acme")
    post(sent)
    assert len(problems(database)) == 2
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(f"ignore_uncounted = {json.dumps(['web', 'acme'])}")
    post(sent)
    assert problems(database) == []
