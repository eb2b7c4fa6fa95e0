import random

import pytest

import tokencurve
from tests.support.clients import anthropic_client
from tests.support.provider import Provider
from tests.support.spans import write
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.demo.model import Model, prose
from tokencurve_collector.errors import UserError
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.whatif import StrategySizes
from tokencurve_collector.reports import whatif
from tokencurve_collector.store.queries import spend

OPUS = "claude-opus-4-8"
RATES = {"input": 5, "cache_read": "0.5", "cache_write": "6.25", "output": 25}
PINNED = Catalog(CatalogConfig(prices=[{"model": OPUS} | RATES], context_limits={"small": 20_000}))


def plans(turns, static, user, reply, memory, model=OPUS, **sizes):
    workload = whatif.from_sizes(turns=turns, static=static, user=user, reply=reply, reasoning=0)
    report = whatif.build(PINNED, workload, StrategySizes(memory, **sizes), model)
    return {row["strategy"]: row for row in report.table.rows}


@pytest.mark.parametrize(("turns", "exchanges"), [(30, 465), (60, 1830)])
def test_replay_grows_with_the_square_of_the_turns(turns, exchanges):
    assert plans(turns, 0, 100, 0, 0)["replay"]["input_tokens"] == exchanges * 100
    exact = turns * (700 + 40) + (40 + 120) * turns * (turns - 1) // 2
    assert plans(turns, 700, 40, 120, 0)["replay"]["input_tokens"] == exact


@pytest.mark.parametrize(
    ("turns", "costs"), [(18, (0.483, 0.38547)), (36, (1.1562, 0.72855)), (54, (2.0886, 1.09755))]
)
def test_where_memory_goes_sets_the_cost(turns, costs):
    found = plans(turns, 12_000, 40, 120, 1400)
    assert (found["memory-in-system"]["cost_usd"], found["memory-trailing"]["cost_usd"]) == costs


def test_fewer_tokens_can_cost_more_until_the_break_even_turn():
    found = plans(30, 12_000, 500, 0, 300)
    assert (found["replay"]["input_tokens"], found["replay"]["cost_usd"]) == (592_500, 0.4515)
    assert (found["hybrid"]["input_tokens"], found["hybrid"]["cost_usd"]) == (426_000, 0.579)
    assert found["hybrid"]["cost_usd_per_1000_sessions"] == 579
    turn = found["hybrid"]["break_even_turn"]
    before, at = (plans(n, 12_000, 500, 0, 300) for n in (turn - 1, turn))
    assert before["hybrid"]["cost_usd"] >= before["replay"]["cost_usd"]
    assert at["hybrid"]["cost_usd"] < at["replay"]["cost_usd"]


def test_each_strategy_sends_and_reads_what_it_should():
    found = plans(4, 2000, 10, 20, 100, window=2, tail=1)
    assert {
        name: (row["input_tokens"], row["cache_read_tokens"]) for name, row in found.items()
    } == {
        "replay": (8220, 2010 + 2040 + 2070),
        "window": (8190, 2010 + 2040 + 2000),
        "retrieval": (8440, 6000),
        "hybrid": (8530, 6000),
        "memory-in-system": (8620, 6000),
        "memory-trailing": (8620, 2010 + 2040 + 2070),
    }


def test_a_prompt_under_the_providers_minimum_is_not_cached():
    assert plans(3, 3000, 10, 0, 0, "claude-haiku-4-5")["replay"]["cache_read_tokens"] == 0
    assert plans(3, 3000, 10, 0, 0, "openai/gpt-5")["replay"]["cache_read_tokens"] == 6030


def test_the_turn_of_overflow_is_named_and_no_price_is_not_zero():
    found = plans(30, 12_000, 500, 500, 300, "small")
    assert (found["replay"]["overflow_turn"], found["hybrid"]["overflow_turn"]) == (9, None)
    assert found["replay"]["cost_usd"] is None


def test_a_recorded_session_predicts_the_same_script_under_other_strategies(sink, database):
    for strategy, kept in (("replay", 99), ("window", 5), ("hybrid", 3)):
        rng, history = random.Random(1), []
        client, rules = anthropic_client(Provider({OPUS: Model(10**6)})), prose(rng, 2000)
        memory = [{"role": "user", "content": "m" * 1200}] * (strategy == "hybrid")
        for _ in range(15):
            question = {"role": "user", "content": prose(rng, rng.randint(20, 400))}
            messages = [*memory, *history[-2 * kept :], question]
            with tokencurve.session(strategy, strategy=strategy):
                reply = client.messages.create(
                    model=OPUS, max_tokens=9, system=rules, messages=messages
                )
            history += [question, {"role": "assistant", "content": reply.content[0].text}]
    write(database, sink.calls())
    with database.reading() as connection:
        groups = spend.grouped_by(connection, Filters(), "strategy")
        measured = {group.title: group.totals.input_tokens for group in groups}
        workloads = [
            whatif.from_session(connection, "replay", None),
            whatif.from_sessions(connection, Filters(strategy="hybrid")),
        ]
        with pytest.raises(UserError, match="No sessions"):
            whatif.from_sessions(connection, Filters(strategy="absent"))
    for workload, error in zip(workloads, (0.001, 0.05), strict=True):
        rows = whatif.build(PINNED, workload, StrategySizes(memory=300), None).table.rows
        predicted = {r["strategy"]: r["input_tokens"] for r in rows if r["strategy"] in measured}
        assert predicted == pytest.approx(measured, rel=error)
