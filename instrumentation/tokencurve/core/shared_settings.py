"""Where the data folder and the collector are: the settings that both ends read."""

import ipaddress
import os
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from platformdirs import user_data_path

# The standard OTLP port often belongs to another collector, whose 200 would swallow our spans.
DEFAULT_PORT = 4418
ENV_PREFIX = "TOKENCURVE_"
CONFIG_NAME = "config.toml"
# These describe one app, so they are not keys of config.toml, which a machine's apps share.
TAGS_VARIABLE = f"{ENV_PREFIX}TAGS"
FORWARD_VARIABLE = f"{ENV_PREFIX}FORWARD_SPANS"
APP_VARIABLES = (TAGS_VARIABLE, FORWARD_VARIABLE)


def absolute(path: str | Path) -> Path:
    # Path.expanduser raises on a name such as ~backup, which a shell leaves as it is.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def default_home() -> Path:
    named = os.environ.get(f"{ENV_PREFIX}HOME")
    return absolute(named) if named else user_data_path("tokencurve", False)


def make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def file_stamp(path: Path) -> tuple[int, int] | None:
    """Changes whenever the file does. None if there is no such file."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


def read_config(home: Path) -> dict[str, Any]:
    """The contents of config.toml. Raises OSError or ValueError if it exists but is unusable."""
    try:
        return tomllib.loads((home / CONFIG_NAME).read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_private(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal", ".svc", ".lan"))


def is_loopback_url(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def is_web_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def fits_in_header(token: str) -> bool:
    return token.isascii() and token.isprintable()
