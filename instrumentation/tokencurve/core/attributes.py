"""The span attributes that the shim writes and the collector reads."""

from hashlib import blake2s

SERVICE = "service.name"
HOST = "server.address"
PORT = "server.port"
ERROR = "error.type"

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
SESSION_ID = "gen_ai.conversation.id"
AGENT = "gen_ai.agent.name"
REQUEST_MODEL = "gen_ai.request.model"
MAX_OUTPUT_TOKENS = "gen_ai.request.max_tokens"
PREVIOUS_RESPONSE_ID = "gen_ai.request.previous_response.id"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FIRST_CHUNK_SECONDS = "gen_ai.response.time_to_first_chunk"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"

STRATEGY = "tokencurve.strategy"
TAG_PREFIX = "tokencurve.tag."
CONTEXT_TOKENS = "tokencurve.context.tokens"  # only where it differs from the billed input
CONTEXT_LIMIT = "tokencurve.context.limit"
REFUSAL_LIMIT = "tokencurve.context.refusal_limit"  # the limit that an overflow error named
CONTEXT_WINDOW = "tokencurve.context.window"  # only in spans from 0.2.0 and earlier
FINGERPRINT = "tokencurve.prompt.fingerprint"
LINKS = "tokencurve.prompt.links"  # only outside a session
CACHE_LIFETIME_SECONDS = "tokencurve.cache.lifetime_seconds"  # where the request named one
DEARER_CACHE_LIFETIMES = (3600, 12 * 3600)  # Anthropic's and OpenAI's; their writes cost more
CACHE_MISS_REASON = "tokencurve.cache.miss_reason"  # the provider's own diagnosis
SERVICE_TIER = "tokencurve.usage.service_tier"
INFERENCE_GEO = "tokencurve.usage.inference_geo"  # only where the call was pinned to a region
BILLED_PARTS = "tokencurve.usage.parts"  # JSON; only where the totals cannot price the call
PROVIDER_COST_USD = "tokencurve.usage.provider_cost_usd"
# True on a background response. Two such spans with one RESPONSE_ID are the same call.
BACKGROUND = "tokencurve.background"
OUTCOME_PREFIX = "tokencurve.outcome."
UNCOUNTED_KIND = "tokencurve.uncounted.kind"
UNCOUNTED_NAME = "tokencurve.uncounted.name"

# The instrumentation scope of the shim's spans.
SCOPE = "tokencurve"
# The OPERATION of a span that carries outcomes and is not a model call.
OUTCOME = "tokencurve.outcome"
# The OPERATION of a span that names traffic which cannot be counted, and its UNCOUNTED_KINDs.
UNCOUNTED = "tokencurve.uncounted"
UNCOUNTED_API = "api"
UNCOUNTED_ENDPOINT = "endpoint"
# Values of ERROR.
OVERFLOW = "context_overflow"
HTTP_ERROR_PREFIX = "http_"

DEFAULT_SERVICE = "default"
MAX_LABEL_LENGTH = 256
MAX_TAGS = 32
# Far above any real call, and low enough that sums of them fit the database's integers.
MAX_TOKENS = 100_000_000
MAX_COST_USD = 100_000
MAX_OUTCOME = 1e15


def is_refusal(error: str | None) -> bool:
    """The provider said no, so missing usage means that nothing was billed."""
    return error is not None and error.startswith((HTTP_ERROR_PREFIX, OVERFLOW))


def label(text: str) -> str:
    """Make a name safe for protobuf, both databases and a terminal, keeping names distinct."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    if len(text) > MAX_LABEL_LENGTH:
        suffix = f"~{blake2s(text.encode(), digest_size=8).hexdigest()}"
        text = text[: MAX_LABEL_LENGTH - len(suffix)] + suffix
    return text
