"""Finds the session id and the agent's name that an agent framework has for the current call.

Each framework is asked only once the app has imported it.
"""

import sys
from contextvars import ContextVar
from typing import Any

from tokencurve.core import attributes
from tokencurve.core.attributes import label
from tokencurve.core.guard import guard

_LANGGRAPH = "langgraph.config"
_PYDANTIC_AI = "pydantic_ai._run_context"  # it has no public hook that reaches every agent


class Names:
    def __init__(self, session_id: object = None, agent: object = None) -> None:
        self._session_id, self.agent = session_id, agent

    @property
    def session_id(self) -> object:
        return self._session_id


NO_NAMES = Names()
# Set by hooks/frameworks/openai_agents.py, since that SDK has nothing to ask.
agents_sdk_run: ContextVar[Names] = ContextVar("tokencurve.agents_sdk_run", default=NO_NAMES)


def find() -> dict[str, str]:
    """The names, as span attributes."""
    found: dict[str, str] = {}
    in_run = agents_sdk_run.get()
    if in_run is not NO_NAMES or _LANGGRAPH in sys.modules or _PYDANTIC_AI in sys.modules:
        with guard:
            # Outermost first, as they usually nest: a graph's node runs another framework's agent.
            for names in (_of_langgraph(), in_run, _of_pydantic_ai()):
                if names.session_id not in (None, ""):
                    found.setdefault(attributes.SESSION_ID, label(str(names.session_id)))
                if names.agent:
                    found[attributes.AGENT] = label(str(names.agent))
    return found


def _of_langgraph() -> Names:
    if not (get_config := getattr(sys.modules.get(_LANGGRAPH), "get_config", None)):
        return NO_NAMES
    try:
        config = get_config()
    except RuntimeError:  # outside a graph
        return NO_NAMES
    metadata = config.get("metadata") or {}
    return Names(
        (config.get("configurable") or {}).get("thread_id"),
        metadata.get("lc_agent_name") or _outermost_node(metadata),
    )


def _outermost_node(metadata: dict[str, Any]) -> str | None:
    """A run does not tell its graph's name. In a graph of agents, each top node is one of them."""
    path: str = metadata.get("langgraph_checkpoint_ns") or ""  # as in "node:id|inner node:id"
    if "|" not in path and metadata.get("ls_integration") == "langchain_create_agent":
        return None  # its nodes, "model" and "tools", are steps of one agent
    node = path.partition(":")[0]
    return None if node == "__start__" else node


def _of_pydantic_ai() -> Names:
    get_run = getattr(sys.modules.get(_PYDANTIC_AI), "get_current_run_context", None)
    if not get_run or (run := get_run()) is None:
        return NO_NAMES
    conversation_id = getattr(run, "conversation_id", None)  # older versions have neither
    agent = getattr(getattr(run, "agent", None), "name", None)
    return Names(None if conversation_id and _is_throwaway(run) else conversation_id, agent)


def _is_throwaway(run: Any) -> bool:
    """An app that builds the history itself gets a new id on each turn, which would split its chat.

    A generated id is a UUID7 of the same moment as the run's own.
    """
    if not run.messages or run.messages[0].run_id == run.run_id:
        return False
    if any(m.conversation_id for m in run.messages if m.run_id != run.run_id):
        return False
    from uuid import UUID

    try:
        conversation, this_run = UUID(run.conversation_id), UUID(run.run_id)
    except (TypeError, ValueError):
        return False
    apart_millis = abs((conversation.int >> 80) - (this_run.int >> 80))
    return conversation.version == 7 and apart_millis < 1000
