"""What the openai SDK needs besides the hook on its base client."""

from tokencurve.hooks.routes import LIVE
from tokencurve.hooks.uncounted import warning_patches
from tokencurve.hooks.usage_option import STREAM_HELPER_PATCHES

# The websockets that are billed by the second: the module, and the class that opens one.
_LIVE_SOCKETS = (
    ("realtime.translations.translations", "TranslationsConnectionManager"),
    ("live.live", "LiveConnectionManager"),
    ("live.forks", "ForksConnectionManager"),
    ("live.sideband", "SidebandConnectionManager"),
)
PATCHES = [
    STREAM_HELPER_PATCHES,
    *(
        warning_patches(f"openai.resources.{module}", [owner, f"Async{owner}"], "__init__", LIVE)
        for module, owner in _LIVE_SOCKETS
    ),
]
