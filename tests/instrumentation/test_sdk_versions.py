"""Older SDKs and frameworks, each in a pinned environment that is kept inside this one."""

import os
import subprocess

import httpx2
import pytest

from tests.support.clients import served, simulated
from tests.support.pinned import FOLDER, python_with
from tests.support.servers import ROOT

pytestmark = pytest.mark.slow

INTERACTION = {
    "status": "completed",
    "usage": {"total_input_tokens": 100, "total_output_tokens": 9},
}


def every_api():
    provider = simulated()

    def respond(request):
        if request.url.path.endswith("/interactions"):
            return httpx2.Response(200, json=INTERACTION)
        return provider.handle_request(request)

    return httpx2.MockTransport(respond)


@pytest.mark.parametrize(
    ("pins", "app", "styles"),
    [("oldest", "sdks_app", 16), ("middle", "sdks_app", 19), ("frameworks", "frameworks_app", 20)],
)
def test_each_call_is_counted_once_in_its_session(server, pins, app, styles):
    env = {
        "PYTHONPATH": str(ROOT / "instrumentation"),
        "TOKENCURVE_HOME": os.environ["TOKENCURVE_HOME"],
        "TOKENCURVE_ENDPOINT": server.url,
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
    }
    with served(every_api()) as url:
        command = [python_with(pins), FOLDER / f"{app}.py", url]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "tokencurve:" not in done.stderr
    names = done.stdout.splitlines()
    assert len(names) == styles
    calls = [(c.session_id, c.input_tokens, bool(c.output_tokens)) for c in server.calls()]
    assert calls == [(name, 100, True) for name in names]
