"""What an alert says."""

from typing import Any
from urllib.parse import urlencode

from tokencurve_collector import wording
from tokencurve_collector.alerts.rules import Alert
from tokencurve_collector.calls import NANO_PER_USD


def sentence(alert: Alert) -> str:
    subject = f"Session {alert.session_id}" if alert.session_id else "A call"
    model = alert.model or "its model"
    if alert.kind == "overflow":
        limit = f" of {alert.context_limit:,} tokens" if alert.context_limit else ""
        return f"{subject} in {alert.service} overflowed the context limit{limit} on {model}."
    room = "" if alert.turns_left is None else f", with {wording.turns_left(alert.turns_left)}"
    return (
        f"{subject} in {alert.service} is at {wording.percent(alert.fill)} of its "
        f"{alert.context_limit:,}-token limit on {model}{room}."
    )


def figures(alert: Alert) -> dict[str, Any]:
    return {
        "id": f"{alert.key % 2**64:016x}",
        "timestamp": wording.timestamp(alert.raised_us),
        "kind": alert.kind,
        "level": alert.level,
        "service": alert.service,
        "session_id": alert.session_id,
        "thread": alert.thread,
        "turn": alert.turn,
        "strategy": alert.strategy,
        "model": alert.model,
        "context_tokens": alert.context_tokens,
        "context_limit": alert.context_limit,
        "fill": alert.fill,
        "turns_left": alert.turns_left,
        "cost_usd": None if alert.cost_nano is None else alert.cost_nano / NANO_PER_USD,
        "message": sentence(alert),
    }


def page_path(service: str, session_id: str | None) -> str:
    """The dashboard page of a session, or for a call with none, the page that lists alerts."""
    if session_id is None:
        return "/headroom"
    return f"/session?{urlencode({'in': service, 'id': session_id})}"
