"""Follows the messages of a Realtime or Responses websocket, on which each response is a call."""

import re
from collections import defaultdict, deque
from contextvars import copy_context

from tokencurve.core.guard import guard
from tokencurve.formats import openai_realtime
from tokencurve.formats.json_values import Json, mapping, parse, text
from tokencurve.formats.reply import Reply
from tokencurve.hooks.routes import RESPONSES, Route
from tokencurve.recording import calls
from tokencurve.recording.calls import Call, open_calls
from tokencurve.recording.scope import current_scope

REALTIME = Route("chat", openai_realtime.read_reply)
_TRANSCRIPTION = Route("generate_content", openai_realtime.read_reply)
_TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
_ENDINGS = ("response.done", "response.completed", "response.incomplete", "response.failed")
# Most messages are pieces of audio or text, and are not parsed.
_WORTH_PARSING = (
    r'"type"\s*:\s*"(error|(transcription_)?session\.(cre|upd)ated|[\w.]+_transcription\.completed'
    r'|response\.(created?|done|completed|incomplete|failed))"'
)


class _Lane:
    """The requests with one `stream_id`, which the server answers in order."""

    def __init__(self) -> None:
        self.unanswered: deque[Call] = deque()
        self.running: dict[str | None, Call] = {}  # by response id


class SocketCalls:
    """The hook sends and receives inside `with`, so that a broken connection ends its calls."""

    def __init__(self, route: Route, host: str, port: int | None, model: str | None) -> None:
        self._route, self._host, self._port, self._model = route, host, port, model
        self._transcription_model: str | None = None
        self._opening_context = copy_context()
        self._lanes: dict[str | None, _Lane] = defaultdict(_Lane)
        self._search_text = re.compile(_WORTH_PARSING).search
        self._search_bytes = re.compile(_WORTH_PARSING.encode()).search

    def _events(self, message: object) -> list[Json]:
        if isinstance(message, str):
            return parse(message) if self._search_text(message) else []
        return parse(message) if isinstance(message, bytes) and self._search_bytes(message) else []

    def _start(self, route: Route, request: Json) -> Call | None:
        if not (recorder := calls.recorder):
            return None
        # A thread that only reads the socket is in no session, so it takes that of the opening.
        context = copy_context() if current_scope.get().attributes else self._opening_context.copy()
        call = context.run(route.start, recorder, self._host, self._port, request)
        call.may_be_recorded_again = True
        open_calls[call] = call.end
        return call

    def on_send(self, message: object) -> None:
        if self._route is RESPONSES:  # a Realtime server starts responses by itself too
            with guard:
                for event in self._events(message):
                    if event.get("type") == "response.create":
                        request = mapping(event.get("response")) or event
                        if call := self._start(RESPONSES, request):
                            self._lanes[text(event.get("stream_id"))].unanswered.append(call)

    def on_receive(self, message: object) -> None:
        with guard:
            for event in self._events(message):
                self._read(event)

    def _read(self, event: Json) -> None:
        kind, lane = event.get("type"), self._lanes[text(event.get("stream_id"))]
        if session := mapping(event.get("session")):
            self._read_session(session)
        elif kind == _TRANSCRIBED:
            if call := self._start(_TRANSCRIPTION, {"model": self._transcription_model}):
                call.end(lambda: _TRANSCRIPTION.read_reply([event]))
        elif kind == "error":
            if lane.unanswered and not lane.running:  # it was refused, and so never created
                lane.unanswered.popleft().end(lambda: self._route.read_reply([event]))
        elif "response" in event:
            self._read_response(event, lane)

    def _read_response(self, event: Json, lane: _Lane) -> None:
        response_id = text(mapping(event["response"]).get("id"))
        call = lane.running.pop(response_id, None)
        if call is None and lane.unanswered:
            call = lane.unanswered.popleft()
        if not (call := call or self._start(self._route, {"model": self._model})):
            return
        if event.get("type") in _ENDINGS:
            if call.reply_start:
                call.reply_start.read(event)
            call.end(lambda: self._route.read_reply([event]))
        else:
            lane.running[response_id] = call

    def _read_session(self, session: Json) -> None:
        self._model = text(session.get("model")) or self._model
        audio_input = mapping(mapping(session.get("audio")).get("input"))
        settings = audio_input.get("transcription") or session.get("input_audio_transcription")
        self._transcription_model = text(mapping(settings).get("model"))

    def end(self, error: str | None = None) -> None:
        """Responses that were cut off are stored with unknown usage."""
        lanes, self._lanes = self._lanes, defaultdict(_Lane)
        for lane in [*lanes.values()]:
            for call in (*lane.running.values(), *lane.unanswered):
                call.end(lambda: Reply(error=error))

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # Any other error, such as a timeout, leaves it open.
        if (name := type(error).__name__).startswith("ConnectionClosed"):
            self.end(None if name == "ConnectionClosedOK" else name)

    def __del__(self) -> None:
        self.end()
