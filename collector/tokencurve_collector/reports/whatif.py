"""What would a conversation cost under each memory strategy?"""

from dataclasses import dataclass
from typing import NamedTuple

from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.analysis import curves, whatif
from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.analysis.whatif import BASELINE, Conversation, Exchange, Plan
from tokencurve_collector.errors import UserError
from tokencurve_collector.model.call import Call
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.series import Series, series_of
from tokencurve_collector.model.whatif import StrategySizes
from tokencurve_collector.reports import session
from tokencurve_collector.reports.common import sentences
from tokencurve_collector.reports.common.report import Report, Row, Table
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import calls, samples
from tokencurve_collector.text import formatting

_DEFAULT_MODEL = "gpt-5"
_OFFERED_PROVIDERS = ("anthropic", "google", "openai")
_ASSUMPTIONS = (
    "It assumes today's prices, turns within the cache's lifetime, a cold cache on turn 1, and "
    "breakpoints where they help. Making the memory is not counted. It does not predict the "
    "quality of the answers."
)


class Workload(NamedTuple):
    """The conversations to plan for. One of the three `from_` functions makes it."""

    conversations: list[Conversation]
    latest_call: Call | None = None  # if they were recorded; it gives the model and its limit


@dataclass(frozen=True, kw_only=True)
class WhatIfReport(Report):
    plans: list[Plan]
    is_priced: bool
    context_limit: int | None


def build(
    catalog: Catalog, workload: Workload, sizes: StrategySizes, model_name: str | None = None
) -> WhatIfReport:
    """`model_name` may be provider/model. Without it, the recorded model is used."""
    model = _model(catalog, workload, model_name)
    plans = whatif.plans(workload.conversations, sizes, model)
    return WhatIfReport(
        headline=_headline(plans, model),
        table=Table(
            title="Per session",
            rows=[_row(plan, model) for plan in plans],
            columns=(
                "strategy",
                "input_tokens",
                "peak_context_tokens",
                "cost_usd",
                "cost_usd_per_1000_sessions",
                "break_even_turn",
                "overflow_turn",
            ),
        ),
        footnote=_caveats(workload, model),
        plans=plans,
        is_priced=model.rates is not None,
        context_limit=model.context_limit,
    )


def from_sizes(*, turns: int, static: int, user: int, reply: int, reasoning: int) -> Workload:
    exchange = Exchange(user_tokens=user, reply_tokens=reply, output_tokens=reply + reasoning)
    return Workload([Conversation(static, [exchange] * turns)])


def from_session(connection: Connection, session_id: str, service: str | None) -> Workload:
    """The session's longest thread."""
    key = session.find(connection, session_id, service).key
    threads = curves.by_thread(calls.session_calls(connection, key))
    return _from_threads([max(threads.values(), key=len, default=[])])


def from_sessions(connection: Connection, filters: Filters) -> Workload:
    """The longest threads of a random sample of the matching sessions."""
    if not (sample := samples.of_sessions(connection, filters)):
        raise UserError(sentences.NO_SESSIONS)
    return _from_threads(samples.threads(connection, sample))


def model_choices(config: CatalogConfig) -> list[str]:
    """The user's own models and the big providers' current ones. Any other can still be typed."""
    listed = [
        model.id
        for provider in config.price_list().providers
        if provider.id in _OFFERED_PROVIDERS
        for model in provider.models
        if model.context_window and not model.deprecated
    ]
    own = [*(price.model for price in config.prices), *config.aliases]
    return list(dict.fromkeys([_DEFAULT_MODEL, *own, *sorted(listed)]))


def _from_threads(threads: list[list[Call]]) -> Workload:
    conversations = [each for thread in threads if (each := whatif.conversation_of(thread))]
    if not conversations:
        raise UserError("No recorded call there shows the size of its prompt.")
    answered = (call for thread in threads for call in thread if not call.error)
    return Workload(conversations, max(answered, key=lambda call: call.position))


def _model(catalog: Catalog, workload: Workload, name: str | None) -> whatif.Model:
    limit = None
    if name:
        series = _series_named(catalog, name)
    elif workload.latest_call:
        series, limit = workload.latest_call.series, workload.latest_call.context_limit
    else:
        raise UserError("Name a model to price these sizes on, such as --model gpt-5.")
    entry = catalog.entry(series)
    listed = entry.listed_limit
    return whatif.Model(
        name or series.model or formatting.UNKNOWN,
        catalog.rates_today(series),
        entry.caching.min_tokens,
        limit or entry.configured_limit or listed.input_cap or listed.window,
    )


def _series_named(catalog: Catalog, name: str) -> Series:
    """A slash may follow the provider, or be a part of the model's own name."""
    provider, _, model = name.partition("/")
    readings = [(provider, model), (None, name)] if model else [(None, name)]
    for provider_id, model_id in readings:
        series = series_of(service="", provider=provider_id, model=model_id, request_model=model_id)
        if listing := catalog.entry(series).listing:
            # With no provider, the price would count as an estimate.
            return series.changed(provider=listing.provider.id)
    return series


def _row(plan: Plan, model: whatif.Model) -> Row:
    return {
        "strategy": plan.strategy,
        "input_tokens": plan.input_tokens,
        "cache_read_tokens": plan.cache_read_tokens,
        "output_tokens": plan.output_tokens,
        "peak_context_tokens": max(plan.contexts),
        "cost_usd": plan.cost_usd,
        "cost_usd_per_1000_sessions": plan.cost_usd and plan.cost_usd * 1000,
        "break_even_turn": plan.break_even_turn,
        "overflow_turn": plan.overflow_turn,
        "model": model.name,
    }


def _headline(plans: list[Plan], model: whatif.Model) -> str:
    baseline = next(plan for plan in plans if plan.strategy == BASELINE)
    over = f"Over {formatting.counted(len(baseline.contexts), 'turn')} on {model.name}"
    fitting = [plan for plan in plans if plan.overflow_turn is None]
    if not fitting:
        return f"{over}, every strategy overflows the context limit."
    overflow = ""
    if baseline.overflow_turn:
        overflow = f" {BASELINE} overflows on turn {baseline.overflow_turn:,}."
    if baseline.cost_usd is None:
        best = min(fitting, key=lambda plan: plan.input_tokens)
        return f"{over}, which has no price, {best.strategy} sends the fewest tokens.{overflow}"
    best = min(fitting, key=lambda plan: plan.cost_usd or 0)
    cheapest = f"{over}, {best.strategy} is cheapest, at {formatting.usd(best.cost_usd)} a session"
    if best is baseline or overflow or not baseline.cost_usd:
        return f"{cheapest}.{overflow}"
    saving = formatting.percent(1 - (best.cost_usd or 0) / baseline.cost_usd)
    return f"{cheapest}: {saving} less than {BASELINE}."


def _caveats(workload: Workload, model: whatif.Model) -> str:
    caveats = []
    if (count := len(workload.conversations)) > 1:
        caveats.append(f"These are means over {formatting.counted(count, 'session')}.")
    caveats.append(_ASSUMPTIONS)
    if model.rates and model.rates.is_estimate:
        caveats.append("The model's price is an estimate.")
    if model.context_limit is None:
        caveats.append("The model's context limit is unknown, so no overflow is foreseen.")
    return " ".join(caveats)
