"""Tells the log and the collector about traffic that may be billed, and that cannot be counted."""

import os
import re
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, TraceFlags

from tokencurve.core import attributes, clock
from tokencurve.core.attributes import label
from tokencurve.core.guard import guard, warn_once
from tokencurve.hooks.patching import Method, ModulePatches, Patch
from tokencurve.recording import calls

# The collector forgets what it has not heard of for days, so traffic that goes on is told again.
_REPEAT_NS = 3600 * 10**9
_MAX_ENTRIES = 50
_OTHERS = (attributes.UNCOUNTED_ENDPOINT, "further endpoints")

_MAX_SEGMENTS = 10
_ID = "{id}"
_WORD = re.compile(r"v\d{1,2}((alpha|beta)\d?)?|[a-z]{1,16}(([A-Z]|[_-][a-z])[a-z]{1,15}){0,3}")
_COLLECTION = re.compile(r"[a-zA-Z_]+s|model")

# When each entry was last sent, and under which instrument().
_sent: dict[tuple[str, str], tuple[int, calls.Recorder]] = {}


def report_uncounted(api: str = "", *, method: str = "", host: str = "", path: str = "") -> None:
    """Name traffic that the totals leave out: once in the log, in `status` and on the Overview.

    For a billed API that reports no usage, give its name, which must be our own fixed text:

        report_uncounted("OpenAI video")

    For an unknown endpoint on a provider's host, give the request's parts as they are. The query
    string is dropped and the ids in the path are blanked:

        report_uncounted(method="POST", host="api.openai.com", path="/v1/things/th_1?key=k")

    Call it on every such request, from any thread: a repeat sends nothing for an hour. It never
    raises, and does nothing without instrument().
    """
    if not (recorder := calls.recorder):
        return
    with guard:
        if api:
            entry = (attributes.UNCOUNTED_API, api)
        else:
            entry = (attributes.UNCOUNTED_ENDPOINT, f"{method.upper()} {host}{_without_ids(path)}")
            if entry not in _sent and len(_sent) >= _MAX_ENTRIES:
                entry = _OTHERS
        now_ns = clock.now_ns()
        sent_ns, sent_by = _sent.get(entry, (0, None))
        if sent_by is recorder and now_ns - sent_ns < _REPEAT_NS:
            return
        _sent[entry] = (now_ns, recorder)
        kind, name = entry[0], label(entry[1])
        warn_once(
            f"use of {name} {'is' if api else 'may be'} billed but not counted, so your totals "
            "leave it out. Report its tokens with tokencurve.record()."
        )
        recorder.emit(_span(recorder, kind, name, now_ns))


def _without_ids(path: str) -> str:
    """Keeps the words of the API. What follows a plural is an id, unless it is a plural too."""
    kept = [""]
    segments = re.split("[?#]", path, maxsplit=1)[0].strip("/").split("/", _MAX_SEGMENTS)
    for segment in filter(None, segments[:_MAX_SEGMENTS]):
        word, _, verb = segment.partition(":")  # Google's, as in models/NAME:predict
        is_member = _COLLECTION.fullmatch(kept[-1]) and not _COLLECTION.fullmatch(word)
        if is_member or not _WORD.fullmatch(word):
            word = _ID
        kept.append(f"{word}:{verb}" if _WORD.fullmatch(verb) else word)
    return "/".join(kept)


def _span(recorder: calls.Recorder, kind: str, name: str, at_ns: int) -> ReadableSpan:
    trace_id, span_id = divmod(int.from_bytes(os.urandom(24)), 1 << 64)
    return ReadableSpan(
        name=attributes.UNCOUNTED,
        context=SpanContext(trace_id, span_id, False, TraceFlags(TraceFlags.SAMPLED)),
        resource=recorder.resource,
        attributes={
            attributes.OPERATION: attributes.UNCOUNTED,
            attributes.UNCOUNTED_KIND: kind,
            attributes.UNCOUNTED_NAME: name,
        },
        start_time=at_ns,
        end_time=at_ns,
    )


def warning_patches(module: str, owners: list[str], method: str, api: str) -> ModulePatches:
    """For an API that sends no HTTP request, so that no route would see it."""

    def wrap(original: Method) -> Method:
        def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            report_uncounted(api)
            return original(self, *args, **kwargs)

        return wrapper

    return ModulePatches(
        module, tuple(Patch(owner, method, wrap, optional=True) for owner in owners)
    )
