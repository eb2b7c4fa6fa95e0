"""Keeps a call's session through web, task and agent frameworks. They make no calls themselves."""

from functools import partial
from importlib import import_module

from wrapt import register_post_import_hook

from tokencurve.core.guard import guard

# A framework's module, and the file here whose attach() runs once the app has imported it.
_FILE_OF_MODULE = {
    "agents.run": "openai_agents",
    "celery.signals": "celery",
    "django.http.response": "web",
    "fastapi.dependencies.utils": "web",
    "fastapi.routing": "web",
    "llama_index.llms.bedrock_converse.base": "llama_index",
    "sse_starlette.sse": "web",
    "starlette.responses": "web",
    "werkzeug.wrappers.response": "web",
}
_awaited: set[str] = set()


def attach_when_imported() -> None:
    for module in _FILE_OF_MODULE.keys() - _awaited:
        _awaited.add(module)
        register_post_import_hook(partial(_attach, module), module)  # at once, if it is loaded


def _attach(module: str, _: object) -> None:
    _awaited.discard(module)
    with guard:
        import_module(f"{__name__}.{_FILE_OF_MODULE[module]}").attach()
