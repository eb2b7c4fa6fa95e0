"""Serves requests with each web framework. A call's model is the session that it should be in."""

import asyncio
import sys
from typing import Annotated

import httpx
import openai

import tokencurve

tokencurve.instrument()
URL, SAID = sys.argv[1:]
client = openai.OpenAI(base_url=URL, api_key="unused")


def ask(session_id):
    messages = [{"role": "user", "content": SAID}]
    return client.chat.completions.create(model=session_id, messages=messages).model


def body(session_id):
    yield ask(session_id)
    yield ask(session_id)


async def async_body(session_id):
    for chunk in body(session_id):
        await asyncio.sleep(0)
        yield chunk


def body_with_own_session(session_id):
    with tokencurve.session(session_id):
        yield from body(session_id)


BODIES = {"sync": body, "async": async_body, "map": lambda chat: map(ask, [chat, chat])}


async def get_all(app, paths):
    """At once, so that a session which reached another request would show."""
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as http:
        return await asyncio.gather(*(http.get(path) for path in paths))


def check(path, text):
    chat = path.rpartition("/")[2]
    assert text.count(chat) == 2, (path, text)
    print(chat)


def fastapi():
    from fastapi import Depends, FastAPI, HTTPException, sse
    from fastapi.responses import StreamingResponse
    from sse_starlette import EventSourceResponse

    app, closed = FastAPI(), []

    def in_session(chat: str):
        with tokencurve.session(chat) as usage:
            try:
                yield usage
            except HTTPException:
                closed.append(chat)
                raise

    async def in_session_async(chat: str):
        with tokencurve.session(chat):
            yield

    def database():
        yield

    @app.get("/block/{kind}/{chat}")
    def block(kind: str, chat: str):
        with tokencurve.session(chat):
            return StreamingResponse(content=BODIES[kind](chat))

    @app.get("/events/{chat}")
    async def events(chat: str):
        with tokencurve.session(chat):
            return EventSourceResponse(async_body(chat))

    @app.get("/own/{chat}")
    def own(chat: str):
        return StreamingResponse(body_with_own_session(chat))

    @app.get("/own/events/{chat}", response_class=sse.EventSourceResponse)
    def own_events(chat: str):
        yield from body_with_own_session(chat)

    @app.get("/depends/{chat}")
    def depends(chat: str, usage: Annotated[tokencurve.Usage, Depends(in_session)]):
        answer = ask(chat) + ask(chat)
        assert usage.calls == 2
        return answer

    @app.get("/depends/stream/{chat}", dependencies=[Depends(in_session)])
    async def depends_stream(chat: str):
        return StreamingResponse(body(chat))

    @app.get("/depends/async/{chat}", dependencies=[Depends(in_session_async)])
    def depends_async(chat: str):
        return StreamingResponse(async_body(chat))

    both = [Depends(database, scope="function"), Depends(in_session)]

    @app.get("/depends/yield/{chat}", dependencies=both, response_class=StreamingResponse)
    def depends_yield(chat: str):
        yield from body(chat)

    @app.get("/depends/failing/{chat}", dependencies=[Depends(in_session)])
    def depends_failing(chat: str):
        raise HTTPException(418, ask(chat) + ask(chat))

    @app.get("/plain/{chat}")
    def plain(chat: str):
        return StreamingResponse(body(chat))

    routes = [f"block/{kind}" for kind in BODIES] + ["events", "own", "own/events", "depends"]
    routes += [f"depends/{kind}" for kind in ("stream", "async", "yield", "failing")]
    paths = [f"/{route}/fastapi-{route.replace('/', '-')}" for route in routes] + ["/plain/none"]
    for path, response in zip(paths, asyncio.run(get_all(app, paths)), strict=True):
        check(path, response.text)
    assert closed == ["fastapi-depends-failing"]


def flask():
    from flask import Flask, Response, stream_with_context

    app = Flask(__name__)

    @app.get("/block/<chat>")
    def block(chat):
        with tokencurve.session(chat):
            return Response(stream_with_context(body(chat)))

    @app.get("/own/<chat>")
    def own(chat):
        return body_with_own_session(chat)

    @app.get("/plain/<chat>")
    def plain(chat):
        return Response(body(chat))

    for path in ("/block/flask-block", "/own/flask-own", "/plain/none"):
        check(path, app.test_client().get(path).text)


def session_middleware(get_response):
    def middleware(request):
        chat = request.path.rpartition("/")[2]
        with tokencurve.session(None if chat == "none" else chat):
            return get_response(request)

    return middleware


urlpatterns = []


def django():
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.http import HttpResponse, StreamingHttpResponse
    from django.test import Client
    from django.urls import path as route

    async def stream_async(_, chat):
        return StreamingHttpResponse(async_body(chat))

    settings.configure(
        ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=[f"{__name__}.session_middleware"]
    )
    urlpatterns.extend(
        [
            route("plain/<chat>", lambda _, chat: HttpResponse(ask(chat) + ask(chat))),
            route("sync/<chat>", lambda _, chat: StreamingHttpResponse(body(chat))),
            route("async/<chat>", stream_async),
        ]
    )
    app = get_asgi_application()
    for path in ("/plain/django-wsgi", "/sync/django-wsgi-stream", "/sync/none"):
        check(path, Client().get(path).getvalue().decode())
    paths = ["/plain/django-asgi", "/async/django-asgi-stream", "/async/none"]
    for path, response in zip(paths, asyncio.run(get_all(app, paths)), strict=True):
        check(path, response.text)


for serve in (fastapi, flask, django):
    serve()
