import pytest

from tokencurve.core import attributes, clock
from tokencurve.hooks import uncounted
from tokencurve.hooks.uncounted import report_uncounted


@pytest.fixture(autouse=True)
def nothing_sent_yet(monkeypatch):
    monkeypatch.setattr(uncounted, "_sent", {})


def sent(sink):
    return [
        pair.value.string_value
        for span in sink.spans()
        for pair in span.attributes
        if pair.key == attributes.UNCOUNTED_NAME
    ]


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/v1/rerank?key=MARKER#MARKER", "/v1/rerank"),
        ("/v1/images/upscales/", "/v1/images/upscales"),
        ("/v1/vector_stores/vs_68ab3/search", "/v1/vector_stores/{id}/search"),
        ("/v1/files/file-abc", "/v1/files/{id}"),
        ("/v1beta/models/veo-3.0:predictLongRunning", "/v1beta/models/{id}:predictLongRunning"),
        ("/v1/projects/acme/locations/global", "/v1/projects/{id}/locations/{id}"),
        ("/model/arn:aws:bedrock:us-east-1:123/start-job", "/model/{id}/start-job"),
        ("/ask/what%20is%20MARKER/ann@example.com", "/ask/{id}/{id}"),
        ("/a" * 500, "/a" * 10),
    ],
)
def test_an_endpoint_is_named_without_its_ids_or_query(sink, caplog, path, shown):
    report_uncounted(method="post", host="api.example.com", path=path)
    assert sent(sink) == [f"POST api.example.com{shown}"]
    assert "MARKER" not in caplog.text
    assert sink.calls() == []


def test_a_repeat_is_sent_once_an_hour_and_logged_once(sink, caplog, monkeypatch):
    start_ns = clock.now_ns()
    for minutes in (0, 1, 59, 61, 62):
        monkeypatch.setattr(clock, "now_ns", lambda at=start_ns + minutes * 60 * 10**9: at)
        report_uncounted("OpenAI video")
    assert sent(sink) == ["OpenAI video"] * 2
    assert caplog.text.count("OpenAI video is billed but not counted") == 1


def test_endless_endpoints_are_a_bounded_number_of_entries(sink):
    for number in range(500):
        report_uncounted(method="POST", host=f"host{number}.example.com", path="/run")
    names = sent(sink)
    assert (len(names), names[-1]) == (51, "further endpoints")


def test_it_is_silent_without_instrument(caplog):
    report_uncounted("OpenAI video")
    assert not caplog.text
