"""Decides from its method and path whether a request is a model call, and starts recording it."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tokencurve.core.hosts import identify
from tokencurve.core.prompt import Prompt
from tokencurve.formats.json_values import Json, text
from tokencurve.hooks.uncounted import report_uncounted
from tokencurve.recording.background import call_class
from tokencurve.recording.calls import Call, ReadReply, Recorder


class Route(NamedTuple):
    operation: str
    read_reply: ReadReply
    read_prompt: Callable[[Json], Prompt] | None = None
    needs_usage_option: bool = False  # its streams carry usage only on request
    is_poll: bool = False  # it fetches a response that an earlier request started

    def start(
        self, recorder: Recorder, host: str, port: int | None, body: Json, base_path: str = ""
    ) -> Call:
        provider, host = identify(host, port, base_path)
        return call_class(body, is_poll=self.is_poll)(
            recorder,
            operation=self.operation,
            provider=provider,
            host=host,
            port=port,
            model=text(body.get("model")) or text(body.get("agent")),
            prompt=self.read_prompt(body) if self.read_prompt else None,
        )


class Routes:
    """The keys are patterns for "METHOD path". `uncounted` gives the API's name for a warning."""

    def __init__(self, counted: Mapping[str, Route], uncounted: Mapping[str, str] = {}) -> None:
        self._counted = [(re.compile(pattern), route) for pattern, route in counted.items()]
        self._uncounted = uncounted

    def find(self, method: str, path: str) -> Route | None:
        request = f"{method.upper()} {path.partition('?')[0]}"
        for pattern, route in self._counted:
            if pattern.fullmatch(request):
                return route
        for uncounted, api in self._uncounted.items():
            if re.fullmatch(uncounted, request):
                report_uncounted(api)
                break
        return None
