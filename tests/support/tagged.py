"""Traffic in which every name and tag varies from call to call, even within a session."""

import random

from tests.support.spans import DECEMBER_FIRST, fingerprint, received, span, write

# Among them, what would break JSON, a path into it, a filter's syntax or the word for the rest.
TAGS = {
    "customer": ["acme", "Acme", "Ünï, Inc.", 'a","plan":"pro', " padded ", "", "(others)"],
    "plan": ["free", "pro"],
    'odd "name".x=\\': ["1", "2"],
}
NAMES = {
    "service": ["shop", "desk"],
    "model": ["gpt-5", "gpt-4o-mini", "unlisted"],
    "provider": ["openai", "azure.ai.openai"],
    "strategy": ["replay", "hybrid"],
    "agent": ["planner", "writer"],
}
# Clocks go forward in New York on the sixth day, and a month ends on the first.
START = DECEMBER_FIRST - 274 * 86_400 - 86_400
DAYS = 10


def store_tagged(database, seed, calls=400):
    rng, spans = random.Random(seed), {service: [] for service in NAMES["service"]}

    def maybe(values):
        return rng.choice([None, *values])

    for _ in range(calls):
        session, size = maybe(range(12)), rng.randrange(2000, 30_000)
        usage = {
            "input_tokens": size,
            "cache_read_tokens": maybe([0, size // 2]),
            "cache_write_tokens": maybe([100]),
            "output_tokens": rng.randrange(500),
            "reasoning_tokens": maybe([0, 10]),
        }
        if rng.random() < 0.15:
            error = rng.choice([None, "http_500", "timeout", "context_overflow"])
            usage = {"input_tokens": None, "output_tokens": maybe([5]), "error": error}
        spans[rng.choice(NAMES["service"])].append(
            span(
                START + rng.randrange(DAYS * 24) * 3600 + rng.choice([0, 1, 1799.999999, 2700]),
                rng.choice([0, 0.5, 4]),
                session_id=None if session is None else f"s{session}",
                request_model=rng.choice(NAMES["model"]),
                provider=rng.choice(NAMES["provider"]),
                strategy=maybe(NAMES["strategy"]),
                agent=maybe(NAMES["agent"]),
                first_chunk_seconds=maybe([0.25]),
                fingerprint=maybe([fingerprint("a b", rng.choice(["rules", "other"]))]),
                raw={f"tokencurve.tag.{name}": maybe(values) for name, values in TAGS.items()},
                **usage,
            )
        )
    for service, its_spans in spans.items():
        rng.shuffle(its_spans)
        for start in range(0, len(its_spans), 70):
            write(database, received(its_spans[start : start + 70], service))
