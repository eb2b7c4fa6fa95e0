"""The end user that a request names becomes the tag `user`."""

import json

import httpx2
import pytest

import tokencurve
from tests.support.clients import HELLO, Canned, anthropic_client, openai_client
from tokencurve.formats.end_user import read_user

ACCOUNT = "0b1f6c1e-5d0a-4c56-9a53-1c2d3e4f5a6b"
DEVICE = "ab" * 32


def users(sink):
    return [json.loads(call.tags or "{}").get("user") for call in sink.calls()]


def test_each_apis_field_is_read(sink):
    openai = openai_client(Canned({}))
    openai.chat.completions.create(model="m", messages=HELLO, user="u1")
    openai.responses.create(model="m", input="hi", safety_identifier="u2")
    openai.embeddings.with_raw_response.create(model="m", input="hi", user="u3")
    ask = {"model": "m", "max_tokens": 1, "messages": HELLO}
    anthropic_client(Canned({})).messages.create(**ask, metadata={"user_id": "u4"})
    http = httpx2.Client(transport=Canned({}))
    http.post("https://api.groq.com/openai/v1/chat/completions", json=ask | {"user": "u5"})
    openai.chat.completions.create(model="m", messages=HELLO)
    assert users(sink) == ["u1", "u2", "u3", "u4", "u5", None]


def test_the_apps_own_tag_wins(server):
    def ask():
        openai_client(Canned({})).chat.completions.create(model="m", messages=HELLO, user="asked")

    tokencurve.instrument(endpoint=server.url)
    for block in (tokencurve.session("s1", user="session"), tokencurve.tags(user="tags")):
        with block:
            ask()
    tokencurve.instrument(endpoint=server.url, tags={"user": "instrument"})
    ask()
    assert users(server) == ["session", "tags", "instrument"]


@pytest.mark.parametrize(
    ("given", "user"),
    [
        (42, "42"),
        ("ada@example.com", "ada@example.com"),
        ("Ada King-Noel", "Ada King-Noel"),
        (json.dumps({"device_id": DEVICE, "account_uuid": ACCOUNT, "session_id": "s"}), ACCOUNT),
        (json.dumps({"device_id": DEVICE, "account_uuid": "", "session_id": "s"}), DEVICE),
        (f"user_{DEVICE}_account_{ACCOUNT}_session_{ACCOUNT[::-1]}", ACCOUNT),
        (f"user_{DEVICE}_account__session_{ACCOUNT}", DEVICE),
        ({"name": "Ada"}, None),
    ],
)
def test_a_name_is_kept_and_a_session_id_is_taken_out(given, user):
    assert read_user({"metadata": {"user_id": given}}) == user


@pytest.mark.parametrize(
    "given", ["please tell me my secret plan", '{"note": "secret"}', "secret" * 30]
)
def test_what_is_no_name_gives_a_digest(given):
    user = read_user({"user": given})
    assert (len(user), "secret" in user) == (17, False)
    assert user == read_user({"user": given}) != read_user({"user": f"{given} "})
