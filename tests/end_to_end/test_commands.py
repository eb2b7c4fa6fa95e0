"""The installed command, run as a user runs it."""

import csv
import io
import socket

import pytest

from tests.support.servers import answers, eventually, free_port
from tests.support.spans import DECEMBER_FIRST, body, growing, span


def one_sentence(done):
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "hunter2" not in line + done.stdout
    return line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("collect", "--port"),
        ("collect", "--grpc-port"),
        ("up", "--port"),
        ("up", "--dashboard-port"),
        ("dashboard", "--dashboard-port"),
    ],
)
def test_a_taken_port(product, command, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = one_sentence(product.attempt(command, flag, str(port)))
    assert line == f"Port {port} is in use: stop what is using it, or pass {flag}."


@pytest.mark.slow
@pytest.mark.parametrize("command", ["up", "dashboard", "report", "export", "status"])
def test_an_unreachable_database(product, command):
    product.env["TOKENCURVE_DATABASE_URL"] = f"postgres://me:hunter2@127.0.0.1:{free_port()}/db"
    assert "(Connection refused): check" in one_sentence(product.attempt(command))


def test_a_wrong_database_password(product, postgres_url):
    product.env["TOKENCURVE_DATABASE_URL"] = f"{postgres_url}&user=nobody&password=hunter2"
    assert '"nobody"' in one_sentence(product.attempt("collect"))


def test_a_file_that_is_no_database(product):
    (product.home / "tokencurve.db").write_text("notes " * 100)
    assert "not a database" in one_sentence(product.attempt("collect"))


def test_a_misspelt_variable(product):
    product.env["TOKENCURVE_DATABSE_URL"] = "postgresql://me:hunter2@localhost/db"
    assert one_sentence(product.attempt("up")).endswith("did you mean TOKENCURVE_DATABASE_URL?")


@pytest.mark.parametrize(
    ("command", "needed"), [("collect", "TOKEN"), ("dashboard", "DASHBOARD_PASSWORD")]
)
def test_listening_beyond_loopback_needs_a_credential(product, command, needed):
    assert f"TOKENCURVE_{needed}" in one_sentence(product.attempt(command, "--host", "0.0.0.0"))


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_the_dashboard_ends_with_its_parent(product, stop):
    product.start("up")
    getattr(product.process, stop)()
    eventually(lambda: not answers(f"{product.dashboard_url}/_stcore/health"))
    assert product.process.wait() == (0 if stop == "terminate" else -9)
    assert [line.split()[0] for line in product.log.splitlines()] == [
        "Data",
        "Collector",
        "Dashboard",
    ]


@pytest.mark.slow
def test_reports_and_export_agree_and_keep_text_as_text(product):
    product.start("collect")
    formula = "=SUM(A1)[bold]"
    spans = growing(formula, [8000, 8600], strategy="replay", cache_read_tokens=4150)
    spans += [span(DECEMBER_FIRST, request_model="unlisted", input_tokens=400)]
    assert product.post(body(spans)).status_code == 200

    summary, rows = product.report("summary"), product.export()
    assert summary["input_tokens"] == sum(row["input_tokens"] for row in rows) == 17_000
    assert summary["cost_usd"] == pytest.approx(sum(row["cost_usd"] or 0 for row in rows))
    assert (summary["cache_hit_ratio"], summary["unpriced_calls"]) == (0.5, 1)
    by_call = product.report("session", formula)["by_call"]
    assert [{name: call[name] for name in rows[0]} for call in by_call] == rows[1:]
    assert product.export("--since", "1h") == rows[1:]
    assert "leaves out 1 call on models with no known price" in product.run("report")

    for view in ("sessions", "headroom", "alerts"):
        assert formula in product.run("report", view)
        [row] = csv.DictReader(io.StringIO(product.run("report", view, "--format", "csv")))
        assert (row["session_id"], row["fill"]) == (f"'{formula}", "0.86")
    for view in ("cache", "strategies"):
        assert "50%" in product.run("report", view)
    exported = list(csv.DictReader(io.StringIO(product.run("export", "--format", "csv"))))
    assert [row["session_id"] for row in exported] == ["", f"'{formula}", f"'{formula}"]
    assert "3 calls" in product.run("status")
    assert "no session 'x'" in one_sentence(product.attempt("report", "session", "x"))
    assert "not a time" in one_sentence(product.attempt("export", "--since", "lately"))
