"""One module for each library that is attached to. `routes.py` says which requests are calls."""

from tokencurve.hooks import (
    aiohttp,
    base_client,
    botocore,
    google_genai,
    httpx,
    litellm,
    openai,
    requests,
    urllib,
    websockets,
)

PATCHES = tuple(
    patches
    for library in (
        base_client,
        openai,
        google_genai,
        litellm,
        httpx,
        requests,
        urllib,
        aiohttp,
        botocore,
        websockets,
    )
    for patches in library.PATCHES
)
