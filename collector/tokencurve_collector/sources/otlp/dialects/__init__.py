"""Translates other tools' spans into the current `gen_ai.*` names, with our meaning of each.

No dialect reads a cost, because one that another tool computed is never used.
"""

from functools import lru_cache

from tokencurve.core import attributes
from tokencurve_collector.sources.otlp.dialects import (
    adk,
    anthropic_sdk,
    claude_code,
    common,
    litellm,
    logfire,
    modalities,
    openinference,
    openlit,
    openllmetry,
    opentelemetry,
    vercel,
)
from tokencurve_collector.sources.otlp.dialects.common import MODEL_CALLS, SESSION_KEYS
from tokencurve_collector.sources.otlp.dialects.dialect import Dialect
from tokencurve_collector.sources.otlp.dialects.endpoints import Endpoint
from tokencurve_collector.sources.otlp.spans import Found, Origin, Span

__all__ = ["KEYS", "KIND_KEYS", "MODEL_CALLS", "SESSION_KEYS", "SIGNS", "Endpoint", "translate"]

# Where a span fits two, the earlier wins.
_DIALECTS = (
    openinference.DIALECT,
    vercel.DIALECT,
    claude_code.DIALECT,
    litellm.DIALECT,
    openlit.DIALECT,
    adk.DIALECT,
    logfire.DIALECT,
    anthropic_sdk.DIALECT,
    opentelemetry.DIALECT,
    openllmetry.DIALECT,
    Dialect(scopes=("",)),
)


class _Translator:
    def __init__(self, dialect: Dialect) -> None:
        self.scopes, self.adjust = dialect.scopes, dialect.adjust
        self.aliases = {
            theirs: ours
            for names in (dialect.names, common.NAMES)
            for ours in names
            for theirs in names[ours]
        }
        self.keys = frozenset(self.aliases)


_TRANSLATORS = [_Translator(dialect) for dialect in _DIALECTS]
_BY_MARK = {d.mark: t for d, t in zip(_DIALECTS, _TRANSLATORS, strict=True) if d.mark}
_MARKS = frozenset(_BY_MARK)

# Every attribute that some dialect reads.
KEYS = _MARKS.union(
    common.NAMES,
    common.ALSO_READS,
    modalities.KEYS,
    *(translator.keys for translator in _TRANSLATORS),
    *(dialect.also_reads for dialect in _DIALECTS),
)
# A span with one of these is from a tool whose calls we can tell from its other spans.
KIND_KEYS = _MARKS.union(common.KIND_KEYS)
# A model call that does not name its operation has at least one of these.
SIGNS = _MARKS.union(common.SIGNS, claude_code.SIGNS)


def translate(found: Found, span: Span, origin: Origin) -> None:
    if _MARKS.isdisjoint(found):
        translator = _by_scope(origin.scope[: attributes.MAX_LABEL_LENGTH])
    else:
        translator = next(_BY_MARK[mark] for mark in _BY_MARK if mark in found)
    if not translator.keys.isdisjoint(found):
        for theirs, ours in translator.aliases.items():
            if theirs in found and found.get(ours) is None:
                found[ours] = found[theirs]
    if translator.adjust:
        translator.adjust(found, span, origin.scope)
    common.adjust(found, span)
    if not modalities.KEYS.isdisjoint(found):
        modalities.add_billed_part(found)


@lru_cache(maxsize=256)
def _by_scope(scope: str) -> _Translator:
    return next(each for each in _TRANSLATORS if scope.startswith(each.scopes))
