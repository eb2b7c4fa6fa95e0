"""The host app comes first, and its words stay with it."""

import subprocess
import sys

import openai
import pytest
import wrapt
from google import genai
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import tokencurve
from tests.support.clients import HELLO, gemini_client, openai_client, simulated
from tests.support.servers import ROOT
from tokencurve.core import guard
from tokencurve.core.fingerprint import Fingerprinter, load_key
from tokencurve.core.prompt import Prompt
from tokencurve.formats import openai_common
from tokencurve.hooks import patching


def chat(transport=None):
    return openai_client(transport or simulated()).chat.completions.create(
        model="gpt-5", messages=HELLO
    )


def test_instrument_loads_nothing_heavy_and_waits_for_the_sdk(server):
    script = f"""
import sys, tokencurve
tokencurve.instrument(endpoint={server.url!r})
heavy = {{"streamlit", "sqlalchemy", "genai_prices", "openai", "anthropic", "google.genai"}}
heavy |= {{"httpx", "httpx2", "requests", "urllib3", "aiohttp", "botocore", "websockets"}}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
from tests.support.clients import *
openai_client(simulated()).chat.completions.create(model="gpt-5", messages=HELLO)
client = anthropic_client(simulated())
client.messages.create(model="claude-haiku-4-5", max_tokens=1, messages=HELLO)
client = gemini_client(simulated())
client.models.generate_content(model="gemini-3.6-flash", contents="hi")
assert tokencurve.flush()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
    assert [call.series.provider for call in server.calls()] == [
        "openai",
        "anthropic",
        "gcp.gemini",
    ]


def test_instrumenting_twice_counts_once_and_uninstrument_restores(server):
    original = openai.OpenAI.request
    tokencurve.instrument(endpoint=server.url, service="first")
    tokencurve.instrument(endpoint=server.url, service="second", context_limits={"gpt-5": 900})
    chat()
    tokencurve.uninstrument()
    chat()
    assert openai.OpenAI.request is original
    assert [(c.series.service, c.context_limit) for c in server.calls()] == [("second", 900)]


@pytest.mark.parametrize("ours_first", [False, True])
def test_another_tools_wrappers_and_ours_both_work(server, monkeypatch, ours_first):
    seen = []

    def note(wrapped, _, args, kwargs):
        seen.append("request")
        return wrapped(*args, **kwargs)

    def plain_iterator(wrapped, _, args, kwargs):
        return map(type, wrapped(*args, **kwargs))

    if ours_first:
        tokencurve.instrument(endpoint=server.url)
    for owner, name, wrapper in (
        (openai.OpenAI, "request", note),
        (genai.models.Models, "generate_content_stream", plain_iterator),
    ):
        monkeypatch.setattr(owner, name, wrapt.FunctionWrapper(getattr(owner, name), wrapper))
    tokencurve.instrument(endpoint=server.url)
    chat()
    client = gemini_client(simulated())
    chunks = client.models.generate_content_stream(model="gemini-3.6-flash", contents="hi")
    assert (seen, list(chunks)) == (["request"], [genai.types.GenerateContentResponse])
    assert [call.input_tokens for call in server.calls()] == [2, 1]
    tokencurve.uninstrument()  # before the other tool's wrappers come off


def test_the_apps_own_tracing_neither_silences_us_nor_reaches_us(server, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "false")
    tracer = TracerProvider(sampler=ALWAYS_OFF).get_tracer("app")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor-key=secret")
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//user:pass@"))
    before = trace.get_tracer_provider()
    tokencurve.instrument(endpoint=server.url)
    with tracer.start_as_current_span("request") as outer:
        chat()

    [call] = server.calls()
    assert call.trace_id == outer.get_span_context().trace_id.to_bytes(16)
    assert call.series.service == "shop"
    assert not {"x-vendor-key", "proxy-authorization"} & set(map(str.lower, server.headers[0]))
    assert trace.get_tracer_provider() is before


def test_a_fault_of_ours_is_logged_once_and_the_call_goes_through(sink, monkeypatch):
    def broken(*_):
        raise KeyError("a word from the prompt")

    logged = []
    monkeypatch.setattr(openai_common, "read_usage", broken)
    monkeypatch.setattr(guard.logger, "warning", lambda form, text: logged.append(text))
    assert chat().usage.prompt_tokens == chat().usage.prompt_tokens == 2
    assert [call.input_tokens for call in sink.calls()] == [None, None]
    [line] = logged
    assert "KeyError" in line
    assert "a word" not in line


def test_an_sdk_that_has_moved_is_named_in_the_log(sink, caplog):
    gone = patching.Patch("OpenAI", "gone", lambda method: method)
    patching.apply([patching.ModulePatches("openai", (gone,))])
    assert "openai.OpenAI.gone is missing" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": "localhost:4418"},
        {"endpoint": "http://user:hunter2@localhost"},
        {"endpoint": "http://localhost:port"},
        {"token": "hunter2\r\nX: y"},
        {"context_limits": {"m": "8k"}},
        {"context_limits": 8192},
        {"context_limits": {"m": 10**12}},
    ],
)
def test_a_bad_option_raises_at_once(server, options):
    with pytest.raises(ValueError, match=r"must be|maps models") as raised:
        tokencurve.instrument(**{"endpoint": server.url} | options)
    assert "hunter2" not in str(raised.value)


def test_the_collector_is_found_through_config_toml(server, home):
    home.mkdir()
    (home / "config.toml").write_text(f'port = {server.server_port}\ntoken = "t0ken"')
    tokencurve.instrument()
    chat()
    assert len(server.calls()) == 1
    assert server.headers[0]["Authorization"] == "Bearer t0ken"


def test_a_fingerprint_ignores_cache_markers_but_not_the_key_or_any_letter():
    def pack(first, key=b"one"):
        messages = [{"role": "user", "content": first}, *[{"role": "user", "content": "x"}] * 300]
        return Fingerprinter(key).pack(Prompt("rules", None, messages))

    marked = [{"type": "text", "text": "hello", "cache_control": {"type": "ephemeral"}}]
    assert pack("hello") == pack(marked)
    assert len({pack("hello"), pack("hellp"), pack("hello", key=b"two")}) == 3
    assert len(pack("hello")) < 200


def test_the_fingerprint_key_is_lasting_and_private(home):
    assert load_key(home) == load_key(home)
    assert [(p.name, p.stat().st_mode & 0o777) for p in home.iterdir()] == [
        ("fingerprint.key", 0o600)
    ]
