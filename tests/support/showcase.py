"""An hour of traffic that gives every report, table and filter something to show."""

import time
from contextlib import closing

from tests.support.spans import fingerprint, received, span, write
from tokencurve.core.attributes import OVERFLOW
from tokencurve_collector.ingest.writer import Writer
from tokencurve_collector.model.call import Outcome
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.store.database import Database

REFUSED = {"error": OVERFLOW, "input_tokens": None, "output_tokens": None}


def store_showcase(home):
    with closing(Database(f"sqlite:///{home / 'tokencurve.db'}")) as database:
        database.migrate()
        began = time.time() - 300
        write(database, received(_experiment(began), "shop"))
        write(database, received(_agents(began), "agent"))
        outcomes = [
            Outcome(stable_key("shop", f"chat-{number}"), "resolved", int(began * 1e6), number % 3)
            for number in range(24)
        ]
        Writer(database).write([], outcomes)


def _experiment(began):
    """Two strategies and two plans. Hybrid changes its system prompt, and so misses the cache."""
    for number in range(24):
        strategy = ("replay", "hybrid")[number % 2]
        for turn in range(4):
            messages = [f"{number} {index} " * 300 for index in range(2 * turn + 1)]
            is_hit = strategy == "replay" and turn > 0
            yield span(
                began + 10 * turn,
                session_id=f"chat-{number}",
                strategy=strategy,
                request_model="gpt-5",
                fingerprint=fingerprint(messages, "rules" if strategy == "replay" else f"v{turn}"),
                input_tokens=5000 + 2000 * turn + 10 * number,
                cache_read_tokens=3000 + 2000 * turn if is_hit else 0,
                output_tokens=100,
                raw={"tokencurve.tag.plan": "pro" if number < 8 else "free"},
            )
    yield span(began, session_id="chat-0", request_model="gpt-4.1", input_tokens=50)  # a side call
    yield span(began - 3 * 86_400, request_model="unlisted")
    yield span(began - 3 * 86_400, request_model="gpt-5", raw={"tokencurve.tag.plan": "pro"})
    yield span(input_tokens=10)  # so that this month has a cost, even in its first minutes


def _agents(began):
    """With no fingerprints, so their misses are unexplained. Two overflow, and two are close."""
    runs = {
        "full": [60_000, 90_000, 120_000, REFUSED],
        "burst": [100_000, REFUSED],
        "steep": [3000, 33_000, 63_000],
        "slow": [110_000, 110_100, 110_200, 110_300],
    }
    for number, (session_id, turns) in enumerate(runs.items()):
        for turn, size in enumerate(turns):
            usage = size if size is REFUSED else {"input_tokens": size, "cache_read_tokens": 0}
            yield span(
                began + number + 10 * turn, session_id=session_id, context_limit=128_000, **usage
            )
