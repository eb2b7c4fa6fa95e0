"""Words an alert: as one sentence, and as the JSON event that a target is sent."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlencode

from tokencurve.core.headroom import WARNING, urgency
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import NANO_PER_USD, decode_tags
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.text import formatting
from tokencurve_collector.text.dashboard_links import session_path
from tokencurve_collector.text.tag_syntax import format_tag

_LISTED_IN_DIGEST = 5
_RANGE_OF_PERIOD = {"day": "today", "month": "this-month"}
_LISTED_TAGS = 8  # in a sentence; the JSON has them all
# Characters that chat and mail clients turn into mentions, links, tags, emoji or emphasis. A colon
# or an underscore is left alone where it does no harm, as in "chat_42:a".
_MARKUP = re.compile(r"[<>@&#*`~|\\\[\]()]|:(?=/|\w+:)|(?<![^\W_])_|_(?![^\W_])")
_FULL_WIDTH_OFFSET = 0xFEE0  # from an ASCII character to its full-width form in Unicode

Escape = Callable[[str], str]


def escape_markup(name: str) -> str:
    """Swap in look-alike characters, so that a name cannot ping a channel or become markup."""
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + _FULL_WIDTH_OFFSET), name)


def scope(
    service: str | None, model: str | None, strategy: str | None, tags: dict[str, str]
) -> str:
    """Such as "support-bot · customer=acme", or nothing for all calls."""
    return " · ".join(filter(None, [service, model, strategy, *_pairs(tags)]))


def _pairs(tags: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in tags.items()]


def sentence(alert: Alert, escape: Escape = str) -> str:
    """`escape` is applied to each name that came from a span."""
    tags = decode_tags(alert.tags)
    if alert.period:
        group = escape(scope(alert.service, alert.model, alert.strategy, tags))
        if alert.kind == "runaway":
            return _about_runaway(alert, group)
        return _about_budget(alert, group, escape)
    listed = [escape(pair) for pair in _pairs(tags)]
    if len(listed) > _LISTED_TAGS:
        listed[_LISTED_TAGS:] = [f"and {len(listed) - _LISTED_TAGS} more"]
    return _about_calls(alert, escape) + (f" Tags: {', '.join(listed)}." if listed else "")


def _about_runaway(alert: Alert, driver: str) -> str:
    cause = f" {_dollars(alert.driver_nano)} of it is from {driver}." if driver else ""
    return (
        f"The last hour has cost {_dollars(alert.cost_nano)}, where that hour usually costs "
        f"{_dollars(alert.usual_nano)}.{cause}"
    )


def _about_budget(alert: Alert, group: str, escape: Escape) -> str:
    period = "Today" if alert.period == "day" else "This month"
    spend = f"{period}'s spend{f' on {group}' if group else ''}"
    cost, budget = _dollars(alert.cost_nano), _dollars(alert.budget_nano)
    if alert.cost_nano is None:
        verb = "is forecast to pass" if alert.kind.endswith("forecast") else "is past"
        return (
            f"{spend} {verb} its {budget} budget for still more values of "
            f"{escape(alert.each_tag or '')}. No further ones will be named."
        )
    if alert.forecast_nano is None:
        return f"{spend} is {cost}, past its {budget} budget."
    return (
        f"{spend} is {cost}, and is forecast to reach {_dollars(alert.forecast_nano)}, past its "
        f"{budget} budget."
    )


def _about_calls(alert: Alert, escape: Escape) -> str:
    service, model = escape(alert.service or ""), escape(alert.model or "its model")
    subject = f"Session {escape(alert.session_id)}" if alert.session_id else "A call"
    cost, budget = _dollars(alert.cost_nano), _dollars(alert.budget_nano)
    if alert.kind == "test":
        return "This is a test of tokencurve's alerts. Nothing is wrong."
    if alert.kind == "cache":
        return (
            f"The cache hit ratio of {service} has fallen to "
            f"{formatting.percent(alert.cache_hit_ratio)}, from "
            f"{formatting.percent(alert.usual_hit_ratio)} over the day before."
        )
    if alert.kind == "session_cost":
        return f"{subject} in {service} has cost {cost} on {model}, past its {budget} budget."
    so_far = "" if alert.cost_nano is None else f" It has cost {cost} so far."
    if alert.kind == "overflow":
        limit = f" of {alert.context_limit:,} tokens" if alert.context_limit else ""
        return f"{subject} in {service} overflowed the context limit{limit} on {model}.{so_far}"
    room = formatting.turns_left_clause(alert.turns_left)
    return (
        f"{subject} in {service} is at {formatting.percent(alert.fill)} of its "
        f"{alert.context_limit:,}-token limit on {model}{room}.{so_far}"
    )


def to_dict(alert: Alert, escape: Escape = str) -> dict[str, Any]:
    return {
        "id": _hex_id(alert.key),
        "timestamp": formatting.timestamp(alert.raised_us),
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
        "cost_usd": _usd(alert.cost_nano),
        "budget_usd": _usd(alert.budget_nano),
        "cache_hit_ratio": alert.cache_hit_ratio,
        "usual_hit_ratio": alert.usual_hit_ratio,
        "message": sentence(alert, escape),
        "tags": decode_tags(alert.tags),
        "period": alert.period,
        "each_tag": alert.each_tag,
        "forecast_usd": _usd(alert.forecast_nano),
        "usual_usd": _usd(alert.usual_nano),
        "driver_usd": _usd(alert.driver_nano),
    }


def event(alerts: Sequence[Alert], dashboard_url: str) -> dict[str, Any]:
    """The JSON that a target is sent: one alert, or a digest of several."""
    worst_first = sorted(alerts, key=lambda a: urgency(a.level, a.turns_left, a.fill), reverse=True)
    events = [
        to_dict(alert, escape_markup) | {"link": dashboard_url + _dashboard_path(alert)}
        for alert in worst_first
    ]
    if len(events) == 1:
        return events[0]
    kinds = Counter(alert.kind.replace("_", " ") for alert in alerts).most_common()
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
    lines = [each["message"] for each in events[:_LISTED_IN_DIGEST]]
    return {
        "id": _hex_id(stable_key(*sorted(alert.key for alert in alerts))),
        "timestamp": formatting.timestamp(max(alert.raised_us for alert in alerts)),
        "kind": "digest",
        "level": worst_first[0].level,
        "message": "\n".join([f"{len(alerts):,} alerts at once ({counts}). The worst:", *lines]),
        "link": f"{dashboard_url}/headroom",
        "alerts": events,
    }


def test_event(dashboard_url: str) -> dict[str, Any]:
    now_us = time.time_ns() // 1000
    key = stable_key("test", now_us)
    alert = Alert(key=key, raised_us=now_us, kind="test", level=WARNING, service=None)
    return event([alert], dashboard_url)


def _dashboard_path(alert: Alert) -> str:
    if alert.service and alert.session_id:
        return session_path(alert.service, alert.session_id)
    if alert.kind in ("overflow", "test"):
        return "/headroom"
    names = {"service": alert.service, "model": alert.model, "strategy": alert.strategy}
    query = [("since", _RANGE_OF_PERIOD.get(alert.period or "", "24h"))]
    query += [(name, given) for name, given in names.items() if given]
    if alert.kind == "cache":
        return f"/cache?{urlencode(query)}"
    query += [("tag", format_tag(*pair)) for pair in decode_tags(alert.tags).items()]
    return f"/spend?{urlencode(query, safe='=')}"


def _hex_id(key: int) -> str:
    return f"{key % 2**64:016x}"


def _usd(nano: int | None) -> float | None:
    return None if nano is None else nano / NANO_PER_USD


def _dollars(nano: int | None) -> str:
    return formatting.usd(_usd(nano))
