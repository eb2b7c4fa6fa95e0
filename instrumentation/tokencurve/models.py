"""Finds a model in genai-prices, and from that its context limit.

The shim does not import this: the price data takes a fifth of a second to load.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider

# OpenTelemetry's names for providers that genai-prices knows by another, or would mistake.
_PROVIDER_IDS = {
    "aws.bedrock": "aws",
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "gcp.gemini": "google",
    "gcp.gen_ai": "google",
    "gcp.vertex_ai": "google",
    "x_ai": "x-ai",
}
_MODEL_MAKERS = ("openai", "anthropic", "google")
_OPEN_WEIGHTS = re.compile(r"gpt-oss|gemma")
_SELF_HOSTED = ("llama.cpp", "ollama", "vllm")

# Where the most input accepted is not genai-prices' window. OpenAI reserves 128,000 tokens of
# the window for output. Source: max_input_tokens in LiteLLM 1.115.1's model list.
_INPUT_CAPS = (
    (r"gpt-5(\.1|\.2(-pro)?|\.3-codex|(\.4)?-(mini|nano)|-search-api|\.6-cyber)?", 272_000),
    (r"gpt-5\.6-(luna|sol|terra)|gpt-6(\.[1-3])?-.+", 922_000),
    (r"gpt-4\.1(-mini|-nano)?", 1_047_576),
    (r"gemini-(2\.5|3|3\.[15-8])-(pro|flash)(-lite|-preview)?", 1_048_576),
)


class Listing(NamedTuple):
    provider: Provider
    model: ModelInfo
    # The call went to an unknown host, taken for a gateway to this model's maker.
    assumed: bool


@lru_cache(maxsize=4096)
def find_listing(provider: str | None, host: str | None, model: str | None) -> Listing | None:
    if not model or provider in _SELF_HOSTED:
        return None
    model = model.removeprefix("models/")
    provider_id = (
        None if provider in (host, "unknown") else _PROVIDER_IDS.get(provider or "", provider)
    )
    if host and (seller := _provider(url=f"https://{host}/")):
        return _listing(seller, model, assumed=False)
    seller = _provider(provider_id=provider_id) if provider_id else None
    if seller and not (host and seller.id in _MODEL_MAKERS):
        return _listing(seller, model, assumed=False)
    if provider_id and not seller:
        return None
    # Nobody can self-host a closed model, whereas an open one may well cost nothing here.
    maker = _provider(model=model)
    if maker and maker.id in _MODEL_MAKERS and not _OPEN_WEIGHTS.search(model.lower()):
        return _listing(maker, model, assumed=True)
    return None


def known_limit(listing: Listing) -> int | None:
    name = listing.model.id.rpartition("/")[2]
    caps = (cap for pattern, cap in _INPUT_CAPS if re.fullmatch(pattern, name))
    return next(caps, listing.model.context_window)


def _provider(
    model: str | None = None, provider_id: str | None = None, url: str | None = None
) -> Provider | None:
    try:
        return get_snapshot().find_provider(model, provider_id, url)
    except LookupError:
        return None


def _listing(provider: Provider, model: str, *, assumed: bool) -> Listing | None:
    found = provider.find_model(model, all_providers=get_snapshot().providers)
    return Listing(provider, found, assumed) if found else None
