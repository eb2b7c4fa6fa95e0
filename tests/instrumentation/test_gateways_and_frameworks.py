"""LiteLLM and agent frameworks, in a pinned environment, store just the calls that a model saw."""

import json
import os
import re
import subprocess

import httpx2
import pytest

from tests.support import wire
from tests.support.clients import aws_event, simulated
from tests.support.offline import OFFLINE
from tests.support.pinned import FOLDER, python_with
from tests.support.servers import ROOT
from tests.support.wire import Answer, Scripted, document

pytestmark = pytest.mark.slow


def calling_a_tool(stream):
    use = {"toolUseId": "t1", "name": "weather"}
    if not stream:
        message = {"role": "assistant", "content": [{"toolUse": use | {"input": {}}}]}
        reply = json.loads(wire.converse("", False).pieces[0])
        return document(reply | {"output": {"message": message}, "stopReason": "tool_use"})
    start, _, stop, _, usage = wire.converse("", True).pieces
    frames = [
        start,
        aws_event("contentBlockStart", {"contentBlockIndex": 0, "start": {"toolUse": use}}),
        aws_event(
            "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{}"}}}
        ),
        stop,
        aws_event("messageStop", {"stopReason": "tool_use"}),
        usage,
    ]
    return Answer(frames, wire.AWS_EVENTS)


class Model:
    """Speaks every format, and notes the session and the input tokens of each call it bills."""

    def __init__(self):
        self.billed, self.refused, self.simulated = [], set(), simulated()

    def __call__(self, path, content):
        name = re.search("<<(.*?)>>", content.decode())[1]
        if name.endswith("refused") and name not in self.refused:
            self.refused.add(name)
            return document({"error": {"type": "api_error", "message": "busy"}}, 503)
        answer, input_tokens = self._answer(path, content), 100
        if answer is None:
            request = httpx2.Request("POST", f"http://model{path}", content=content)
            response = self.simulated.handle_request(request)
            answer = Answer([response.read()], response.headers["content-type"])
            counted = rb'(?:input_tokens|prompt_tokens|promptTokenCount)": ?(\d+)'
            input_tokens = int(re.search(counted, response.content)[1])
        self.billed.append((name, input_tokens))
        return answer

    def _answer(self, path, content):
        request = json.loads(content)
        stream = request.get("stream") or path.endswith("-stream")
        if "/converse" in path:
            wants_tool = "toolConfig" in request and b"toolResult" not in content
            return calling_a_tool(stream) if wants_tool else wire.converse("hi", stream)
        if path == "/v1/responses":
            return wire.openai_response("hi", stream)
        if path == "/api/chat":
            return wire.ollama_chat("hi", stream)
        if path.endswith("/chat/completions") and request["model"] != "gpt-5":
            return wire.openai_chat("hi", stream)
        return None


def test_each_stores_exactly_the_calls_that_the_model_saw(server):
    model = Model()

    def answer(path, content):
        return document({}, 404) if path == "/api/show" else model(path, content)

    with Scripted(answer) as provider:
        env = OFFLINE | {
            "PYTHONPATH": str(ROOT / "instrumentation"),
            "TOKENCURVE_HOME": os.environ["TOKENCURVE_HOME"],
            "TOKENCURVE_ENDPOINT": server.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": provider.url,
            "OLLAMA_API_BASE": provider.url,
        }
        command = [python_with("gateways"), FOLDER / "gateways_app.py", provider.url]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    [warning] = re.findall("tokencurve: .*", done.stderr)
    assert "LiteLLM's Rust client" in warning
    names = done.stdout.splitlines()
    assert len(names) == 56
    assert model.billed.pop()[0] == "from Rust"
    assert {name for name, _ in model.billed} == set(names)
    assert len(model.billed) == len(names) + 8  # each agent on Bedrock calls its tool once
    calls = sorted(server.calls(), key=lambda call: call.start_us)
    assert [(call.session_id, call.input_tokens) for call in calls] == model.billed
    assert all(call.output_tokens and not call.error for call in calls)
