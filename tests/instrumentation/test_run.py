"""Programs that never import tokencurve, under `tokencurve run` and `opentelemetry-instrument`."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import commands
from tests.support.clients import Canned, served
from tests.support.servers import COMMAND

MARKER = "zebracrossing"
RUN = (COMMAND, "run", "--")
RECORD = "import tokencurve; tokencurve.record(model='m', input_tokens=1, output_tokens=1)"
APP = f"""
import multiprocessing, signal, subprocess, sys, openai

def ask(model):
    openai.OpenAI().chat.completions.create(model=model, messages=[dict(content="{MARKER}")])

def work():
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL, "a worker must stay killable"
    ask("worker")

if __name__ == "__main__":
    ask(sys.argv[1])
    if sys.argv[1] == "parent":
        subprocess.run([sys.executable, __file__, "child"])
        multiprocessing.get_context("spawn").Process(target=work).start()
    sys.exit(7)
"""


@pytest.fixture(autouse=True)
def environment(server, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENCURVE_ENDPOINT", server.url)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def app(monkeypatch):
    Path("app.py").write_text(APP)
    reply = {"choices": [{"message": {"content": MARKER}}], "usage": {"prompt_tokens": 9}}
    with served(Canned(reply)) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", MARKER)
        yield sys.executable, "app.py"


def attempt(*command, **variables):
    env = os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.slow
def test_a_program_and_its_children_are_counted(server, app):
    done = attempt(*RUN, *app, "parent", OTEL_SERVICE_NAME="bot", TOKENCURVE_TAGS="release=2")
    assert (done.returncode, done.stderr) == (7, "")
    assert sorted((c.series.model, c.series.service, c.tags) for c in server.calls()) == [
        (model, "bot", '{"release":"2"}') for model in ("child", "parent", "worker")
    ]
    assert MARKER.encode() not in b"".join(server.bodies)


@pytest.mark.slow
@pytest.mark.parametrize("before", [(), RUN], ids=["alone", "under run"])
def test_opentelemetry_instrument_finds_the_entry_point(server, app, before):
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    done = attempt(*before, launcher, *app, "m", OTEL_TRACES_EXPORTER="none")
    assert done.returncode == 7, done.stderr
    assert [call.input_tokens for call in server.calls()] == [9]
    assert MARKER.encode() not in b"".join(server.bodies)


@pytest.mark.slow
def test_an_app_that_instruments_itself_counts_once_with_its_own_options(server, app):
    own = "import tokencurve; tokencurve.instrument(service='own'); import app; app.ask('m')"
    assert attempt(*RUN, *RUN, sys.executable, "-c", own).stderr == ""
    assert [call.series.service for call in server.calls()] == ["own"]


@pytest.mark.parametrize("fault", ["", "import no_such_module"])
def test_the_users_sitecustomize_still_runs(server, tmp_path, fault):
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text(f"import sys; sys.mine = __file__\n{fault}")
    code = f"{RECORD}; import sys; print(sys.mine, sys.path[1], sys.argv[1:])"
    done = attempt(*RUN, sys.executable, "-c", code, "--", "--help", "-I", PYTHONPATH=str(own))
    assert done.stdout == f"{own / 'sitecustomize.py'} {own} ['--', '--help', '-I']\n"
    assert "no_such_module" in done.stderr if fault else done.stderr == ""
    assert len(server.calls()) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_its_calls_are_kept(server, number):
    code = f"""
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
{RECORD}
print(flush=True)
while True:
    time.sleep(0.01)
"""
    with subprocess.Popen([*RUN, sys.executable, "-c", code], stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        program.send_signal(number)
    assert (program.returncode, len(server.calls())) == (-number, 1)


def test_a_program_does_not_inherit_the_signals_that_python_ignores():
    assert attempt(*RUN, "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_an_interpreter_without_tokencurve_says_so_and_runs_on(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    python = tmp_path / "bare" / "bin" / "python"
    done = attempt(*RUN, python, "-c", "print('ran')")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert f"not counted. {python} cannot import tokencurve" in done.stderr


@pytest.mark.parametrize(
    ("words", "variables", "status", "cause"),
    [
        ((), {}, 2, "name the command to run"),
        (("no-such-program",), {}, 127, "cannot run no-such-program: there is no such command"),
        (("./script.py",), {}, 126, "permission denied. Try: tokencurve run -- python ./script.py"),
        (
            (sys.executable, "-X", "dev", "-uI", "script.py"),
            {},
            0,
            "-I option keeps tokencurve out",
        ),
        (
            (sys.executable, "script.py"),
            {"TOKENCURVE_TAGS": "x"},
            0,
            "not counted. TOKENCURVE_TAGS",
        ),
    ],
    ids=["nothing", "missing", "not executable", "isolated", "bad variable"],
)
def test_what_keeps_calls_from_being_counted_is_named(words, variables, status, cause):
    Path("script.py").touch()
    done = attempt(*RUN, *words, **variables)
    assert (done.returncode, cause in done.stderr) == (status, True), done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [("echo", "it has no #! line"), ("#!/no/python", "the interpreter on its #! line is missing")],
)
def test_a_script_that_cannot_start_is_told_from_a_missing_one(text, cause):
    Path("script").write_text(f"{text}\n")
    Path("script").chmod(0o700)
    done = attempt(*RUN, "./script")
    assert (done.returncode, cause in done.stderr) == (126, True), done.stderr


def test_forwarding_that_cannot_start_costs_no_call(server):
    variables = {"TOKENCURVE_FORWARD_SPANS": "true", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    done = attempt(*RUN, sys.executable, "-c", RECORD, **variables)
    assert "not forwarded. OTEL_EXPORTER_OTLP_PROTOCOL must be" in done.stderr
    assert len(server.calls()) == 1


@pytest.mark.slow
def test_a_bad_variable_does_not_stop_opentelemetry_instrument():
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    variables = {"OTEL_TRACES_EXPORTER": "none", "TOKENCURVE_TAGS": "x"}
    done = attempt(launcher, sys.executable, "-c", "pass", **variables)
    assert "not counted. TOKENCURVE_TAGS" in done.stderr
    assert "Failed to auto initialize" not in done.stderr


def test_run_is_in_the_help():
    assert "Run a Python program" in commands.run("--help")
    assert "tokencurve run -- python app.py" in attempt(COMMAND, "run", "--help").stdout
