"""What an app reports for itself: a call that no hook sees, and how well a session went."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, cast

from tokencurve.core import attributes
from tokencurve.core.attributes import label
from tokencurve.core.guard import guard, warn_once
from tokencurve.core.prompt import Prompt
from tokencurve.formats import errors, openai_chat
from tokencurve.formats.reply import Reply
from tokencurve.recording import calls, framework_names, recent_calls
from tokencurve.recording.calls import Call
from tokencurve.recording.scope import current_scope

_MAX_DURATION_SECONDS = 24 * 3600  # more is most likely in another unit, or a timestamp


class _FinishedCall(Call):
    def backdate(self, duration_seconds: float) -> None:
        self._ended_ns = self._started_ns
        self._started_ns -= round(duration_seconds * 1e9)

    def is_counted_already(self, reply: Reply) -> bool:
        return recent_calls.take(self._attributes, reply)


def record(
    *,
    model: str,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    cache_read_tokens: int | None = None,
    cache_write_tokens: int | None = None,
    reasoning_tokens: int | None = None,
    provider: str | None = None,
    duration_seconds: float | None = None,
    error: BaseException | int | str | None = None,
    response_id: str | None = None,
    messages: Sequence[object] | None = None,
) -> None:
    """Count a call that has just ended, made with a client that instrument() does not cover.

    Without instrument(), this does nothing. A count that is left out is stored as unknown.

    Args:
        input_tokens: Includes cache reads and writes.
        output_tokens: Includes reasoning.
        provider: Selects the price list.
        duration_seconds: How long the call took.
        error: The exception, HTTP status or message of a failed call. Only its kind is kept.
        response_id: The provider's id for the reply.
        messages: The prompt, as a list of role and content. Only its fingerprint is kept.
    """
    for name, text in (("model", model), ("provider", provider), ("response_id", response_id)):
        if not isinstance(text, str | None):
            raise TypeError(f"{name} must be a string, not {type(text).__name__}.")
    if duration_seconds is not None and not _is_duration(duration_seconds):
        raise ValueError(f"duration_seconds must be a number, 0 to {_MAX_DURATION_SECONDS:,}.")
    reply = Reply(
        response_id=response_id,
        input_tokens=_checked_count(input_tokens),
        cache_read_tokens=_checked_count(cache_read_tokens),
        cache_write_tokens=_checked_count(cache_write_tokens),
        output_tokens=_checked_count(output_tokens),
        reasoning_tokens=_checked_count(reasoning_tokens),
    )
    raised = error if isinstance(error, BaseException) else None
    if error is not None and raised is None:
        reply.set_failure(_read_failure(error))
    prompt = None if messages is None else _read_prompt(messages)
    if recorder := calls.recorder:
        with guard:
            call = _FinishedCall(
                recorder,
                operation="chat",
                provider=label(provider or "unknown"),
                host=None,
                model=model,
                prompt=prompt,
            )
            if call.is_counted_already(reply):
                warn_once("record() was given a call that is already counted, and is not needed.")
                return
            if duration_seconds:
                call.backdate(float(duration_seconds))
            call.end(lambda: reply, raised)


def _read_failure(error: object) -> errors.Failure:
    if isinstance(error, str):
        return errors.classify("provider_error", error)
    if isinstance(error, int) and 400 <= error < 600:
        return errors.Failure(f"{attributes.HTTP_ERROR_PREFIX}{int(error)}")
    raise ValueError("error must be an exception, a message, or an HTTP status from 400 to 599.")


def _read_prompt(messages: object) -> Prompt:
    if isinstance(messages, list | tuple):
        # A history often holds an SDK's own reply objects, which are pydantic models.
        plain = [
            m.model_dump(exclude_none=True) if hasattr(m, "model_dump") else m for m in messages
        ]
        if all(isinstance(message, Mapping) for message in plain):
            return openai_chat.read_prompt({"messages": [*map(dict, plain)]})
    raise TypeError('messages must be a list such as [{"role": "user", "content": "Hello"}].')


def _is_duration(seconds: Any) -> bool:
    return isinstance(seconds, Real) and 0 <= cast(float, seconds) <= _MAX_DURATION_SECONDS


def is_count(number: Any) -> bool:
    """Some SDKs count in floats, and some apps in NumPy's integers."""
    in_range = isinstance(number, Real) and 0 <= float(number) <= attributes.MAX_TOKENS
    return in_range and int(number) == number


def _checked_count(number: int | None) -> int | None:
    if number is not None and not is_count(number):
        raise ValueError(f"Token counts must be whole numbers, 0 to {attributes.MAX_TOKENS:,}.")
    return None if number is None else int(number)


def outcome(**figures: float) -> None:
    """Record how well the current session went, such as `outcome(resolved=1, rating=4.5)`.

    Strategies are compared on these beside their cost. A later figure replaces an earlier one
    of the same name. Without instrument(), this does nothing.
    """
    if not 0 < len(figures) <= attributes.MAX_TAGS or not all(map(_is_outcome, figures.values())):
        raise ValueError(
            f"outcome() takes 1 to {attributes.MAX_TAGS} named numbers, such as resolved=1."
        )
    if not (recorder := calls.recorder):
        return
    if attributes.SESSION_ID not in framework_names.find() | current_scope.get().attributes:
        warn_once("outcome() outside session() has no session to describe, and is ignored.")
        return
    extra = {attributes.OUTCOME_PREFIX + label(name): float(n) for name, n in figures.items()}
    Call(
        recorder, operation=attributes.OUTCOME, provider="", host=None, model=None, extra=extra
    ).end()


def _is_outcome(number: Any) -> bool:
    return isinstance(number, Real) and abs(cast(float, number)) <= attributes.MAX_OUTCOME
