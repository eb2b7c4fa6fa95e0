"""Calls keep their session in agent, web and task frameworks, which are in a pinned environment."""

import json
import os
import subprocess
from collections import Counter

import httpx2
import pytest

from tests.support.clients import event, served
from tests.support.pinned import FOLDER, python_with
from tests.support.servers import ROOT, eventually

pytestmark = pytest.mark.slow

MARKER = "zebracrossing"


def respond(request):
    """Calls the first tool that it is offered, once. The model named "failing" is refused."""
    asked = json.loads(request.content)
    if asked["model"] == "failing":
        return httpx2.Response(400, json={"error": {"message": MARKER}})
    message = {"role": "assistant", "content": MARKER}
    if asked.get("tools") and asked["messages"][-1]["role"] == "user":
        tool = asked["tools"][0]["function"]
        arguments = json.dumps(dict.fromkeys(tool["parameters"].get("properties", ()), MARKER))
        called = {"name": tool["name"], "arguments": arguments}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": called}]
    part = "delta" if asked.get("stream") else "message"
    reply = {
        "id": os.urandom(8).hex(),
        "object": "chat.completion",
        "created": 1,
        "model": asked["model"],
        "choices": [{"index": 0, part: message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10},
    }
    if asked.get("stream"):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, content=event(reply), headers=headers)
    return httpx2.Response(200, json=reply)


@pytest.fixture(scope="module")
def python():
    return python_with("sessions")


@pytest.fixture
def model_url():
    with served(httpx2.MockTransport(respond)) as url:
        yield url


@pytest.fixture
def env(server, home):
    yield {
        "PYTHONPATH": str(ROOT / "instrumentation"),
        "TOKENCURVE_HOME": str(home),
        "TOKENCURVE_ENDPOINT": server.url,
        "LANGSMITH_TRACING": "false",
    }
    kept = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert MARKER.encode() not in b"".join([*server.bodies, *kept])


def run(*command, env):
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "tokencurve:" not in done.stderr
    assert MARKER not in done.stderr
    return done.stdout.splitlines()


def test_an_agent_frameworks_own_names_are_used(python, server, model_url, env):
    *_, generated_id = run(python, FOLDER / "agent_names_app.py", model_url, MARKER, env=env)

    def names(service):
        own = [call for call in server.calls() if call.series.service == service]
        return {(call.series.request_model, call.session_id, call.series.agent) for call in own}

    everywhere = {("in-session", "mine", "support"), ("outside", None, None)}
    assert names("langgraph") == everywhere | {
        ("tools", "t1", "support"),
        ("in-tool", "t1", "support"),
        ("stream", "t2", "support"),
        ("task-0", "0", "support"),
        ("task-1", "1", "support"),
        ("async-stream", "t3", "support"),
        ("nested", "t5", "inner"),
        ("failing", "t6", "support"),
        ("router", "t7", None),
        ("unnamed", "t7", None),
        ("in-node", "t8", "planner"),
        ("in-subgraph", "t8", "writer"),
        ("unnamed", "t9", "researcher"),
        ("named-node", "t9", "support"),
    }
    assert names("pydantic_ai") == everywhere | {
        ("tools", "c1", "support"),
        ("in-tool", "c1", "support"),
        ("continued", "c1", "billing"),
        ("stream", "c2", "support"),
        ("events", "c3", "support"),
        ("rebuilt", None, "support"),
        ("rebuilt-named", "c4", "support"),
        ("generated", generated_id, "support"),
        ("failing", "c6", "support"),
    }
    assert names("traced_agents_sdk") == names("agents_sdk")
    assert names("agents_sdk") == everywhere | {
        ("triage", "s1", "triage"),
        ("handed-off", "s1", "support"),
        ("tools", "s2", "support"),
        ("as-tool", "s2", "expert"),
        ("stream", "s3", "support"),
        ("beside-stream", None, None),
        ("hosted", "conv_1", "support"),
        ("sync", "g1", "support"),
        ("in-trace", "g2", "support"),
        ("unnamed", None, "support"),
        ("failing", "s5", "support"),
        ("after-failure", None, None),
    }


def test_a_web_request_keeps_its_session_to_the_end_of_its_stream(python, server, model_url, env):
    requests = run(python, FOLDER / "web_app.py", model_url, MARKER, env=env)
    assert len(requests) == 21
    stored = Counter((call.series.model, call.session_id or "none") for call in server.calls())
    assert stored == Counter([(chat, chat) for chat in requests] * 2)


@pytest.mark.parametrize("pool", [("--pool=solo",), ("--concurrency=1", "--max-tasks-per-child=3")])
def test_a_celery_task_is_in_the_session_of_its_sender(
    python, server, model_url, env, tmp_path, pool
):
    (queue := tmp_path / "queue").mkdir()
    env |= {"QUEUE_FOLDER": str(queue), "MODEL_URL": model_url, "SAID": MARKER}
    run(python, FOLDER / "celery_app.py", env=env)
    command = [python, "-m", "celery", "-A", "celery_app", "worker", *pool, "--loglevel=critical"]
    command += ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    with subprocess.Popen(command, env=env, cwd=FOLDER) as worker:
        try:
            eventually(lambda: len(server.calls()) >= 5)
        finally:
            worker.terminate()
    stored = {
        c.series.request_model: (c.session_id, c.series.strategy, c.tags) for c in server.calls()
    }
    assert stored == {
        **dict.fromkeys(
            ("first", "sent-by-task", "failing"), ("chat-1", "replay", '{"user":"u7"}')
        ),
        "tagged": (None, None, '{"feature":"title"}'),
        "outside": (None, None, None),
    }


def test_gevent_may_patch_after_instrument_as_it_does_under_run(python, server, env):
    code = """
import tokencurve; tokencurve.instrument()
from gevent import monkey; monkey.patch_all()
import gevent, subprocess
ask = lambda chat: tokencurve.session(chat)(tokencurve.record)(model="m")
gevent.joinall([gevent.spawn(ask, chat) for chat in "ab"])
subprocess.run(["true"])
tokencurve.flush()
"""
    done = subprocess.run([python, "-c", code], env=env, capture_output=True, timeout=120)
    assert (done.stderr, [call.session_id for call in server.calls()]) == (b"", ["a", "b"])
