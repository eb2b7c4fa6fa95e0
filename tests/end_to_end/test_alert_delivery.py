"""Alerts from a real collector to real servers."""

import email
import email.policy
import threading
import time

import httpx2
import pytest
from aiosmtpd.controller import Controller
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import Recorder, eventually, free_port
from tests.support.spans import body, growing, span


@pytest.fixture
def mailbox():
    class Mailbox(list):
        port = free_port()
        url = f"mailto://127.0.0.1:{port}?from=alerts@example.com&to=team@example.com&format=text"

        async def handle_DATA(self, _server, _session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    received = Mailbox()
    controller = Controller(
        received, "127.0.0.1", received.port, server_hostname="localhost", ready_timeout=60
    )
    controller.start()
    yield received
    controller.stop()


def test_an_alert_arrives_by_e_mail(product, mailbox):
    product.configure(f'alerts.notify = ["{mailbox.url}"]')
    product.start("collect")
    product.post(body(growing("chat-42", [8000, 8600])))
    [mail] = eventually(lambda: mailbox)
    assert mail["Subject"].startswith("tokencurve headroom alert")
    assert mail.get_body().get_content().splitlines() == [
        "Session chat-42 in app is at 86% of its 10,000-token limit on gpt-4o-mini, with about 2 "
        "turns left. It has cost $0.00249 so far.",
        f"{product.dashboard_url}/session?in=app&id=chat-42",
    ]


@pytest.mark.slow
def test_an_alert_survives_kill_9_between_commit_and_delivery(product, server):
    server.status = 502
    product.configure(f'alerts.notify = ["{server.url}/hunter2"]')
    product.start("collect")
    product.post(body(growing("s", [8600, 8601])))
    eventually(lambda: "retrying" in product.report("alerts")[0]["delivery"])
    product.kill()
    server.status = 200
    product.start("collect")
    eventually(lambda: product.report("alerts")[0]["delivery"] == "delivered", 90)
    assert [event["id"] for event in server.events()] == [product.report("alerts")[0]["id"]]
    assert "hunter2" not in product.log


def test_a_target_that_hangs_holds_back_neither_calls_nor_other_targets(product, server, mailbox):
    asked, released = threading.Event(), threading.Event()
    server.status = lambda _: asked.set() or (released.wait(120) and 200)
    product.configure(f'alerts.notify = ["{server.url}", "{mailbox.url}"]')
    product.start("collect")
    product.post(body(growing("a", [8600, 8601])))
    assert asked.wait(60)
    assert product.post(body(growing("b", [8600, 8601]))).status_code == 200
    eventually(lambda: len(mailbox) == 2)
    assert server.bodies == []
    released.set()


def test_alerts_test_tries_every_target_and_names_no_url(product, server, mailbox):
    assert "No target is set" in product.attempt("alerts", "test").stderr
    dead = f"json://user:hunter2@127.0.0.1:{free_port()}"
    product.configure(f'alerts.notify = ["{server.url}", "{dead}", "{mailbox.url}"]')
    done = product.attempt("alerts", "test")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines() == [
        "Target 1 (webhook): delivered",
        "Target 2 (JSON): failed (refused or unreachable)",
        "Target 3 (E-Mail): delivered",
    ]
    assert ([event["kind"] for event in server.events()], len(mailbox)) == (["test"], 1)


def test_a_changed_target_takes_over_without_a_restart(product, server):
    with Recorder() as removed:
        product.configure(f'alerts.notify = ["{removed.url}"]')
        product.start("collect")
        product.configure(f'alerts.notify = ["{server.url}/new"]')
        product.post(body(growing("s", [8600, 8601])))
        eventually(lambda: server.bodies)
        assert removed.bodies == []


@pytest.mark.slow
def test_a_daily_budget_alerts_from_a_running_collector(product, server):
    product.configure(f'[alerts]\nnotify = ["{server.url}"]\ndaily_spend_usd = 0.1')
    product.start("collect")
    eventually(lambda: product.post(body(growing("s", [10**6], None))) and server.bodies)
    assert server.events()[0]["kind"] == "daily_spend"


@pytest.mark.slow
def test_runaway_spend_alerts_from_a_running_collector(product, database_url, server):
    product.env["TOKENCURVE_DATABASE_URL"] = database_url
    product.configure(f'[alerts]\nnotify = ["{server.url}"]')
    product.start("collect")
    hours = [time.time() - 3600 * age for age in range(1, 24 * 10)]
    product.post(body([span(at, provider_cost_usd=1.0) for at in hours]))
    product.post(body([span(provider_cost_usd=50.0, raw={"tokencurve.tag.user": "u7"})]))
    eventually(lambda: server.bodies)
    [event] = server.events()
    assert (event["kind"], event["tags"], event["driver_usd"]) == ("runaway", {"user": "u7"}, 50)


def test_metrics_need_the_token_and_name_no_session(product):
    product.start("collect", "--token", "t0ken")
    login = {"Authorization": "Bearer t0ken"}
    product.post(body(growing("chat-42", [8000, 8600])), **login)
    product.post(b"\xff", **login)
    assert httpx2.get(f"{product.url}/metrics", trust_env=False).status_code == 401
    text = httpx2.get(f"{product.url}/metrics", headers=login, trust_env=False).text
    found = {
        (sample.name.removeprefix("tokencurve_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert found["cost_usd_total", "gpt-4o-mini", "app"] == 0.00249
    assert found["exports_total", "stored"] == found["exports_total", "undecodable"] == 1
    assert found["sessions_at_risk",] == found["database_up",] == 1
    assert "chat-42" not in text
