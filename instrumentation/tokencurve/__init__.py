"""Count the tokens of every LLM call, without seeing a word of it.

    import tokencurve
    tokencurve.instrument()

    with tokencurve.session(chat_id, strategy="replay", user="u7"):
        client.responses.create(...)

`__all__` is the public interface. The subpackages are internal, and may change.
"""

from tokencurve._instrument import flush, instrument, uninstrument
from tokencurve.core.headroom import Headroom
from tokencurve.recording.by_hand import outcome, record
from tokencurve.recording.session import assign, session, tags
from tokencurve.recording.usage import CallUsage, Usage

__all__ = [
    "CallUsage",
    "Headroom",
    "Usage",
    "assign",
    "flush",
    "instrument",
    "outcome",
    "record",
    "session",
    "tags",
    "uninstrument",
]
