"""Records one request to a model, and emits one span when it ends."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    get_current_span,
)

from tokencurve.core import attributes, clock
from tokencurve.core.attributes import label
from tokencurve.core.fingerprint import Fingerprinter
from tokencurve.core.guard import guard
from tokencurve.core.prompt import Prompt
from tokencurve.core.session_links import Linker, Links
from tokencurve.core.shared_settings import is_private
from tokencurve.formats import token_totals, tool_loops, truncation
from tokencurve.formats.errors import classify_exception
from tokencurve.formats.json_values import Json
from tokencurve.formats.reply import Reply
from tokencurve.formats.reply_text import ReplyStart
from tokencurve.recording import framework_names, held_contexts, recent_calls, tagging, usage
from tokencurve.recording.scope import current_scope

_SCOPE = InstrumentationScope(attributes.SCOPE)
_USER_TAG = f"{attributes.TAG_PREFIX}user"
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_SUCCEEDED, _FAILED = Status(StatusCode.UNSET), Status(StatusCode.ERROR)

# Turns a response's JSON body, or the events of a stream, into a Reply.
ReadReply = Callable[[list[Json]], Reply]


@dataclass(frozen=True, slots=True)
class Recorder:
    """What instrument() set up. A call keeps the one that it started under."""

    resource: Resource
    strategy: str | None
    tags: dict[str, str]  # as attributes
    context_limits: Mapping[str, int]
    fingerprinter: Fingerprinter
    linker: Linker
    emit: Callable[[ReadableSpan], None]
    monitor: Callable[[Mapping[str, Any]], None] | None = None


recorder: Recorder | None = None
# Calls whose reply is still being read, so that the app's exit can end them.
open_calls: dict[Call, Callable[[], None]] = {}


class Call:
    # Set when the app is exiting or uninstrumenting, so on_low_headroom is no longer of use.
    is_shutting_down = False
    is_monitored = True
    may_be_recorded_again = False  # by hand, since its client once had to be
    retries = 0  # how many failed attempts it has replaced
    _ids: bytes | None = None  # the trace id and the span id, where they must not be random
    _ended_ns: int | None = None

    def __init__(
        self,
        recorder: Recorder,
        *,
        operation: str,
        provider: str,
        host: str | None,
        model: str | None,
        port: int | None = None,
        prompt: Prompt | None = None,
        user: str | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        self._recorder = recorder
        self._ending = threading.Lock()
        self._started_ns = clock.now_ns()
        self._first_chunk_ns: int | None = None
        self._parent = get_current_span().get_span_context()
        scope = current_scope.get()
        self._usage_keys = scope.usage_keys
        self._attributes: dict[str, Any] = {
            attributes.OPERATION: operation,
            attributes.PROVIDER: provider,
            attributes.HOST: host,
            attributes.PORT: port,
            attributes.REQUEST_MODEL: model and label(model),
            attributes.STRATEGY: recorder.strategy,
            **(extra or {}),
            **framework_names.find(),
            **tagging.merge(recorder.tags, scope.attributes),
        }
        if user and _USER_TAG not in self._attributes:
            self._attributes = tagging.merge({_USER_TAG: label(user)}, self._attributes)
        self._links: Links | None = None
        self._resumable = False
        self._prompt = prompt  # kept until the end, to check the reported size against it
        # Set on a first turn, where only the reply tells it from others with the same prompt.
        self.reply_start: ReplyStart | None = None
        if prompt:
            with guard:
                self._read_prompt(prompt)

    def _read_prompt(self, prompt: Prompt) -> None:
        values, previous = self._attributes, prompt.previous_response_id
        values[attributes.MAX_OUTPUT_TOKENS] = prompt.max_output_tokens
        values[attributes.CONTEXT_LIMIT] = prompt.context_limit
        values[attributes.CACHE_LIFETIME_SECONDS] = prompt.cache_lifetime_seconds
        values[attributes.PREVIOUS_RESPONSE_ID] = previous and label(previous)
        values[attributes.FINGERPRINT] = self._recorder.fingerprinter.pack(prompt)
        if prompt.conversation_id:
            values.setdefault(attributes.SESSION_ID, label(prompt.conversation_id))
        if attributes.SESSION_ID not in values:
            self._links, self._resumable = self._recorder.linker.of_prompt(prompt), prompt.resumable
            if not self._links.probes:
                self.reply_start = ReplyStart()

    @property
    def has_ended(self) -> bool:
        return self._ending.locked()

    def on_chunk(self, chunk: bytes = b"") -> bool:
        """Note the first chunk of a stream. Returns True to be called for the next one too."""
        if self._first_chunk_ns is None:
            self._first_chunk_ns = clock.now_ns()
        return False

    def end(self, read: Callable[[], Reply] = Reply, error: BaseException | None = None) -> None:
        """Emit the span. Only the first call does so, from whichever thread. It never raises."""
        if not self._ending.acquire(blocking=False):
            return
        open_calls.pop(self, None)
        reply = self.read_safely(read)
        prompt, self._prompt = self._prompt, None
        with guard:
            if error is not None and reply.error is None:
                reply.set_failure(classify_exception(error))
            self._identify_server(reply)
            if reply.unexplained_tokens:
                self._add_unexplained_tokens(reply)
            if prompt:
                self._check_size(reply, prompt)
            span = self._span(reply)
            self._recorder.emit(span)
            recent_calls.remember(self._attributes, needs_same_id=not self.may_be_recorded_again)
            usage.add_call(self._attributes, self._started_ns, self._usage_keys)
            if self._recorder.monitor and self.is_monitored and not self.is_shutting_down:
                self._recorder.monitor(span.attributes or {})

    def discard(self) -> bool:
        """End without a span, because no model ran. False if it had already ended."""
        open_calls.pop(self, None)
        return self._ending.acquire(blocking=False)

    def end_attempt(self) -> None:
        """The request has failed. The span waits, since the client may send it again."""
        self._ended_ns, self._prompt = clock.now_ns(), None

    def replace(self, failed: Call) -> None:
        """Become the retry of a call that is waiting after `end_attempt`."""
        if failed.discard():
            self._started_ns, self.retries = failed._started_ns, failed.retries + 1

    @staticmethod
    def read_safely(read: Callable[[], Reply]) -> Reply:
        with guard:
            return read()
        return Reply()  # an unreadable reply still gives a span, with unknown usage

    def _identify_server(self, reply: Reply) -> None:
        values = self._attributes
        if values[attributes.PROVIDER] == "ollama" and reply.error:
            return  # it passes on the errors of the llama.cpp inside it
        if reply.provider:
            values[attributes.PROVIDER] = reply.provider
        elif reply.provider_if_private and is_private(values[attributes.HOST] or ""):
            values[attributes.PROVIDER] = reply.provider_if_private

    def _add_unexplained_tokens(self, reply: Reply) -> None:
        values = self._attributes
        names = f"{values[attributes.PROVIDER]} {values[attributes.REQUEST_MODEL]} {reply.model}"
        max_output_tokens = values.get(attributes.MAX_OUTPUT_TOKENS)
        token_totals.add_unexplained(reply, reply.unexplained_tokens, names, max_output_tokens)

    def _check_size(self, reply: Reply, prompt: Prompt) -> None:
        if reply.hosted_tools:
            held_tokens = held_contexts.find(prompt)
            tool_loops.estimate_from_prompt(reply, reply.hosted_tools, prompt, held_tokens)
        elif reply.context_is_estimate:
            tool_loops.raise_to_prompt_size(reply, prompt)
        elif self._attributes[attributes.PROVIDER] == "ollama":
            truncation.mark_if_truncated(reply, prompt, self._configured_limit(reply))
        if prompt.resumable or prompt.conversation_id:
            held_contexts.remember(prompt, reply)

    def _configured_limit(self, reply: Reply) -> int | None:
        if asked_for := self._attributes.get(attributes.CONTEXT_LIMIT):
            return int(asked_for)
        if not (limits := self._recorder.context_limits):
            return None
        requested = self._attributes[attributes.REQUEST_MODEL]
        return limits.get(requested) or limits.get(label(reply.model or ""))

    def _span(self, reply: Reply) -> ReadableSpan:
        values = self._attributes
        requested = values[attributes.REQUEST_MODEL]
        values |= {
            attributes.RESPONSE_MODEL: reply.model and label(reply.model),
            attributes.RESPONSE_ID: reply.response_id and label(reply.response_id),
            attributes.INPUT_TOKENS: reply.input_tokens,
            attributes.CACHE_READ_TOKENS: reply.cache_read_tokens,
            attributes.CACHE_WRITE_TOKENS: reply.cache_write_tokens,
            attributes.OUTPUT_TOKENS: reply.output_tokens,
            attributes.REASONING_TOKENS: reply.reasoning_tokens,
            attributes.CONTEXT_LIMIT: self._configured_limit(reply),
            attributes.REFUSAL_LIMIT: reply.refusal_limit,
            attributes.SERVICE_TIER: reply.service_tier and label(reply.service_tier),
            attributes.INFERENCE_GEO: reply.inference_geo and label(reply.inference_geo),
            attributes.PROVIDER_COST_USD: reply.provider_cost_usd,
            attributes.CACHE_MISS_REASON: reply.cache_miss_reason,
            attributes.ERROR: reply.error,
        }
        if links := self._links:
            resumable_id = reply.response_id if self._resumable else None
            first_words = self.reply_start.text if self.reply_start else None
            self._recorder.linker.add_reply(links, first_words, resumable_id)
            values[attributes.LINKS] = links.pack()
        if reply.context_tokens != reply.input_tokens:
            values[attributes.CONTEXT_TOKENS] = reply.context_tokens
        lifetime_seconds = values.get(attributes.CACHE_LIFETIME_SECONDS)
        if reply.cache_write_tokens and lifetime_seconds in attributes.DEARER_CACHE_LIFETIMES:
            reply.mark_write_split()
        if reply.parts:
            values[attributes.BILLED_PARTS] = json.dumps(reply.parts, separators=(",", ":"))
        if self._first_chunk_ns is not None:
            values[attributes.FIRST_CHUNK_SECONDS] = (self._first_chunk_ns - self._started_ns) / 1e9

        parent = self._parent if self._parent.is_valid else None
        # Not `random`: an app that seeds it would repeat our ids.
        trace_id, span_id = divmod(int.from_bytes(self._ids or os.urandom(24)), 1 << 64)
        # Built without a Tracer, which would obey the host app's sampler, attribute limits and
        # OTEL_SDK_DISABLED, and so lose calls that were billed.
        return ReadableSpan(
            name=f"{values[attributes.OPERATION]} {requested or ''}".rstrip(),
            context=SpanContext(parent.trace_id if parent else trace_id, span_id, False, _SAMPLED),
            parent=parent,
            resource=self._recorder.resource,
            attributes={name: value for name, value in values.items() if value is not None},
            kind=SpanKind.CLIENT,
            status=_FAILED if reply.error else _SUCCEEDED,
            start_time=self._started_ns,
            end_time=max(self._ended_ns or clock.now_ns(), self._started_ns),
            instrumentation_scope=_SCOPE,
        )


def end_open_calls() -> None:
    for call, finish in open_calls.copy().items():
        call.is_shutting_down = True
        finish()
    recent_calls.forget()
