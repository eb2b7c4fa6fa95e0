"""Keeps the session in LlamaIndex's async Bedrock streams.

Without aioboto3, it sends their request from a thread that it gives no context.
"""

import sys
from contextvars import copy_context
from typing import Any

from tokencurve.hooks import patching
from tokencurve.hooks.patching import Method, ModulePatches, Patch

_MODULE = "llama_index.llms.bedrock_converse.base"


def attach() -> None:
    if not getattr(sys.modules[_MODULE], "HAS_AIOBOTO3", True):
        patch = Patch(None, "converse_with_retry_async", _keep_context, optional=True)
        patching.apply([ModulePatches(_MODULE, (patch,))])


class _ClientInContext:
    """A boto3 client that starts its stream in the context in which this was made."""

    def __init__(self, client: Any) -> None:
        self._client, self._context = client, copy_context()

    def converse_stream(self, *args: Any, **kwargs: Any) -> Any:
        return self._context.run(self._client.converse_stream, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def _keep_context(original: Method) -> Method:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("stream") and kwargs.get("client") is not None:
            kwargs["client"] = _ClientInContext(kwargs["client"])
        return await original(*args, **kwargs)

    return wrapper
