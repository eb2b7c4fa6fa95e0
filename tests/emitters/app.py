"""An app under other tools' instrumentations: app.py COLLECTOR_URL SERVICE...

Each service names its tools, such as `ours+official`, and runs in a process of its own.
"""

import os
import sys
from contextlib import nullcontext, suppress
from importlib import import_module

import anthropic
import openai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import tokencurve
from tests.support.clients import Canned, anthropic_client, event, openai_client

INSTRUMENTORS = {
    "openinference": "openinference.instrumentation.openai",
    "traceloop": "opentelemetry.instrumentation.openai",
    "official": "opentelemetry.instrumentation.genai.openai",
}
SECRET = "zebracrossing"
ASK = {"messages": [{"role": "user", "content": SECRET}]}
REPLY = {"role": "assistant", "content": SECRET}


def call_openai():
    def completion(number):
        usage = {
            "prompt_tokens": 1000 * number,
            "prompt_tokens_details": {"cached_tokens": 512},
            "completion_tokens": 100 * number,
            "completion_tokens_details": {"reasoning_tokens": 64},
            "total_tokens": 1100 * number,
        }
        return {"id": f"chatcmpl-{number}", "created": 1, "model": "gpt-5", "usage": usage}

    choice = {"index": 0, "finish_reason": "stop"}
    plain = completion(1) | {"object": "chat.completion", "choices": [choice | {"message": REPLY}]}
    last = completion(2) | {"object": "chat.completion.chunk", "choices": []}
    first = last | {"usage": None, "choices": [choice | {"delta": REPLY}]}
    chat = openai_client(Canned(plain, [event(first), event(last), b"data: [DONE]\n\n"])).chat
    chat.completions.create(model="gpt-5", **ASK)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    list(chat.completions.create(model="gpt-5", **ASK, **options))

    message = f"This model's maximum context length is 2500 tokens. {SECRET}"
    refusal = Canned({"error": {"message": message, "code": "context_length_exceeded"}}, status=400)
    with suppress(openai.BadRequestError):
        openai_client(refusal).chat.completions.create(model="gpt-5", **ASK)


def call_anthropic():
    usage = {
        "input_tokens": 19,
        "cache_read_input_tokens": 39_000,
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_5m_input_tokens": 600, "ephemeral_1h_input_tokens": 400},
        "output_tokens": 136,
    }
    model = "claude-haiku-4-5"
    message = {"type": "message", "role": "assistant", "model": model, "content": []}
    passes = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500},
        {"type": "message", "input_tokens": 23_000, "output_tokens": 1000},
    ]
    compacted = {"input_tokens": 23_000, "output_tokens": 1000, "iterations": passes}
    stream = [
        {"type": "message_start", "message": message | {"id": "msg_2", "usage": usage}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    replies = Canned(message | {"id": "msg_1", "usage": compacted}, list(map(event, stream)))
    client, ask = anthropic_client(replies), {"model": model, "max_tokens": 1000, **ASK}
    client.beta.messages.create(**ask)
    list(client.messages.create(**ask, stream=True))

    text = f"prompt is too long: 210000 tokens > 200000 maximum {SECRET}"
    refusal = {"type": "error", "error": {"type": "invalid_request_error", "message": text}}
    with suppress(anthropic.BadRequestError):
        anthropic_client(Canned(refusal, status=400)).messages.create(**ask)


def run(url, service):
    tools = service.split("+")
    provider = TracerProvider(resource=Resource({"service.name": service}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    trace.set_tracer_provider(provider)
    for tool in tools:
        if tool == "ours":
            tokencurve.instrument(service=service, endpoint=url)
        elif tool in INSTRUMENTORS:
            import_module(INSTRUMENTORS[tool]).OpenAIInstrumentor().instrument()
    session = tokencurve.session("chat") if "ours" in tools else nullcontext()
    request = trace.get_tracer("app").start_as_current_span("request")
    with session, request if "traced" in tools else nullcontext():
        call_anthropic() if "anthropic" in tools else call_openai()
    provider.shutdown()
    assert "ours" not in tools or tokencurve.flush()


if __name__ == "__main__":
    url, *services = sys.argv[1:]
    for service in services:  # forked, since importing the SDKs takes seconds
        if not os.fork():
            run(url, service)
            break
        assert os.wait()[1] == 0, service
