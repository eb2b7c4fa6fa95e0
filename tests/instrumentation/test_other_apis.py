"""Spend outside chat is counted where the reply has token counts, and else warned about."""

import json

import pytest

import tokencurve
from tests.support.clients import (
    Canned,
    anthropic_client,
    attributes_of,
    counts,
    event,
    gemini_client,
    openai_client,
)
from tokencurve.core import attributes

AUDIO = ("a.wav", b"RIFF")
IMAGE_USAGE = {
    "input_tokens": 50,
    "input_tokens_details": {"image_tokens": 40, "text_tokens": 10},
    "output_tokens": 1000,
}
IMAGE_PART = {
    "input_tokens": 50,
    "input_image_tokens": 40,
    "output_tokens": 1000,
    "output_image_tokens": 1000,
}
# Websockets are never opened: asking for one is what warns.
UNCOUNTED = {
    openai_client: [
        ("Assistants", lambda c: c.post("/threads/t1/runs", cast_to=object)),
        ("hosted agents", lambda c: c.post("/agents/sessions", cast_to=object)),
        ("speech", lambda c: c.audio.speech.create(input="hi", model="tts-1", voice="ash")),
        ("video", lambda c: c.post("/videos", cast_to=object)),
        ("fine-tuning", lambda c: c.fine_tuning.jobs.create(model="m", training_file="f")),
        ("Realtime", lambda c: c.realtime.client_secrets.create()),
        ("Live", lambda c: c.live.connect()),
    ],
    anthropic_client: [
        ("Managed Agents", lambda c: c.beta.sessions.create(agent="a", environment_id="e")),
    ],
    gemini_client: [
        ("Vertex batch", lambda c: c._api_client.request("post", "batchPredictionJobs", {})),
        ("cache storage", lambda c: c.caches.create(model="m", config={"contents": "hi"})),
        ("Veo", lambda c: c._api_client.request("post", "models/veo:predictLongRunning", {})),
        ("Live", lambda c: c.aio.live.connect(model="m")),
        ("Live", lambda c: c.aio.interactions.connect("i1")),
    ],
}


@pytest.mark.filterwarnings("ignore:.*experimental", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("make_client", "name", "use"),
    [(make_client, *row) for make_client, rows in UNCOUNTED.items() for row in rows],
)
def test_an_uncounted_surface_warns_once(server, caplog, make_client, name, use):
    client = make_client(Canned({}))
    use(client)
    tokencurve.instrument(endpoint=server.url)
    use(client)
    use(client)
    [warning] = [record.message for record in caplog.records if record.name == "tokencurve"]
    assert name in warning
    assert "not counted" in warning
    assert server.calls() == []


def test_making_a_batch_and_looking_at_it_warn_of_nothing(sink, caplog):
    openai_client(Canned({})).batches.create(completion_window="24h", endpoint="", input_file_id="")
    anthropic_client(Canned({})).messages.batches.create(requests=[])
    gemini = gemini_client(Canned({}))
    gemini.batches.create(model="m", src="files/f")
    openai_client(Canned({})).batches.retrieve("b1")
    anthropic_client(Canned({})).messages.batches.retrieve("b1")
    assert "tokencurve" not in caplog.text


def parts(sink):
    [span] = sink.spans()
    return json.loads(attributes_of(span).get(attributes.BILLED_PARTS, "[]"))


@pytest.mark.parametrize("style", ["generate", "streamed", "edit"])
def test_images_are_counted_by_kind_of_token(sink, style):
    reply, ask = {"usage": IMAGE_USAGE}, {"model": "gpt-image-2", "prompt": "hi"}
    if style == "streamed":
        reply = [event({"type": "image_generation.completed"} | reply)]
    images = openai_client(Canned(reply)).images
    if style == "edit":
        images.edit(**ask, image=("a.png", b"PNG"))
    else:
        list(images.generate(**ask, stream=style == "streamed"))
    assert parts(sink) == [IMAGE_PART]
    assert sink.calls()[0].series.model == "gpt-image-2"


def test_transcriptions_and_decisions_are_counted(sink):
    usage = {"input_tokens": 14, "input_token_details": {"audio_tokens": 10}, "output_tokens": 4}
    client = openai_client(Canned({"usage": usage}, {"usage": {"seconds": 3}}, {"usage": usage}))
    client.audio.transcriptions.create(model="gpt-4o-transcribe", file=AUDIO)
    assert parts(sink) == [{"input_tokens": 14, "input_audio_tokens": 10, "output_tokens": 4}]
    client.audio.transcriptions.create(model="whisper-1", file=AUDIO)
    client.decisions.create(model="gpt-5", input="hi", questions=[])
    gemini = gemini_client(Canned({"usage": {"total_input_tokens": 8}}))
    gemini.decisions.create(model="gemini-decision-1", input="hi", questions={})
    assert [(call.series.model, call.input_tokens) for call in sink.calls()] == [
        ("gpt-4o-transcribe", 14),
        ("whisper-1", None),
        ("gpt-5", 14),
        ("gemini-decision-1", 8),
    ]


def test_the_image_tool_is_billed_at_its_own_model(sink):
    reply = {
        "usage": {"input_tokens": 2000, "output_tokens": 30},
        "tool_usage": {"image_gen": IMAGE_USAGE, "web_search": {"num_requests": 0}},
        "tools": [{"type": "image_generation", "model": "gpt-image-2"}],
    }
    openai_client(Canned(reply)).responses.create(model="gpt-5", input="hi")
    assert parts(sink) == [reply["usage"], IMAGE_PART | {"model": "gpt-image-2"}]
    [call] = sink.calls()
    assert (counts(call), call.context_tokens) == ((2050, None, None, 1030, None), 2000)


@pytest.mark.parametrize(("model", "billed"), [("gemini-2.5-flash", 1), ("gemini-3.6-flash", 2)])
@pytest.mark.parametrize("style", ["whole", "streamed", "interaction"])
def test_search_grounding_is_billed_as_that_model_bills_it(sink, style, model, billed):
    grounded = {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b", ""]}}]}
    totals = {"modelVersion": model, "usageMetadata": {"promptTokenCount": 4}}
    tools = [{"type": "google_search", "count": 2}, {"type": "retrieval", "count": 5}]
    usage = {"total_input_tokens": 4, "grounding_tool_count": tools}
    if style == "whole":
        client = gemini_client(Canned(grounded | totals))
        client.models.generate_content(model=model, contents="hi")
    elif style == "streamed":
        client = gemini_client(Canned([event(grounded), event(grounded | totals), event(totals)]))
        list(client.models.generate_content_stream(model=model, contents="hi"))
    else:
        client = gemini_client(Canned({"model": model, "status": "completed", "usage": usage}))
        client.interactions.create(model=model, input="hi")
    assert parts(sink) == [{"input_tokens": 4, "web_searches": billed}]
