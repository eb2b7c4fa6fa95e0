"""Keeps the live refresh from undoing a click on another page.

Each tick of Streamlit's timer names the page that the browser shows. A tick sent between a click
and its answer names the old page, and Streamlit then stays on that page or stops the timer.
"""

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.proto.BackMsg_pb2 import BackMsg


class DropStaleTicks:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        chosen_page = ""  # empty while the page is known only by its address

        async def receive_current() -> Message:
            nonlocal chosen_page
            while True:
                message = await receive()
                request = BackMsg.FromString(message.get("bytes") or b"")
                if not request.HasField("rerun_script"):
                    return message
                rerun = request.rerun_script
                if not rerun.is_auto_rerun:
                    chosen_page = rerun.page_script_hash
                if chosen_page in ("", rerun.page_script_hash):
                    return message

        await self._app(scope, receive_current if scope["type"] == "websocket" else receive, send)
