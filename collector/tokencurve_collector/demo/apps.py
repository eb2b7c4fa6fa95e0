"""Six small apps, written as real ones are. Each conversation yields after every call.

All use the openai SDK: for OpenAI, for Gemini's compatible API, and for Claude at OpenRouter.
"""

import random
from collections.abc import Iterator
from typing import Any

import httpx2
import openai

import tokencurve
from tokencurve.core import clock
from tokencurve_collector.demo.model import Model, around, prose
from tokencurve_collector.demo.provider import Provider
from tokencurve_collector.text.formatting import timestamp

Conversation = Iterator[None]

_OPUS = "anthropic/claude-opus-4.8"
_HAIKU = "anthropic/claude-haiku-4.5"
_RELEASE_AGE_NS = 5 * 24 * 3600 * 10**9


def _message(role: str, content: Any) -> Any:
    return {"role": role, "content": content}


def _breakpoint(text: str) -> Any:
    """A part of a message that asks Claude to cache the prompt up to its end."""
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}


def _whole_reply(client: openai.OpenAI, model: str, messages: list[Any]) -> str:
    reply = client.chat.completions.create(model=model, messages=messages)
    return reply.choices[0].message.content or ""


def _streamed_reply(client: openai.OpenAI, model: str, messages: list[Any]) -> str:
    stream = client.chat.completions.create(
        model=model, messages=messages, stream=True, stream_options={"include_usage": True}
    )
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)


class Apps:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._release_ns = clock.now_ns() - _RELEASE_AGE_NS
        models = {
            "gpt-4.1": Model(1_047_576, reply_tokens=220),
            "gpt-5": Model(272_000, reply_tokens=450, reasoning_tokens=3200),
            "gpt-5.5": Model(922_000, reply_tokens=150),
            _OPUS: Model(1_000_000, reply_tokens=120),
            _HAIKU: Model(200_000, reply_tokens=350),
            "gemini-3.6-flash": Model(1_048_576, reasoning_tokens=250),
        }
        http_client = httpx2.Client(transport=Provider(models))

        def client(base_url: str) -> openai.OpenAI:
            return openai.OpenAI(api_key="simulated", base_url=base_url, http_client=http_client)

        # The real addresses select the price lists. The transport never opens a connection.
        self._openai = client("https://api.openai.com/v1")
        self._openrouter = client("https://openrouter.ai/api/v1")
        self._gemini = client("https://generativelanguage.googleapis.com/v1beta/openai")
        # By their size in tokens.
        self._system_prompts = {size: prose(rng, size) for size in (1500, 2500, 3000, 12_000)}

    def _text(self, typical_tokens: int) -> str:
        return prose(self._rng, around(self._rng, typical_tokens))

    def support(self, session_id: str, turns: int) -> Conversation:
        """Resends the whole history, or retrieved notes and the last three exchanges."""
        strategy = tokencurve.assign(session_id, ["replay", "hybrid"])
        system = _message("system", self._system_prompts[3000])
        history: list[Any] = []
        plan = self._rng.choice(["free", "pro"])
        for turn in range(turns):
            context = history
            if strategy == "hybrid":
                context = [_message("user", self._text(600)), *history[-6:]]
            question = _message("user", self._text(160))
            with tokencurve.session(session_id, strategy=strategy, plan=plan):
                reply = _streamed_reply(self._openai, "gpt-4.1", [system, *context, question])
                if turn == turns - 1:
                    tokencurve.outcome(resolved=self._rng.random() < 0.8)
            history += [question, _message("assistant", reply)]
            yield

    def shop(self, session_id: str, turns: int) -> Conversation:
        """Release 2.4 put the time at the top of its system prompt, which broke the cache."""
        release = "2.4" if clock.now_ns() > self._release_ns else "2.3"
        history: list[Any] = []
        for _ in range(turns):
            system = self._system_prompts[12_000]
            if release == "2.4":
                system = f"The time is {timestamp(clock.now_ns() // 1000)}.\n{system}"
            history.append(_message("user", self._text(80)))
            with tokencurve.session(session_id, release=release):
                reply = _whole_reply(
                    self._openai, "gpt-5.5", [_message("system", system), *history]
                )
            history.append(_message("assistant", reply))
            yield

    def tutor(self, session_id: str, turns: int) -> Conversation:
        """Adds new memory on each turn: to the system prompt, or after the history."""
        strategy = tokencurve.assign(session_id, ["memory-in-system", "memory-trailing"])
        history: list[Any] = []
        for _ in range(turns):
            question, memory = self._text(200), self._text(1400)
            system = [_breakpoint(self._system_prompts[12_000])]
            if strategy == "memory-in-system":
                system.append({"type": "text", "text": memory})
                newest = [_message("user", question)]
            else:
                newest = [_message("user", [_breakpoint(question)]), _message("user", memory)]
            messages = [_message("system", system), *history, *newest]
            with tokencurve.session(session_id, strategy=strategy):
                reply = _whole_reply(self._openrouter, _OPUS, messages)
            history += [_message("user", question), _message("assistant", reply)]
            yield

    def analyst(self, _session_id: str, turns: int) -> Conversation:
        """Spends most of its money on reasoning. It names no session, so one is inferred."""
        history: list[Any] = []
        for _ in range(turns):
            history.append(_message("user", self._text(900)))
            reply = self._openai.responses.create(
                model="gpt-5", instructions=self._system_prompts[1500], input=history
            )
            history.append(_message("assistant", reply.output_text))
            yield

    def search(self, session_id: str, turns: int) -> Conversation:
        """Sends retrieved passages and no history, so its curve stays flat."""
        system = _message("system", self._system_prompts[2500])
        for _ in range(turns):
            passages = _message("user", self._text(2500))
            with tokencurve.session(session_id, strategy="retrieval"):
                _whole_reply(self._gemini, "gemini-3.6-flash", [system, passages])
            yield

    def agent(self, session_id: str, turns: int) -> Conversation:
        """Piles up tool output and never compacts, so a long run ends in an overflow."""
        system = _message("system", [_breakpoint(self._system_prompts[12_000])])
        history: list[Any] = []
        for _ in range(turns):
            tool_output = self._text(5200)
            messages = [system, *history, _message("user", [_breakpoint(tool_output)])]
            try:
                with tokencurve.session(session_id, strategy="replay"):
                    reply = _streamed_reply(self._openrouter, _HAIKU, messages)
            except openai.BadRequestError:
                return
            history += [_message("user", tool_output), _message("assistant", reply)]
            yield
