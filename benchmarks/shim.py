"""What the shim costs an app. Nothing here leaves loopback.

    python -m benchmarks.shim [overhead] [other] [start] [burst]

overhead: CPU added to a call, export included, beside the floor: one bare OpenTelemetry span,
    exported. Real SDK clients on mock transports, in alternating blocks with the shim on and off.
other: CPU added to an HTTP request that is no model call. The library's own sending is left out,
    since its noise is larger than what is measured.
start: `import tokencurve` plus instrument(), with the SDKs already imported.
burst: 100,000 calls against a collector that takes half a second to answer (Linux only).
"""

import asyncio
import base64
import gc
import inspect
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median, quantiles
from unittest.mock import Mock, patch

import aiohttp
import anthropic
import botocore.endpoint
import botocore.session
import httpx
import httpx2
import openai
import requests
from google import genai
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import tokencurve

PAIRS, BLOCK_SECONDS = 12, 0.1
CHUNKS, INPUT_TOKENS = 500, 4321
BURST_CALLS, SLOW_SECONDS = 100_000, 0.5


class Collector:
    """In another process, so that its CPU is not ours. Counts the spans that carry the usage."""

    def __init__(self, delay_seconds=0.0):
        self.counted = counted = multiprocessing.Value("q", 0)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                traces = TracesData.FromString(self.rfile.read(int(self.headers["Content-Length"])))
                time.sleep(delay_seconds)
                scopes = [scope for each in traces.resource_spans for scope in each.scope_spans]
                values = (a.value for s in scopes for span in s.spans for a in span.attributes)
                with counted.get_lock():
                    counted.value += sum(value.int_value == INPUT_TOKENS for value in values)
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            fork = multiprocessing.get_context("fork")
            fork.Process(target=server.serve_forever, daemon=True).start()


class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks):
        self.chunks = chunks

    def __iter__(self):
        yield from self.chunks

    async def __aiter__(self):
        for chunk in self.chunks:
            yield chunk


def http_client(whole, events, stream, is_async):
    kind = "text/event-stream" if stream else "application/json"
    chunks = [*map(server_sent, events)] if stream else [json.dumps(whole).encode()]
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers={"content-type": kind}, stream=Chunks(chunks))
    )
    return (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def history(texts, image, image_block):
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    if image:
        turns[-1]["content"] = [image_block(base64.b64encode(image).decode())]
    return turns


def openai_call(texts, image, stream, is_async):
    """The shim asks for the stream's usage and hides it, as it does by default."""
    head = {"id": "c1", "created": 1, "model": "gpt-5"}
    usage = {"usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": CHUNKS}}
    whole = head | usage | {"choices": [{"index": 0, "message": {"content": "word " * 100}}]}
    piece = head | {"choices": [{"index": 0, "delta": {"content": "word "}}], "usage": None}
    events = [*[piece] * CHUNKS, head | usage | {"choices": []}]
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    client = kind(api_key="unused", http_client=http_client(whole, events, stream, is_async))
    messages = history(
        texts,
        image,
        lambda data: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
    )
    return lambda: client.chat.completions.create(model="gpt-5", messages=messages, stream=stream)


