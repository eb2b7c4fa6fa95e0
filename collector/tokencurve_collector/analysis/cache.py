"""Says whether a call reused the cache and, where the prompt shows it, why not."""

from tokencurve_collector.analysis.prompts import History
from tokencurve_collector.analysis.threads import Link
from tokencurve_collector.calls import Call


def verdict(call: Call, link: Link | None) -> str:
    if link is None:
        return "first"
    if link.model_changed:
        return "model_changed"
    if link.tools_changed:
        return "tools_changed"
    if link.system_changed:
        return "system_changed"
    reusable_tokens: float = min(link.thread.context_tokens or 0, call.context_tokens or 0)
    if change := link.change:
        if change.history == History.EDITED:
            return "history_edited"
        if change.kept_share:
            reusable_tokens = (link.thread.context_tokens or 0) * change.kept_share
        elif change.history in (History.TRIMMED, History.REPLACED):
            return "history_trimmed"
    if call.cache_read_tokens and 2 * call.cache_read_tokens >= reusable_tokens:
        return "hit"
    return "unknown"
