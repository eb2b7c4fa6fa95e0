"""The public functions that switch counting on and off."""

import inspect
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from tokencurve.core import attributes, shared_settings
from tokencurve.core.attributes import label
from tokencurve.core.fingerprint import Fingerprinter, load_key
from tokencurve.core.guard import guard, warn_once
from tokencurve.core.headroom import Headroom
from tokencurve.core.session_links import Linker
from tokencurve.export.pipeline import Pipeline
from tokencurve.export.shutdown import ExitHooks, sigterm_kills_at_once
from tokencurve.hooks import PATCHES, frameworks, patching
from tokencurve.recording import calls, retries, tagging
from tokencurve.recording.by_hand import is_count
from tokencurve.recording.calls import Recorder

# The most that a slow collector can delay the app's exit. The spans are on disk by then.
_EXIT_WAIT_SECONDS = 0.7

_lock = threading.Lock()
_pipeline: Pipeline | None = None
_emitting_pid: int | None = None
_exiting = False


def instrument(
    *,
    service: str | None = None,
    endpoint: str | None = None,
    token: str | None = None,
    strategy: str | None = None,
    tags: Mapping[str, object] | None = None,
    context_limits: Mapping[str, int] | None = None,
    on_low_headroom: Callable[[Headroom], object] | None = None,
    forward_spans: bool | None = None,
) -> None:
    """Count every model call in this process from now on.

    Calling it again replaces the options. Only a bad option raises.

    Args:
        service: This app's name. Defaults to OTEL_SERVICE_NAME, else "default".
        endpoint: The collector's base URL. Defaults to the one on this machine.
        token: The collector's ingest token, if it has one.
        strategy: The strategy of calls whose session() names none.
        tags: Tags for every call, laid over those in TOKENCURVE_TAGS.
        context_limits: The most input tokens that each model accepts, by model name.
        on_low_headroom: Called as each call ends that leaves its conversation near or past
            the limit, so that the app can compact before the next.
        forward_spans: Also send each span to the backend in the OTEL_EXPORTER_OTLP_ variables.
            Defaults to TOKENCURVE_FORWARD_SPANS, else off.
    """
    global _pipeline
    home = shared_settings.default_home()
    endpoint, token = _find_collector(home, endpoint, token)
    limits = _checked_limits(context_limits or {})
    service = service or os.environ.get("OTEL_SERVICE_NAME") or attributes.DEFAULT_SERVICE
    resource = Resource({attributes.SERVICE: label(service)})
    strategy = label(strategy) if strategy else None
    tagged = tagging.for_every_call(tags)
    monitor = None if on_low_headroom is None else _monitor_for(on_low_headroom)
    target = (home, endpoint, token, _should_forward(forward_spans))
    with _lock:
        replaced = None
        if _pipeline is None or _pipeline.target != target:
            replaced, _pipeline = _pipeline, Pipeline(*target)
        key = token.encode() if token else load_key(home)
        calls.recorder = Recorder(
            resource, strategy, tagged, limits, Fingerprinter(key), Linker(key), _emit, monitor
        )
        patching.apply(PATCHES)
        frameworks.attach_when_imported()
        _exit_hooks.install()
        if replaced:
            replaced.close(_EXIT_WAIT_SECONDS)


def uninstrument() -> None:
    """Send what is pending, and leave the SDKs as they were."""
    global _pipeline
    with _lock:
        calls.recorder = None
        patching.remove()
        _exit_hooks.uninstall()
        calls.end_open_calls()
        if _pipeline:
            _pipeline.close(_EXIT_WAIT_SECONDS)
        _pipeline = None


