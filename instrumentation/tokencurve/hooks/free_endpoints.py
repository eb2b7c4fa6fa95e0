"""The POST endpoints of providers that bill no tokens, and so are not reported as uncounted."""

import re

# The first word of a path, after its version.
_FREE_RESOURCES = frozenset(
    {
        *("files", "upload", "uploads", "vector_stores", "containers", "datasets", "libraries"),
        *("assistants", "threads", "skills", "vaults", "memory_stores", "environments", "evals"),
        *("organization", "organizations", "projects", "oauth", "auth", "auth_tokens", "keys"),
        *("traces", "event_logging", "observability", "webhooks", "webhook_endpoints", "batch"),
        *("connectors", "fileSearchStores", "user_profiles", "tunnels", "check-api-key"),
    }
)
# The last word of a path.
_FREE_ACTIONS = frozenset(
    {
        *("count_tokens", "count-tokens", "countTokens", "computeTokens", "input_tokens"),
        *("tokenize", "detokenize", "tokenize-text", "tokenizer", "estimate-token-count"),
        *("moderations", "models", "agents"),
        *("cancel", "archive", "hangup", "reject", "fetchPredictOperation"),
        *("show", "pull", "push", "copy", "create", "me"),  # Ollama
        *("batchGenerateContent", "asyncBatchEmbedContent"),  # counted when they are fetched
    }
)
# Other providers bill for a conversation, or give a batch's results in a form that is not read.
_FREE_AT = {
    "conversations": ("openai", "azure.ai.openai"),
    "batches": ("openai", "azure.ai.openai", "anthropic", "groq"),
}
_PREFIX = r"(/(api|openai|anthropic|inference|compatible-mode|paas|v\d\w*))*/"


def is_free(provider: str, path: str) -> bool:
    if provider == "gcp.vertex_ai":  # most of Vertex is not about models
        return "/publishers/" not in path or not _FREE_ACTIONS.isdisjoint(re.split("[/:]", path))
    words = re.split("[/:]", re.sub(_PREFIX, "", path, count=1))
    return (
        words[0] in _FREE_RESOURCES
        or words[-1] in _FREE_ACTIONS
        or any(word in words[:2] and provider in free_at for word, free_at in _FREE_AT.items())
        or words[:-1] == ["chat", "completions"]  # it edits a stored completion's metadata
    )
