"""Names the provider behind a host. Many share one wire format, but each has its own prices."""

from functools import lru_cache

from tokencurve.core.attributes import label

# A domain includes its subdomains, such as eu.api.openai.com, and the first match wins.
# The names are OpenTelemetry's, where it has one.
_BY_DOMAIN = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "googleapis.com": "gcp.vertex_ai",
    "openai.azure.com": "azure.ai.openai",
    "openai.azure.us": "azure.ai.openai",
    "openai.azure.cn": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.us": "azure.ai.openai",
    "api.cognitive.microsoft.com": "azure.ai.openai",
    "azure-api.net": "azure.ai.openai",  # API Management, in front of Azure OpenAI
    "azure.com": "azure.ai.inference",
    "api.cohere.ai": "cohere",
    "api.cohere.com": "cohere",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
    "ollama.com": "ollama",
    "openrouter.ai": "openrouter",
}
# These serve much else besides models.
_SHARED_DOMAINS = (
    "googleapis.com",
    "azure.com",
    "azure-api.net",
    "cognitiveservices.azure.com",
    "cognitiveservices.azure.us",
    "api.cognitive.microsoft.com",
)
# It routes to many sellers, each with its own prices. A base URL may name one: /together/v1.
_HUGGING_FACE = "router.huggingface.co"
# Providers that go by their host's name.
_OTHER_MODEL_DOMAINS = (
    *("api.together.xyz", "api.together.ai", "api.fireworks.ai", "api.cerebras.ai"),
    *("api.sambanova.ai", "api.deepinfra.com", "api.novita.ai", "integrate.api.nvidia.com"),
    *("api.moonshot.ai", "api.moonshot.cn", "api.z.ai", "api.minimax.io", "api.voyageai.com"),
    *("dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "ai-gateway.vercel.sh"),
    *("models.ai.azure.com", _HUGGING_FACE),
)
_MODEL_DOMAINS = tuple(
    f".{domain}" for domain in (*_BY_DOMAIN, *_OTHER_MODEL_DOMAINS) if domain not in _SHARED_DOMAINS
)
_AWS_DOMAINS = (".amazonaws.com", ".api.aws")
_BEDROCK_SERVICES = ("bedrock-runtime", "bedrock-agent-runtime", "bedrock-mantle")
OLLAMA_PORT = 11434


def serves_only_models(host: str) -> bool:
    """True of a provider's own API. It is asked of every POST that the app sends, so is quick."""
    if host.endswith(_AWS_DOMAINS):
        return "bedrock" in host and any(service in host for service in _BEDROCK_SERVICES)
    return f".{host}".endswith(_MODEL_DOMAINS) or host.endswith("aiplatform.googleapis.com")


@lru_cache(maxsize=256)
def identify(host: str, port: int | None, base_path: str = "") -> tuple[str, str]:
    """The provider and the host. An unknown host is its own provider."""
    host = label(host)
    if host.endswith(".cloudapp.azure.com"):  # a virtual machine, which runs its owner's own server
        return "ollama" if port == OLLAMA_PORT else host, host
    for domain, provider in _BY_DOMAIN.items():
        if f".{host}".endswith(f".{domain}"):
            return provider, host
    seller = base_path.strip("/").partition("/")[0]
    if host == _HUGGING_FACE and seller not in ("", "v1"):
        return label(f"huggingface_{seller}"), host
    if ".bedrock" in f".{host}" and host.endswith(_AWS_DOMAINS):  # a VPC endpoint has a prefix
        return "aws.bedrock", host
    return "ollama" if port == OLLAMA_PORT else host, host
