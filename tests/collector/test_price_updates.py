"""`tokencurve prices update`. Every download here is from a server on loopback."""

import json
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

import tokencurve
from tests.support.servers import eventually, free_port
from tests.support.spans import body, received, span
from tokencurve.core import price_list
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.errors import UserError
from tokencurve_collector.server import price_updates
from tokencurve_collector.server.settings import Settings

NEW = "gpt-9-nova"


def feed(model=NEW, **fields):
    listed = {
        "id": model,
        "match": {"equals": model},
        "context_window": 50_000,
        "prices": {"input_mtok": 2, "output_mtok": 8},
    }
    openai = {"id": "openai", "name": "OpenAI", "api_pattern": r"https://api\.openai\.com"}
    return json.dumps([openai | {"models": [listed | fields]}]).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(self.server.body) + self.server.missing_bytes)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def source(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.status, server.body, server.missing_bytes, server.requests = 200, feed(), 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}/prices?key=hunter2"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def cost(home, model=NEW, **given):
    [call] = received([span(request_model=model, input_tokens=10**6, **given)])
    Catalog(CatalogConfig(home=home)).price(call)
    return call.cost_usd


@pytest.mark.slow
def test_a_running_collector_uses_the_update_and_reprice_mends_earlier_calls(source, product):
    product.start("collect")
    product.post(body([span(request_model=NEW, input_tokens=10_000)]))
    assert "Prices    installed with genai-prices" in product.run("status")

    assert "1 of them new" in product.run("prices", "update", "--url", source.url)
    product.post(body([span(request_model=NEW, input_tokens=20_000)]))
    stored = [(row["cost_usd"], row["context_limit"]) for row in product.export()]
    assert stored == [(None, None), (0.04, 50_000)]

    assert "1 of 2 calls changed" in product.run("reprice")
    assert [row["cost_usd"] for row in product.export()] == [0.02, 0.04]
    assert "Prices    downloaded from 127.0.0.1 on 20" in product.run("status")
    assert source.requests == 1
    assert b"hunter2" not in (product.home / "prices.json").read_bytes()


def test_a_collector_with_a_schedule_downloads_by_itself(source, product):
    product.configure(f'price_update_hours = 24\nprice_list_url = "{source.url}"')
    product.start("collect")
    eventually((product.home / "prices.json").exists)
    assert cost(product.home) == 2


def test_nothing_is_downloaded_unless_asked_for_and_due(source, home):
    def requests_after_a_start(**settings):
        chosen = Settings(home=home, price_list_url=source.url, **settings)
        price_updates.Schedule().update_if_due(chosen)
        return source.requests

    assert requests_after_a_start() == 0
    assert requests_after_a_start(price_update_hours=24) == 1
    assert requests_after_a_start(price_update_hours=24) == 1
    edit_saved(home, downloaded_at=(datetime.now(UTC) - timedelta(hours=25)).isoformat())
    assert requests_after_a_start(price_update_hours=24) == 2


def test_a_failed_scheduled_download_is_not_repeated_at_once(source, home):
    source.status, schedule = 503, price_updates.Schedule()
    chosen = Settings(home=home, price_list_url=source.url, price_update_hours=1)
    with pytest.raises(UserError):
        schedule.update_if_due(chosen)
    schedule.update_if_due(chosen)
    assert source.requests == 1


def test_the_callback_knows_the_new_limit_and_the_apps_own_prices_stay(source, home, server):
    before, told = get_snapshot(), []
    price_updates.update(home, source.url)
    tokencurve.instrument(endpoint=server.url, on_low_headroom=told.append)
    tokencurve.record(provider="openai", model=NEW, input_tokens=49_000, output_tokens=0)
    assert [low.context_limit for low in told] == [50_000]
    assert get_snapshot() is before


def test_an_update_changes_prices_and_takes_none_away(source, home):
    price_updates.update(home, source.url)
    source.body = feed("gpt-4o")
    assert price_updates.update(home, source.url).new_models == 0
    assert [cost(home, model) for model in ("gpt-4o", NEW, "gpt-4o-mini")] == [2, 2, 0.15]


def test_a_unit_that_only_the_new_list_knows_does_no_harm(source, home, recwarn):
    prices = {"input_mtok": 2, "web_searches_kcount": 10, "holograms_kcount": 5}
    source.body = feed(prices=prices)
    price_updates.update(home, source.url)
    assert cost(home, billed_parts='[{"input_tokens":1000000,"web_searches":1}]') == 2.01
    assert not recwarn.list


def test_the_whole_installed_list_survives_saving(home):
    def priced_parts(provider):
        models = [replace(m, description=None, price_comments=None) for m in provider.models]
        return provider.id, provider.api_pattern, provider.provider_match, models

    installed = price_list.installed().providers
    price_list.save(home, installed, "example.com")
    saved = price_list.load(home)
    assert saved.downloaded_from == "example.com"
    assert list(map(priced_parts, saved.providers)) == list(map(priced_parts, installed))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"status": 500}, "it answered HTTP 500"),
        ({"status": 302}, "it answered HTTP 302"),
        ({"url": f"http://127.0.0.1:{free_port()}/?key=hunter2"}, "the connection failed"),
        ({"missing_bytes": 9}, "the download broke off"),
        ({"body": feed()[:-9]}, "not a whole list"),
        ({"body": b"<html>Log in first</html>"}, "not a whole list"),
        ({"body": b'{"units": {"x": {}}, "providers": []}'}, "not a whole list"),
        ({"body": feed(match={})}, "not a whole list"),
        ({"body": b"[]"}, "its list has no models"),
        ({"body": feed(prices={"input_mtok": -1})}, "a price of -1"),
        ({"body": feed(prices=[])}, "a model with no prices"),
        ({"body": feed(match={"regex": "("})}, "not a regular expression"),
    ],
)
def test_a_bad_download_keeps_the_earlier_list_and_names_the_cause(source, home, answer, cause):
    price_updates.update(home, source.url)
    saved = (home / "prices.json").read_bytes()
    vars(source).update(answer)
    with pytest.raises(UserError, match=cause) as raised:
        price_updates.update(home, source.url)
    assert "hunter2" not in str(raised.value)
    assert {path.name: path.read_bytes() for path in home.iterdir()} == {"prices.json": saved}


def edit_saved(home, **fields):
    path = home / "prices.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize(
    ("saved_with", "fault"),
    [
        ({"genai_prices_version": "0.0.1", "downloaded_at": "1970-01-01T00:00Z"}, "is older"),
        ({"genai_prices_version": "0.0.1"}, None),  # downloaded since this one was installed
        (
            {
                "genai_prices_version": genai_prices.__version__,
                "downloaded_at": "1970-01-01T00:00Z",
            },
            None,  # installing the same release again makes it no newer
        ),
        ({"providers": [{"id": "openai"}]}, "is damaged"),
        ({"downloaded_at": "yesterday"}, "is damaged"),
    ],
)
def test_the_installed_list_wins_over_an_older_or_damaged_one(source, home, saved_with, fault):
    price_updates.update(home, source.url)
    edit_saved(home, **saved_with)
    assert price_list.load(home).saved_list_fault == fault
    assert (cost(home), cost(home, "gpt-4o-mini")) == (None if fault else 2, 0.15)
