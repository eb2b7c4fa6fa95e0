"""From one instrument() call to an alert, through real processes."""

import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from tests.support.clients import served, simulated
from tests.support.servers import ROOT, Product, eventually
from tests.support.spans import body, span

UV = str(Path(sys.executable).with_name("uv"))


@pytest.fixture
def model_url():
    """The demo's provider behind a socket, with a limit of 2,048 tokens."""
    with served(simulated(limit=2048)) as url:
        yield f"{url}/v1"


def chat_until_overflow(product, model_url, webhook, python=sys.executable):
    product.configure(f'[alerts]\nnotify = ["{webhook.url}"]')
    product.start("up")
    options = ["--base-url", model_url, "--model", "gpt-5", "--limit", "2048", "--session", "s1"]
    with subprocess.Popen(
        [python, ROOT / "examples" / "chat.py", *options],
        env=product.env,
        cwd=product.home,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as chat:
        line = "word " * 80 + "\n"
        chat.stdin.write(line * 13)
        chat.stdin.flush()
        eventually(lambda: webhook.bodies)
        assert [row["error"] for row in product.export() if row["error"]] == []
        _, complaint = chat.communicate(line * 10)
    assert "maximum context length is 2048" in complaint
    eventually(lambda: webhook.events()[-1]["kind"] == "overflow")

    levels = [event["level"] for event in webhook.events()]
    assert levels in (["warning", "overflowed"], ["warning", "critical", "overflowed"])
    rows = product.export()
    assert [row["turn"] for row in rows] == list(range(1, len(rows) + 1))
    assert rows[-2]["context_tokens"] <= 2048 < rows[-1]["context_tokens"]
    assert product.report("headroom")[0]["headroom_level"] == "overflowed"
    assert httpx2.get(webhook.events()[0]["link"], trust_env=False).is_success


def test_the_alert_comes_before_the_overflow(product, database_url, model_url, server):
    product.env["TOKENCURVE_DATABASE_URL"] = database_url
    chat_until_overflow(product, model_url, server)


def test_the_readme_example_runs_and_arrives_though_the_collector_starts_later(product, model_url):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    env = product.env | {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "unused"}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    assert "1 call waiting" in product.run("status")
    product.start("collect")
    [row] = eventually(product.export)
    assert (row["session_id"], row["strategy"]) == ("chat-42", "replay")


@pytest.mark.slow
def test_kill_9_loses_nothing_that_was_acknowledged(product, database_url):
    product.env["TOKENCURVE_DATABASE_URL"] = database_url
    product.start("collect")
    batches = [body([span(session_id=f"s{n % 7}") for n in range(100)]) for _ in range(40)]
    acknowledged = []

    def send():
        with suppress(httpx2.TransportError):
            acknowledged.extend(product.post(batch).raise_for_status() for batch in batches)

    (sender := threading.Thread(target=send)).start()
    eventually(lambda: len(acknowledged) >= 3)
    product.kill()
    sender.join()
    product.start("collect")
    assert product.report("summary")["calls"] == len(product.export()) >= 100 * len(acknowledged)
    send()
    assert product.report("summary")["calls"] == len(product.export()) == 4000


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_does_the_job(source, tmp_path, home, model_url, server):
    def run(*words, cwd=tmp_path):
        done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    elif shutil.which("git") and (ROOT / ".git").exists():
        url = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs git and a clone")
    python, command = (tmp_path / "env" / "bin" / name for name in ("python", "tokencurve"))
    run(UV, "venv", "--python", sys.executable, tmp_path / "env")
    locked = run(
        UV, "export", "--frozen", "--all-extras", "--no-emit-project", "--no-hashes", cwd=ROOT
    )
    (tmp_path / "locked.txt").write_text(locked)
    install = (UV, "pip", "install", "--python", python, "--constraint", "locked.txt")

    run(*install, f"tokencurve @ {url}")
    assert not re.search("streamlit|sqlalchemy", run(UV, "pip", "list", "--python", python))
    run(python, "-c", "import tokencurve; tokencurve.instrument()")
    run(command, "run", "--", python, "-c", "import sys; assert 'tokencurve' in sys.modules")
    refusal = subprocess.run([command, "up"], capture_output=True, text=True)
    assert refusal.stderr.endswith('run: pip install "tokencurve[server]"\n')

    run(*install, f"tokencurve[server] @ {url}")
    assert not re.search("anthropic|google-genai", run(UV, "pip", "list", "--python", python))
    with Product(home, command) as product:
        chat_until_overflow(product, model_url, server, python)
