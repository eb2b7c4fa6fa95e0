import logging
import os
import uuid

import psycopg
import pytest
from hypothesis import settings

import tokencurve
from tests.support.offline import OFFLINE
from tests.support.servers import Product, Recorder
from tokencurve.core import guard
from tokencurve_collector.store.database import Database

POSTGRES_URL = os.environ.get("TOKENCURVE_TEST_DATABASE_URL")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def failed_if_skipped_in_ci(report):
    """CI installs all that the tests need, so a skip there would hide a test that never runs."""
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may not skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return failed_if_skipped_in_ci((yield))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, caplog):
    """Gives each test its own home folder, and none of the developer's settings.

    The instrumentation logs its own faults instead of raising them, so such a line fails the test.
    """
    for name in list(os.environ):
        if name.startswith(("TOKENCURVE_", "OTEL_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "AWS_")):
            monkeypatch.delenv(name)
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TOKENCURVE_HOME", str(tmp_path / "home"))
    guard._said.clear()
    logging.getLogger("google_genai").setLevel(logging.ERROR)
    yield tmp_path / "home"
    tokencurve.uninstrument()
    assert not [r.message for r in caplog.get_records("call") if "internal fault" in r.message]


@pytest.fixture
def postgres_url():
    """A URL for an empty schema, which is dropped after the test."""
    if not POSTGRES_URL:
        pytest.skip("needs Postgres: set TOKENCURVE_TEST_DATABASE_URL")
    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(POSTGRES_URL, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {schema}")
        yield f"{POSTGRES_URL}{'&' if '?' in POSTGRES_URL else '?'}options=-csearch_path={schema}"
        admin.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, home):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{home / 'tokencurve.db'}"


@pytest.fixture
def database(database_url):
    opened = Database(database_url)
    opened.migrate()
    yield opened
    opened.close()


@pytest.fixture
def server():
    with Recorder() as recorder:
        yield recorder


@pytest.fixture
def sink(server):
    """Instruments this process, sending to a server that keeps what it gets."""
    tokencurve.instrument(endpoint=server.url)
    return server


@pytest.fixture
def product(home):
    with Product(home) as instance:
        yield instance
