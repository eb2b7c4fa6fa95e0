import asyncio
import json

import pytest

import tokencurve
from tokencurve_collector.server import settings


def call():
    tokencurve.record(model="m", input_tokens=1, output_tokens=1)


def stored_tags(sink):
    return [json.loads(stored.tags or "{}") for stored in sink.calls()]


def numbered(prefix, count):
    return {f"{prefix}{number}": str(number) for number in range(count)}


def test_inner_tags_win_over_outer_ones_the_option_and_the_variable(server, monkeypatch):
    monkeypatch.setenv("TOKENCURVE_TAGS", "a=variable, b = variable,c=variable,d=x=y,unset=,")
    tokencurve.instrument(endpoint=server.url, tags={"a": "option", "b": "option", "c": 2.4})
    with tokencurve.session("s1", a="outer", b="outer"), tokencurve.tags(a="inner", b=None):
        call()
    call()
    assert stored_tags(server) == [
        {"a": "inner", "b": "outer", "c": "2.4", "d": "x=y"},
        {"a": "option", "b": "option", "c": "2.4", "d": "x=y"},
    ]
    assert [stored.session_id for stored in server.calls()] == ["s1", None]


def test_tags_decorate_functions_and_generators_outside_a_session(sink):
    @tokencurve.tags(feature="title")
    async def title():
        call()

    @tokencurve.tags(feature="stream")
    def stream():
        yield call()

    asyncio.run(title())
    for _ in stream():
        call()
    assert stored_tags(sink) == [{"feature": "title"}, {"feature": "stream"}, {}]


def test_a_tag_may_have_the_name_of_an_argument(sink):
    named = {"strategy": "a", "session_id": "b", "self": "c", "tags": "d", "unnamed": "e"}
    with tokencurve.session("s1", strategy="replay"), tokencurve.tags(**named):
        call()
    [stored] = sink.calls()
    assert (stored.session_id, stored.series.strategy) == ("s1", "replay")
    assert stored_tags(sink) == [named]


def test_past_the_cap_a_call_keeps_its_innermost_tags(server, monkeypatch, caplog):
    monkeypatch.setenv("TOKENCURVE_TAGS", "a=variable,b=variable")
    tokencurve.instrument(endpoint=server.url, tags=numbered("option", 10))
    outer, inner = numbered("x", 10) | {"a": "outer"}, numbered("z", 11)
    with tokencurve.session("s1", strategy="replay", **outer), tokencurve.tags(**inner):
        call()
    assert stored_tags(server) == [numbered("option", 10) | outer | inner]
    assert server.calls()[0].session_id == "s1"
    assert "at most 32 tags" in caplog.text


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: tokencurve.tags({"a": 1}), "takes keywords"),
        (lambda: tokencurve.tags(**{"": 1}), "has no name"),
        (lambda: tokencurve.tags(**numbered("t", 33)), "at most 32 tags"),
        (lambda: tokencurve.instrument(tags="a=1"), "maps names to values"),
        (lambda: tokencurve.instrument(tags={1: "a"}), "maps names to values"),
        (lambda: tokencurve.instrument(tags=numbered("t", 33)), "at most 32 tags"),
    ],
)
def test_bad_tags_raise_at_once(misuse, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        misuse()


@pytest.mark.parametrize(("given", "cause"), [("a=1,beta", '"beta" with no'), ("=1", "no name")])
def test_a_bad_variable_is_named(monkeypatch, given, cause):
    monkeypatch.setenv("TOKENCURVE_TAGS", given)
    with pytest.raises(ValueError, match=f"TOKENCURVE_TAGS.*{cause}"):
        tokencurve.instrument()


def test_the_collector_starts_where_the_variable_is_set(monkeypatch, home):
    monkeypatch.setenv("TOKENCURVE_TAGS", "release=2.4")
    assert settings.load().home == home
