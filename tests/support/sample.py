"""Calls that use every column of the calls table. A new field needs a value here.

`python -m tests.support.sample` writes the newest format version's files in tests/fixtures.
"""

import gzip
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.spans import DECEMBER_FIRST, body, exported, fingerprint, span
from tokencurve.core import attributes
from tokencurve.core.session_links import Links
from tokencurve_collector.ingest.writer import Writer
from tokencurve_collector.sources.otlp.decoding import Export, decode
from tokencurve_collector.store import schema
from tokencurve_collector.store.database import Database

FIXTURES = Path(__file__).parents[1] / "fixtures"
AWKWARD = ["=SUM(A1)", "'=1", "''@x", "'plain", " -1 ", "null", 'a,"b";c', "\\n", "007", "会话"]


def store_sample(database, start=DECEMBER_FIRST):
    calls, outcomes, *_ = decode(Export(body(_spans(start))))
    calls[0].superseded_ids = b"\x80" + bytes(15)
    calls[-1].corrected_start_us = calls[-1].start_us - 600 * 10**6
    Writer(database).write(calls, outcomes, alert_targets=None)


def _spans(start):
    at = iter(range(start, start + 1000, 7))
    detailed = {
        "session_id": "long",
        "strategy": "replay",
        "provider": "anthropic",
        "host": "api.anthropic.com",
        "port": 443,
        "agent": "planner",
        "request_model": "claude-sonnet-4-5",
        "response_model": "claude-sonnet-4-5-20250929",
        "input_tokens": 9000,
        "cache_read_tokens": 0,
        "cache_write_tokens": 8000,
        "output_tokens": 50,
        "reasoning_tokens": 20,
        "context_tokens": 8500,
        "context_limit": 10_000,
        "context_window": 1_000_000,
        "max_output_tokens": 4096,
        "cache_lifetime_seconds": 3600,
        "cache_miss_reason": "tools_changed",
        "service_tier": "standard",
        "inference_geo": "us",
        "first_chunk_seconds": 0.123457,
        "raw": {"tokencurve.tag.user": "=u7", "tokencurve.tag.empty": ""},
    }
    grown = {"cache_read_tokens": 8000, "context_tokens": 8900}
    parts = json.dumps([{"input_tokens": 9000, "cache_write_tokens": 8000, "web_searches": 2}])
    prompts = [fingerprint(" ".join("abcde"[:length])) for length in (1, 3, 5)]
    spans = [
        span(next(at), 1.000001, fingerprint=prompts[0], response_id="r1", **detailed),
        span(next(at), fingerprint=prompts[1], billed_parts=parts, **detailed),
        span(next(at), fingerprint=prompts[2], **detailed | grown),
        span(next(at), provider_cost_usd=12345.000000001, previous_response_id="r0"),
        span(next(at), provider_cost_usd=0.0, operation="embeddings"),
        span(next(at), error=attributes.OVERFLOW, refusal_limit=5000, input_tokens=None),
        span(next(at), fingerprint=prompts[0], links=Links(offers=[b"12345678"]).pack()),
        span(next(at), fingerprint=prompts[1], links=Links(probes=[b"12345678"]).pack()),
        span(next(at), operation=attributes.OUTCOME, session_id="long", raw=outcome(0.1 + 0.2)),
        *(
            span(next(at), session_id="unseen", input_tokens=9000, cache_read_tokens=0)
            for _ in "12"
        ),
        *(span(next(at), session_id=name, strategy=name, request_model=name) for name in AWKWARD),
    ]
    spans[0].span_id, spans[0].parent_span_id = b"\xff" * 8, b"\x80" + bytes(7)
    return spans


def outcome(figure):
    return {f"{attributes.OUTCOME_PREFIX}resolved": figure}


def write_fixture():
    """The previous version's database, migrated, with the sample added."""
    number, stored = int(schema.REVISION), FIXTURES / f"{schema.REVISION}.db"
    stored.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = shutil.copy(FIXTURES / f"{number - 1:04}.db", folder)
        with closing(Database(f"sqlite:///{scratch}")) as database:
            database.migrate()
            store_sample(database, DECEMBER_FIRST + number * 86_400)
            lines = [json.dumps(row) + "\n" for row in exported(database)]
        with closing(sqlite3.connect(scratch)) as connection:
            connection.execute("VACUUM INTO ?", [str(stored)])
    stored.with_suffix(".jsonl.gz").write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


if __name__ == "__main__":
    write_fixture()
