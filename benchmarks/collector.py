"""Times a real collector and the read commands. Run it alone, with `make bench`.

The spans are the shim's own: tagged, fingerprinted conversations of 20 turns, 50 at a time.
"""

import argparse
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from shutil import which

import httpx2
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from playwright.sync_api import sync_playwright

import tokencurve
from tokencurve import clock
from tokencurve._call import Call, Recorder
from tokencurve._reply import Reply
from tokencurve.fingerprint import Fingerprinter
from tokencurve.links import Linker
from tokencurve.prompt import Prompt

COMMAND = str(Path(sys.executable).with_name("tokencurve"))
BATCH, TURNS, OPEN_SESSIONS = 512, 20, 50
PAGES = (
    "",
    "sessions?sort=Latest",
    "session?in=live&id=watched",
    "cache",
    "headroom",
    "strategies",
)
MODELS = [
    ("openai", "api.openai.com", "gpt-5"),
    ("anthropic", "api.anthropic.com", "claude-haiku-4-5"),
]


def build_batches(calls):
    """Encoded ahead of time, and spread over the last 30 days."""
    rng, spans, batches = random.Random(1), [], []
    recorder = Recorder(
        Resource({"service.name": "bench"}), None, {}, Fingerprinter(b""), Linker(b""), spans.append
    )
    step_ns = 30 * 86_400 * 10**9 // calls
    clock.now_ns = iter(range(time.time_ns() - calls * step_ns, 2**63, step_ns // 2)).__next__
    for number in range(calls):
        wave, place = divmod(number, TURNS * OPEN_SESSIONS)
        turn, slot = divmod(place, OPEN_SESSIONS)
        session_id = f"{wave:027d}-{slot:08d}"
        provider, host, model = MODELS[slot % 2]
        prompt = Prompt("rules", None, [f"{session_id}{n}" for n in range(2 * turn + 1)])
        reply = Reply(model, f"resp_{rng.randbytes(16).hex()}", input_tokens=2000 + 700 * turn)
        reply.cache_read_tokens, reply.output_tokens = 1300 + 700 * turn, rng.randint(30, 600)
        with tokencurve.session(session_id, strategy=("replay", "hybrid")[wave % 2], user=slot):
            call = Call(
                recorder, operation="chat", provider=provider, host=host, model=model, prompt=prompt
            )
        call.end(lambda reply=reply: reply)
        if len(spans) == BATCH or number == calls - 1:
            batches.append(encode_spans(spans).SerializeToString())
            spans.clear()
    clock.now_ns = time.time_ns
    return batches


def alert_delay(url, hook):
    tokencurve.instrument(endpoint=url, context_limits={"m": 1000})
    delays = []
    for number in range(20):
        hook.called.clear()
        time.sleep(random.random() / 5)  # anywhere in the shim's batching interval
        with tokencurve.session(f"full-{number}"):
            for tokens in (900, 901):
                tokencurve.record(model="m", input_tokens=tokens, output_tokens=0)
        began = time.perf_counter()
        assert hook.called.wait(30)
        delays.append(time.perf_counter() - began)
    tokencurve.uninstrument()
    return max(delays)


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.called.set()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def page_delays(url):
    """From a call's end until each page shows it, in Chromium."""
    port = free_port()
    dashboard = subprocess.Popen(
        [COMMAND, "dashboard", f"--dashboard-port={port}"], stdout=subprocess.DEVNULL
    )
    tokencurve.instrument(endpoint=url, service="live", context_limits={"m": 10**6})
    sizes = iter(range(900_001, 10**6))

    def call():
        with tokencurve.session("watched"):
            tokencurve.record(
                model="m", input_tokens=next(sizes), output_tokens=0, cache_read_tokens=1
            )

    try:
        wait_for(f"http://127.0.0.1:{port}/_stcore/health", dashboard)
        call()
        tokencurve.flush()
        with sync_playwright() as playwright:
            options = ["--disable-background-networking", "--disable-component-update"]
            browser = playwright.chromium.launch(executable_path=which("chromium"), args=options)
            page = browser.new_page()
            row = page.locator("tr", has_text="live").or_(page.locator("td.turn")).first
            for path in PAGES:
                page.goto(f"http://127.0.0.1:{port}/{path}")
                delays = []
                for _ in range(5):
                    before = row.text_content()
                    time.sleep(1 + random.random())
                    call()
                    began = time.perf_counter()
                    while row.text_content() == before:
                        time.sleep(0.02)
                    delays.append(time.perf_counter() - began)
                yield f"Call to /{path.partition('?')[0]}, worst of 5", f"{max(delays):.2f} s"
    finally:
        tokencurve.uninstrument()
        dashboard.terminate()
        dashboard.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(url, process):
    with httpx2.Client(trust_env=False) as client:
        while process.poll() is None:
            with suppress(httpx2.TransportError):
                return client.get(url)
            time.sleep(0.01)
    raise SystemExit(f"{process.args} exited")


def seconds_for(*words):
    began = time.perf_counter()
    subprocess.run([COMMAND, *words], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def measure(calls, home, database_url):
    batches = build_batches(calls)
    hook = HTTPServer(("127.0.0.1", 0), Hook)
    hook.called = threading.Event()
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    (home / "config.toml").write_text(f'alerts.notify = ["http://127.0.0.1:{hook.server_port}"]')
    port = free_port()
    for name in [name for name in os.environ if name.startswith("TOKENCURVE_")]:
        del os.environ[name]
    os.environ.update(TOKENCURVE_HOME=str(home), TOKENCURVE_DATABASE_URL=database_url)
    url, quiet = f"http://127.0.0.1:{port}", subprocess.DEVNULL
    client = httpx2.Client(base_url=url, trust_env=False, timeout=60)

    def post(batch):
        headers = {"Content-Type": "application/x-protobuf"}
        client.post("/v1/traces", content=batch, headers=headers).raise_for_status()

    began = time.perf_counter()
    collector = subprocess.Popen([COMMAND, "collect", f"--port={port}"], stdout=quiet, stderr=quiet)
    try:
        wait_for(f"{url}/healthz", collector)
        yield "First start", f"{time.perf_counter() - began:.2f} s"
        resident_kib = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(collector.pid)]))
        yield "Idle memory", f"{resident_kib / 1024:.0f} MB"
        began = time.perf_counter()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(post, batches))
        yield "Ingest, committed", f"{calls / (time.perf_counter() - began):,.0f} calls/s"
        yield "Call to webhook, worst of 20", f"{alert_delay(url, hook):.2f} s"
        if which("chromium"):
            yield from page_delays(url)
    finally:
        collector.terminate()
        collector.wait()
    if not database_url:
        yield "Disk", f"{(home / 'tokencurve.db').stat().st_size / calls:.0f} bytes a call"
    yield "--help", f"{seconds_for('--help'):.2f} s"
    for view in ("summary", "sessions", "cache", "headroom", "strategies"):
        yield f"report {view}", f"{seconds_for('report', view):.2f} s"
    yield "export", f"{calls / seconds_for('export'):,.0f} calls/s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--database-url", default="", help="an empty Postgres database")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for what, figure in measure(args.calls, Path(folder), args.database_url):
            print(f"{what:36} {figure}", flush=True)
