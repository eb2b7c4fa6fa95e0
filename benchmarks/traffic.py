"""Spans like the shim's, joined from ready-made bytes so that they cost the sender little."""

import random
import time
from functools import cache, lru_cache
from itertools import islice

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.spans import fingerprint, request, span
from tokencurve.core import attributes
from tokencurve.core.session_links import Links

SERVICES = ("support", "tutor", "agent")
MODELS = (
    ("openai", "api.openai.com", "gpt-5"),
    ("anthropic", "api.anthropic.com", "claude-haiku-4-5"),
)
_OPEN_SESSIONS = 50


def _field(number, payload):
    """A length-delimited protobuf field."""
    size, head = len(payload), [number << 3 | 2]
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload


def _text(key, value, kind=1):
    return _field(9, _field(1, key.encode()) + _field(2, _field(kind, value)))


@cache
def _shared(model, strategy, turn, missed, output_tokens, plain):
    provider, host, name = MODELS[model]
    built = span(
        provider=provider,
        host=host,
        request_model=name,
        response_model=name,
        strategy=strategy,
        input_tokens=5000 + 700 * turn,
        cache_read_tokens=(4300 + 700 * turn) * (turn > 0 and not missed),
        output_tokens=output_tokens,
        max_output_tokens=None if plain else 4096,
    )
    return Span(name="chat", attributes=built.attributes).SerializeToString()


@cache
def _fingerprint(turn, system_changes):
    return fingerprint([f"m{n}" for n in range(2 * turn + 1)], f"rules {turn * system_changes}")


@lru_cache(2 * _OPEN_SESSIONS)
def _customer(session):
    return int(50 * random.Random(session).random() ** 2)


def spans(
    count, *, turns=10, tagged=True, plain=False, users=1000, more_tags=False, days=30, seed=1
):
    """Yields a service and a span. 50 sessions are open at once, and one turn in ten misses."""
    rng = random.Random(seed)
    width = min(_OPEN_SESSIONS, max(count // turns, 1))
    step_ns = int(days * 86_400e9) // count
    first_ns = time.time_ns() - count * step_ns
    keys = {}
    for number in range(count):
        wave, place = divmod(number, turns * width)
        turn, slot = divmod(place, width)
        session = wave * width + slot
        start_ns = first_ns + number * step_ns
        own = Span(
            trace_id=rng.randbytes(16),
            span_id=rng.randbytes(8),
            start_time_unix_nano=start_ns,
            end_time_unix_nano=start_ns + min(step_ns, 2 * 10**9),
        ).SerializeToString()
        strategy = ("replay", "hybrid")[session // 2 % 2]
        own += _shared(
            slot % 2, strategy, turn % 40, rng.random() < 0.1, 30 * rng.randint(1, 9), plain
        )
        own += _text(attributes.RESPONSE_ID, b"resp_%032x" % rng.getrandbits(128))
        if not plain:  # with a digest of the session's own for its tools, so that none repeats
            packed = _fingerprint(turn % 40, session % 4 == 2)
            own += _text(attributes.FINGERPRINT, packed[:6] + session.to_bytes(4) + packed[10:], 7)
        if tagged:
            own += _text(attributes.SESSION_ID, b"%027d-%08d" % (seed, session))
            own += _text(
                f"{attributes.TAG_PREFIX}user",
                b"u%d" % (session % users if session // 4 % 2 else 0),
            )
            if more_tags:  # 50 customers of uneven size, and a value for each session
                own += _text(f"{attributes.TAG_PREFIX}customer", b"c%d" % _customer(session))
                own += _text(f"{attributes.TAG_PREFIX}device", b"d%d" % session)
        else:
            before, keys[slot] = keys.get(slot, [])[: 4 * bool(turn)], [rng.randbytes(8)]
            links = Links(keys[slot], before, rng.randbytes(8))
            keys[slot] = keys[slot] + before
            own += _text(attributes.LINKS, links.pack(), kind=7)
        yield SERVICES[wave % 3], own


def batches(named_spans, size=512, scope=attributes.SCOPE):
    remaining = iter(named_spans)
    while some := list(islice(remaining, size)):
        groups = []
        for service in dict.fromkeys(service for service, _ in some):
            head, scoped = _heads(service, scope)
            scoped += b"".join([_field(2, each) for name, each in some if name == service])
            groups.append(_field(1, head + _field(2, scoped)))
        yield b"".join(groups)


@cache
def _heads(service, scope):
    [group] = request([], service, scope).resource_spans
    return _field(1, group.resource.SerializeToString()), group.scope_spans[0].SerializeToString()
