"""The sentence that opens each page and each report."""

from itertools import groupby

from tokencurve.headroom import OVERFLOWED
from tokencurve_collector import wording
from tokencurve_collector.analysis.totals import Totals
from tokencurve_collector.store.queries.sessions import Census, Session
from tokencurve_collector.store.queries.spend import Group
from tokencurve_collector.store.queries.strategies import Strategy
from tokencurve_collector.wording import counted, percent

NO_CALLS = "No calls match."
NO_SESSIONS = "No sessions match."
HOW_TO_TAG = "To follow a conversation, make its calls inside tokencurve.session(chat_id)."
HOW_TO_SET_LIMIT = 'Give the limit with instrument(context_limits={"model-name": 8192}).'


def spend(totals: Totals) -> str:
    if not totals.calls:
        return NO_CALLS
    if not totals.measured:
        return f"{counted(totals.calls, 'call')} reported no token usage."
    used = (
        f"{counted(totals.calls, 'call')} used {wording.tokens(totals.input_tokens)} input and "
        f"{wording.tokens(totals.output_tokens)} output tokens"
    )
    if totals.cost_usd is None:
        return f"{used}, at no known price."
    return f"{used}, and cost {'at least ' * totals.is_floor}{wording.usd(totals.cost_usd)}."


def cache(totals: Totals, groups: list[Group]) -> str:
    if totals.cache_hit_ratio is None:
        return "None of these calls reports its cache use." if totals.calls else NO_CALLS
    sentence = f"{percent(totals.cache_hit_ratio)} of input tokens were read from the cache."
    reporting = [group for group in groups if group.totals.cache_hit_ratio is not None]
    if len(reporting) < 2:
        return sentence
    worst = min(reporting, key=lambda group: group.totals.cache_hit_ratio or 0)
    return (
        f"{sentence} The lowest share is {percent(worst.totals.cache_hit_ratio)}, in {worst.title}."
    )


def headroom(census: Census) -> str:
    if not census.sessions:
        return "No session has made a call in the last hour."
    live = counted(census.sessions, "live session")
    if census.at_risk:
        verb = "is" if census.at_risk == 1 else "are"
        return f"{census.at_risk:,} of {live} {verb} near or past the context limit."
    if census.unknown_limit:
        return f"The context limit is unknown for {census.unknown_limit:,} of {live}."
    return f"{live}, none near the context limit."


def listed_sessions(shown: int, total: int) -> str:
    if not total:
        return NO_SESSIONS
    all_of_them = counted(total, "session")
    return f"{all_of_them}." if shown == total else f"The first {shown:,} of {all_of_them}."


def session(shown: Session) -> str:
    if shown.headroom_level == OVERFLOWED:
        limit = f" of {shown.context_limit:,} tokens" if shown.context_limit else ""
        return f"This session overflowed its context limit{limit} on turn {shown.turns:,}."
    if shown.context_tokens is None:
        return "No call in this session has shown the size of its context."
    holds = f"On turn {shown.turns:,} the context holds {shown.context_tokens:,} tokens"
    if shown.context_limit is None:
        return f"{holds}. The model's limit is unknown."
    room = "" if shown.turns_left is None else f", with {wording.turns_left(shown.turns_left)}"
    return f"{holds}, {percent(shown.fill)} of its {shown.context_limit:,} limit{room}."


def strategies(found: list[Strategy]) -> list[str]:
    """Plain averages. They are no verdict, since few sessions can differ by chance."""
    sentences = []
    named = [each for each in found if each.strategy and each.cost_usd_per_session is not None]
    for service, group in groupby(named, lambda each: each.service):
        averages = [
            f"{'at least ' * each.totals.is_floor}{wording.usd(each.cost_usd_per_session)} "
            f"with {each.strategy}"
            for each in group
        ]
        if len(averages) > 1:
            listed = f"{', '.join(averages[:-1])} and {averages[-1]}"
            sentences.append(f"In {service}, a session averaged {listed}.")
    if sentences or not found:
        return sentences or [NO_SESSIONS]
    return ["No service has two priced strategies to compare. Name one with session(strategy=…)."]