def anthropic_call(texts, image, stream, is_async):
    head = {"id": "m1", "model": "m", "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}
    whole = head | {"content": [{"type": "text", "text": "word " * 100}]}
    delta = {"type": "text_delta", "text": "word "}
    events = [
        {"type": "message_start", "message": head | {"content": []}},
        *[{"type": "content_block_delta", "index": 0, "delta": delta}] * CHUNKS,
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": CHUNKS}},
        {"type": "message_stop"},
    ]
    kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    client = kind(api_key="unused", http_client=http_client(whole, events, stream, is_async))
    source = {"type": "base64", "media_type": "image/png"}
    messages = history(texts, image, lambda d: {"type": "image", "source": source | {"data": d}})
    return lambda: client.messages.create(model="m", max_tokens=9, messages=messages, stream=stream)


def gemini_call(texts, image, stream, is_async):
    def reply(text):
        candidates = [{"content": {"role": "model", "parts": [{"text": text}]}}]
        return {"candidates": candidates, "usageMetadata": {"promptTokenCount": INPUT_TOKENS}}

    http = http_client(reply("word " * 100), [reply("word ")] * CHUNKS, stream, is_async)
    option = "httpx_async_client" if is_async else "httpx_client"
    client = genai.Client(api_key="unused", http_options={option: http})
    contents = [
        {"role": ("user", "model")[n % 2], "parts": [{"text": text}]}
        for n, text in enumerate(texts)
    ]
    if image:
        contents[-1]["parts"] = [{"inline_data": {"mime_type": "image/png", "data": image}}]
    config = {"automatic_function_calling": {"disable": True}}

    def call():
        models = (client.aio if is_async else client).models
        generate = models.generate_content_stream if stream else models.generate_content
        return generate(model="gemini-3.6-flash", contents=contents, config=config)

    return call


def repeated(call, stream, is_async):
    def run(count):
        for _ in range(count):
            reply = call()
            for _ in reply if stream else ():
                pass

    async def run_async(count):
        for _ in range(count):
            reply = await call()
            if stream:
                async for _ in reply:
                    pass

    return (lambda count: asyncio.run(run_async(count))) if is_async else run


def cpu_us(run, count, flush=tokencurve.flush):
    gc.collect()
    began = time.process_time()
    run(count)
    flush()
    return (time.process_time() - began) * 1e6 / count


def floor_us(collector):
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{collector.url}/v1/traces", headers={})
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer, values = provider.get_tracer("floor"), {f"gen_ai.n{n}": n for n in range(15)}
    call = openai_call(["hi"], None, False, False)

    def traced():
        with tracer.start_as_current_span("chat", attributes=values):
            call()

    bare, on = repeated(call, False, False), repeated(traced, False, False)
    added = [cpu_us(on, 200, provider.force_flush) - cpu_us(bare, 200) for _ in range(PAIRS)]
    provider.shutdown()
    return median(added)


def compare(run, collector):
    run(2)
    count = max(2, int(BLOCK_SECONDS * 1e6 / cpu_us(run, 2)))
    collector.counted.value, bare, added = 0, [], []
    for pair in range(PAIRS):
        took = {}
        for is_on in (True, False) if pair % 2 else (False, True):
            if is_on:
                tokencurve.instrument(endpoint=collector.url)
            took[is_on] = cpu_us(run, count)
            tokencurve.uninstrument()
        bare.append(took[False])
        added.append(took[True] - took[False])
    assert collector.counted.value == count * PAIRS, "a call was lost, or a bare one counted"
    return median(bare), quantiles(added)


def overhead():
    collector = Collector()
    short, long = (
        [f"{n} {'report value ' * words}" for n in range(count)]
        for count, words in ((3, 20), (201, 150))
    )
    cases = {
        "3 messages": (short, None, False),
        "201 messages": (long, None, False),
        f"{CHUNKS} chunks": (short, None, True),
        "10 MB image": (short, os.urandom(10**7), False),
    }
    gc.freeze()  # or collecting the SDKs' own classes would swamp the difference
    floor = floor_us(collector)
    print(f"floor: {floor:.0f} µs\n{'':36}bare µs  added µs (quartiles)  x floor  of bare")
    for make in (openai_call, anthropic_call, gemini_call):
        sdk = make.__name__.removesuffix("_call")
        for is_async in (False, True):
            for case, (texts, image, stream) in cases.items():
                run = repeated(make(texts, image, stream, is_async), stream, is_async)
                bare, (low, added, high) = compare(run, collector)
                name = f"{sdk} async, {case}" if is_async else f"{sdk}, {case}"
                spread = f"({low:.0f} to {high:.0f})"
                print(
                    f"{name:34}{bare:9.0f}{added:8.0f} {spread:18}{added / floor:5.1f}"
                    f"{added / bare:9.1%}"
                )


def unsent_requests(method, urls):
    """For each library: a client, the method that is hooked, and the arguments of each call."""
    for library in (httpx, httpx2):
        arguments = [(library.Request(method, url),) for url in urls]
        for client in (library.Client(), library.AsyncClient()):
            yield client, "_send_handling_auth", arguments
    yield requests.Session(), "send", [(requests.Request(method, url).prepare(),) for url in urls]
    yield Mock(aiohttp.ClientSession), "_request", [(method, url) for url in urls]
    operation = botocore.session.get_session().get_service_model("s3").operation_model("PutObject")
    endpoint = botocore.endpoint.Endpoint("http://127.0.0.1", "s3", None)
    yield endpoint, "make_request", [(operation, {"method": method, "url": url}) for url in urls]


def hook_us(client, name, arguments, collector):
    owner = client.__class__
    is_async = inspect.iscoroutinefunction(getattr(owner, name))

    async def send_nothing(*_):
        pass

    def run(_):
        send = getattr(owner, name)
        for each in arguments:
            send(client, *each)

    async def run_async():
        send = getattr(owner, name)
        for each in arguments:
            await send(client, *each)

    timed = (lambda _: asyncio.run(run_async())) if is_async else run
    added = []
    with patch.object(owner, name, send_nothing if is_async else lambda *_: None):
        for _ in range(PAIRS):
            bare = cpu_us(timed, len(arguments))
            tokencurve.instrument(endpoint=collector.url)
            added.append(cpu_us(timed, len(arguments)) - bare)
            tokencurve.uninstrument()
    return median(added)


def other():
    """Every URL differs, so that no cache helps. The near cases share a word with a model's API."""
    collector = Collector()
    cases = {
        "GET": ("GET", "https://shop{}.example.com/api/v2/orders/81723?expand=lines"),
        "POST": ("POST", "https://shop{}.example.com/api/v2/orders/81723/refunds"),
        "near GET": ("GET", "https://docs{}.example.com/api/v2/teams/17/files/81723"),
        "near POST": ("POST", "https://chat{}.example.com/api/v2/rooms/81723/messages"),
    }
    gc.freeze()
    added = defaultdict(list)
    for method, url in cases.values():
        for client, name, arguments in unsent_requests(method, [*map(url.format, range(5000))]):
            library = client.__class__.__module__.partition(".")[0]
            label = f"{library} {client.__class__.__name__}"
            added[label].append(hook_us(client, name, arguments, collector))
    print(f"{'added µs':24}" + "".join(f"{case:>11}" for case in cases))
    for label, figures in added.items():
        print(f"{label:24}" + "".join(f"{each:11.1f}" for each in figures))


def start():
    script = """
import time, openai, anthropic, google.genai
began = time.process_time()
import tokencurve; tokencurve.instrument()
print((time.process_time() - began) * 1e3)
"""
    collector = Collector()
    runs = [run_app(script, collector) for _ in range(5)]
    print(f"import and instrument(): {median(map(float, runs)):.0f} ms of CPU")


def burst():
    """record() is the fastest way to end calls, so the hardest on the queue."""
    script = f"""
import re, threading, time, tokencurve
tokencurve.instrument()
began = time.perf_counter()
for number in range(1, {BURST_CALLS} + 1):
    tokencurve.record(model="gpt-5", input_tokens={INPUT_TOKENS}, output_tokens=0)
    if number % {BURST_CALLS // 5} == 0:
        peak_mb = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
        print(f"{{number:7,}} calls: peak {{peak_mb}} MB, {{threading.active_count()}} threads")
print(f"made in {{time.perf_counter() - began:.1f}} s")
tokencurve.flush(600)
print(f"delivered in {{time.perf_counter() - began:.1f}} s")
"""
    collector = Collector(SLOW_SECONDS)
    print(run_app(script, collector), end="")
    print(f"burst: {collector.counted.value:,} of {BURST_CALLS:,} arrived")


def run_app(script, collector):
    env = os.environ | {"TOKENCURVE_ENDPOINT": collector.url}
    return subprocess.check_output([sys.executable, "-c", script], env=env, text=True)


if __name__ == "__main__":
    parts = {"overhead": overhead, "other": other, "start": start, "burst": burst}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"TOKENCURVE_HOME": home, "no_proxy": "127.0.0.1"}
        for part in sys.argv[1:] or parts:
            parts[part]()
