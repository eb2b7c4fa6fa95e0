"""Five small apps, written as real ones are. Each conversation yields after every call."""

import random
from collections.abc import Iterator
from typing import Any

import anthropic
import httpx2
import openai
from google import genai
from google.genai.types import HttpOptions

import tokencurve
from tokencurve_collector.demo.model import Model, prose
from tokencurve_collector.demo.provider import Provider

Conversation = Iterator[None]
_KEY = "simulated"


def _say(role: str, content: Any) -> Any:
    return {"role": role, "content": content}


def _cached(text: str) -> Any:
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}


class Apps:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        models = {
            "gpt-4.1": Model(1_047_576, reply_tokens=220),
            "gpt-5": Model(272_000, reply_tokens=450, reasoning_tokens=3200),
            "claude-opus-4-8": Model(1_000_000, reply_tokens=120),
            "claude-haiku-4-5": Model(200_000, reply_tokens=350),
            "gemini-3.6-flash": Model(1_048_576, reasoning_tokens=250),
        }
        # The real addresses select the price lists. The transport never opens a connection.
        http = httpx2.Client(transport=Provider(models))
        self._openai = openai.OpenAI(
            api_key=_KEY, base_url="https://api.openai.com/v1", http_client=http
        )
        self._anthropic = anthropic.Anthropic(
            api_key=_KEY, base_url="https://api.anthropic.com", http_client=http
        )
        gemini = HttpOptions(
            base_url="https://generativelanguage.googleapis.com", httpx_client=http
        )
        self._gemini = genai.Client(api_key=_KEY, vertexai=False, http_options=gemini)
        self._system_prompts = {size: prose(rng, size) for size in (1500, 2500, 3000, 12_000)}

    def _text(self, typical_tokens: int) -> str:
        return prose(self._rng, round(typical_tokens * self._rng.uniform(0.5, 1.5)))

    def support(self, session_id: str, turns: int) -> Conversation:
        """Resends the whole history, or retrieved notes and the last three exchanges."""
        strategy = tokencurve.assign(session_id, ["replay", "hybrid"])
        history: list[Any] = []
        plan = self._rng.choice(["free", "pro"])
        for turn in range(turns):
            context = history
            if strategy == "hybrid":
                context = [_say("user", self._text(600)), *history[-6:]]
            question = _say("user", self._text(160))
            with tokencurve.session(session_id, strategy=strategy, plan=plan):
                stream = self._openai.chat.completions.create(
                    model="gpt-4.1",
                    messages=[_say("system", self._system_prompts[3000]), *context, question],
                    stream=True,
                )
                reply = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
                if turn == turns - 1:
                    tokencurve.outcome(resolved=self._rng.random() < 0.8)
            history += [question, _say("assistant", reply)]
            yield

    def tutor(self, session_id: str, turns: int) -> Conversation:
        """Has fresh memory on each turn: in the system prompt, or after the history."""
        strategy = tokencurve.assign(session_id, ["memory-in-system", "memory-trailing"])
        history: list[Any] = []
        for _ in range(turns):
            question, memory = self._text(200), self._text(1400)
            system = [_cached(self._system_prompts[12_000])]
            if strategy == "memory-in-system":
                system.append({"type": "text", "text": memory})
                newest = [_say("user", question)]
            else:
                newest = [_say("user", [_cached(question)]), _say("user", memory)]
            with tokencurve.session(session_id, strategy=strategy):
                reply: Any = self._anthropic.messages.create(
                    model="claude-opus-4-8",
                    max_tokens=1024,
                    system=system,
                    messages=history + newest,
                )
            history += [_say("user", question), _say("assistant", reply.content[0].text)]
            yield

    def analyst(self, _session_id: str, turns: int) -> Conversation:
        """A reasoning model, most of whose bill is unseen tokens. It names no session."""
        history: list[Any] = []
        for _ in range(turns):
            history.append(_say("user", self._text(900)))
            reply = self._openai.responses.create(
                model="gpt-5", instructions=self._system_prompts[1500], input=history
            )
            history.append(_say("assistant", reply.output_text))
            yield

    def search(self, session_id: str, turns: int) -> Conversation:
        """Sends retrieved passages and no history, so its curve stays flat."""
        for _ in range(turns):
            with tokencurve.session(session_id, strategy="retrieval"):
                self._gemini.models.generate_content(
                    model="gemini-3.6-flash",
                    contents=self._text(2500),
                    config={"system_instruction": self._system_prompts[2500]},
                )
            yield

    def agent(self, session_id: str, turns: int) -> Conversation:
        """Piles up tool output and never compacts, so a long run ends in an overflow."""
        history: list[Any] = []
        for _ in range(turns):
            tool_output = self._text(5200)
            try:
                with (
                    tokencurve.session(session_id, strategy="replay"),
                    self._anthropic.messages.stream(
                        model="claude-haiku-4-5",
                        max_tokens=1024,
                        system=[_cached(self._system_prompts[12_000])],
                        messages=[*history, _say("user", [_cached(tool_output)])],
                    ) as stream,
                ):
                    reply = stream.get_final_text()
            except anthropic.BadRequestError:
                return
            history += [_say("user", tool_output), _say("assistant", reply)]
            yield
