"""Prices calls inside the app, by the settings that a collector with the same home would use."""

import json
import os
from functools import lru_cache
from pathlib import Path

from tokencurve.core import price_list, shared_settings
from tokencurve.core.guard import warn_once
from tokencurve.core.pricing.call_costs import Pricer
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve.core.shared_settings import CONFIG_NAME, ENV_PREFIX

_SETTINGS = ("prices", "discounts", "aliases")


def current_pricer() -> Pricer | None:
    """None while the settings are unusable, since list prices may not be what the user pays."""
    home = shared_settings.default_home()
    variables = tuple(os.environ.get(ENV_PREFIX + name.upper()) for name in _SETTINGS)
    files = (home / CONFIG_NAME, home / price_list.FILE_NAME)
    return _load(home, variables, tuple(map(shared_settings.file_stamp, files)))


@lru_cache(maxsize=1)
def _load(home: Path, variables: tuple[str | None, ...], _stamps: object) -> Pricer | None:
    try:
        in_file = shared_settings.read_config(home)
        settings = {name: in_file[name] for name in _SETTINGS if name in in_file}
        for name, variable in zip(_SETTINGS, variables, strict=True):
            if variable:
                given = json.loads(variable)
                is_table = isinstance(given, dict)
                settings[name] = settings.get(name, {}) | given if is_table else given
        config = CatalogConfig(home=home, **settings)
    except (OSError, TypeError, ValueError):
        warn_once(
            f"costs in the app are unknown, because the prices, discounts or aliases in "
            f"{home / CONFIG_NAME} or in their {ENV_PREFIX} variables cannot be used. "
            "`tokencurve status` says why."
        )
        return None
    return Pricer(config)