class Instrumentor:
    """What `tokencurve run` and `opentelemetry-instrument` load. It takes no options."""

    def instrument(self, **_: object) -> None:
        """Never raises, since opentelemetry-instrument would then skip the other libraries."""
        if calls.recorder:  # the app's own options stand
            return
        try:
            instrument()
        except Exception as first_error:
            try:
                instrument(forward_spans=False)
                warn_once(f"calls are counted, but their spans are not forwarded. {first_error}")
            except Exception as error:
                warn_once(f"the calls of this process are not counted. {error}")

    def uninstrument(self, **_: object) -> None:
        uninstrument()


def flush(timeout_seconds: float = 10) -> bool:
    """Wait until the collector has committed every ended call, or else keep them on disk.

    Returns False if neither worked. Apps need this only where the process may be frozen or
    killed without notice, as on serverless platforms.
    """
    retries.end_held()
    pipeline = _pipeline
    return pipeline is None or pipeline.flush(timeout_seconds)


def _monitor_for(callback: Callable[[Headroom], object]) -> Callable[[Mapping[str, Any]], None]:
    if not callable(callback) or inspect.iscoroutinefunction(callback):
        raise TypeError("on_low_headroom must be a plain function, which may start a task.")
    from tokencurve.recording.headroom_monitor import HeadroomMonitor

    return HeadroomMonitor(callback).see


def _emit(span: ReadableSpan) -> None:
    global _emitting_pid
    if _emitting_pid != os.getpid():
        _emitting_pid = os.getpid()
        _exit_hooks.install_in_worker()
    if pipeline := _pipeline:
        # In both cases the process may end before the next batch is written.
        if _exiting or sigterm_kills_at_once():
            pipeline.spool_now([span])
        else:
            pipeline.emit(span)


def _flush_at_exit() -> None:
    global _exiting
    with guard:
        calls.end_open_calls()
        _exiting = True
        if pipeline := _pipeline:
            pipeline.final_flush(_EXIT_WAIT_SECONDS)


_exit_hooks = ExitHooks(_flush_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=calls.open_calls.clear)  # they are the parent's to end


def _find_collector(home: Path, endpoint: str | None, token: str | None) -> tuple[str, str | None]:
    try:
        config = shared_settings.read_config(home)
    except (OSError, ValueError):
        warn_once(
            f"cannot read {home / shared_settings.CONFIG_NAME}; `tokencurve status` says why."
        )
        config = {}

    def setting(name: str) -> str:
        return str(
            os.environ.get(shared_settings.ENV_PREFIX + name.upper()) or config.get(name, "")
        )

    port = setting("port") or shared_settings.DEFAULT_PORT
    endpoint = endpoint or setting("endpoint") or f"http://127.0.0.1:{port}"
    if not _is_base_url(endpoint):
        raise ValueError(
            "The endpoint must be the collector's base URL, such as "
            f"http://127.0.0.1:{shared_settings.DEFAULT_PORT}. Pass a credential as token=."
        )
    token = (token or setting("token")).strip()
    if not shared_settings.fits_in_header(token):
        raise ValueError("The token must be printable ASCII.")
    return endpoint.rstrip("/").removesuffix("/v1/traces"), token or None


def _should_forward(option: bool | None) -> bool:
    if isinstance(option, bool):
        return option
    if option is not None:
        raise TypeError("forward_spans is True or False. OTEL_EXPORTER_OTLP_ENDPOINT says where.")
    given = os.environ.get(shared_settings.FORWARD_VARIABLE, "").strip().lower()
    if given not in ("", "0", "1", "false", "true"):
        raise ValueError(f"{shared_settings.FORWARD_VARIABLE} must be true or false.")
    return given in ("1", "true")


def _is_base_url(endpoint: str) -> bool:
    if not shared_settings.is_web_url(endpoint):
        return False
    url = urlsplit(endpoint)
    return not (url.username or url.password or url.query)


def _checked_limits(limits: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(limits, Mapping) or not all(is_count(n) and n for n in limits.values()):
        raise ValueError('context_limits maps models to tokens, such as {"llama-3": 8192}.')
    return {label(model): int(limit) for model, limit in limits.items()}
