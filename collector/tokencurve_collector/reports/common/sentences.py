"""Sentences and phrases that several reports say."""

from tokencurve_collector.model.totals import Totals
from tokencurve_collector.text import formatting
from tokencurve_collector.text.formatting import counted

NO_CALLS = "No calls match."
NO_SESSIONS = "No sessions match."
HOW_SESSIONS_FORM = (
    "Calls become a session when one resends a message of another, or when they are made inside "
    "tokencurve.session(chat_id)."
)


def cost(totals: Totals) -> str:
    """Such as "$1.20", or "≥ $1.20" if some calls are left out."""
    if totals.cost_usd is None:
        return "unpriced" if totals.unpriced_calls else formatting.UNKNOWN
    return ("≥ " if totals.is_floor else "") + formatting.usd(totals.cost_usd)


def at_least(figure: str, omitted_calls: int) -> str:
    """Such as "$1.20", or "at least $1.20" if the figure leaves out some calls."""
    return f"at least {figure}" if omitted_calls else figure


def spend(totals: Totals) -> str:
    if not totals.calls:
        return NO_CALLS
    if not totals.measured:
        return f"{counted(totals.calls, 'call')} reported no token usage."
    used = (
        f"{counted(totals.calls, 'call')} used {formatting.tokens(totals.input_tokens)} input and "
        f"{formatting.tokens(totals.output_tokens)} output tokens"
    )
    if totals.cost_usd is None:
        return f"{used}, at no known price."
    omitted_calls = totals.unmeasured_calls + totals.unpriced_calls
    return f"{used}, and cost {at_least(formatting.usd(totals.cost_usd), omitted_calls)}."


def gaps(totals: Totals) -> str | None:
    """What a total leaves out, or None if it is complete."""
    missing = []
    if totals.unmeasured_calls:
        missing.append(f"{counted(totals.unmeasured_calls, 'call')} without full usage")
    if totals.unpriced_calls:
        missing.append(f"{counted(totals.unpriced_calls, 'call')} on models with no known price")
    sentences = [f"The cost leaves out {' and '.join(missing)}."] if missing else []
    if totals.estimated_calls:
        sentences.append(f"The price of {counted(totals.estimated_calls, 'call')} is an estimate.")
    return " ".join(sentences) or None
