"""When an SDK or OpenTelemetry moves its internals, the app runs as it would without us."""

import subprocess
import sys

import openai
import pytest
from openai._base_client import AsyncAPIClient, BaseClient, SyncAPIClient

import tokencurve
from tests.support.clients import HELLO, openai_client, simulated
from tokencurve.hooks import patching


def choices_in_stream():
    create = openai_client(simulated()).chat.completions.create
    return [chunk.choices[0] for chunk in create(model="gpt-5", messages=HELLO, stream=True)]


def warnings(caplog):
    return [record.message for record in caplog.records if record.name == "tokencurve"]


@pytest.mark.parametrize("owner", [SyncAPIClient, AsyncAPIClient])
def test_a_moved_method_leaves_the_whole_sdk_unpatched(server, monkeypatch, caplog, owner):
    monkeypatch.setattr(BaseClient, "_process_response", owner._process_response, raising=False)
    monkeypatch.delattr(owner, "_process_response")
    originals = (openai.OpenAI.request, openai.AsyncOpenAI.request)
    for _ in range(2):
        tokencurve.instrument(endpoint=server.url)
    assert choices_in_stream()
    assert (openai.OpenAI.request, openai.AsyncOpenAI.request) == originals
    [warning] = warnings(caplog)
    assert "_process_response is missing" in warning
    assert [call.input_tokens for call in server.calls()] == [None]  # seen in httpx, but not asked


def test_a_method_that_is_no_longer_called_leaks_no_chunk(server, monkeypatch):
    unpatched = SyncAPIClient._process_response
    monkeypatch.setattr(openai.OpenAI, "_process_response", unpatched, raising=False)
    tokencurve.instrument(endpoint=server.url)
    assert choices_in_stream()
    assert [call.input_tokens for call in server.calls()] == [2]


def test_a_moved_module_is_named_in_the_log(sink, caplog):
    patching.apply([patching.ModulePatches("openai._gone", (), required_by="openai")])
    [warning] = warnings(caplog)
    assert "openai._gone is missing" in warning


def test_opentelemetrys_private_names_are_not_needed(server):
    script = f"""
import opentelemetry.sdk.trace.export
from opentelemetry import context
del context._SUPPRESS_INSTRUMENTATION_KEY
import tokencurve
tokencurve.instrument(endpoint={server.url!r})
tokencurve.record(model="m", input_tokens=1, output_tokens=0)
assert tokencurve.flush()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(server.calls()) == 1
