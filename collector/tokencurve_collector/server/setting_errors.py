"""Says what is wrong with a setting, and where it was set.

No message quotes a value, since any of them may be a secret.
"""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_settings import SettingsError

from tokencurve.core.shared_settings import APP_VARIABLES, ENV_PREFIX
from tokencurve_collector.errors import UserError

# In a variable's name, this steps into a table: TOKENCURVE_ALERTS__NOTIFY.
NESTING = "__"
# The tests' own variables, and those that Kubernetes sets for a service named tokencurve.
_NOT_SETTINGS = re.compile(rf"^{ENV_PREFIX}TEST_|_SERVICE_(HOST|PORT)|_PORT_\d+_TCP|_PORT=tcp://")
# Their keys are model names. TOML reads `gpt-4.1 = 9` as a table named gpt-4.
_TABLES_BY_MODEL = ("aliases", "context_limits")
_LIST_EXAMPLES = {
    "notify": '["https://example.com/hook"]',
    "prune_tags": '["user"]',
    "ignore_uncounted": '["OpenAI video"]',
}


def check_variable_names(settings: type[BaseModel]) -> None:
    """Raises on a misspelt variable, which pydantic-settings would ignore."""
    known = [ENV_PREFIX + name.upper().replace(".", NESTING) for name in _names(settings)]
    known += APP_VARIABLES
    for name, given in os.environ.items():
        is_ours = name.startswith(ENV_PREFIX) and not _NOT_SETTINGS.search(f"{name}={given}")
        if is_ours and name not in known:
            raise _unknown(name, "in the environment", known)


def not_json(error: SettingsError) -> UserError:
    # The error names its field only in its text. Without that, all of our variables are listed.
    field = re.search(r'field "(\w+)"', str(error))
    prefix = ENV_PREFIX + field[1].upper() if field else ENV_PREFIX
    names = " or ".join(name for name in os.environ if name.startswith(prefix))
    return UserError(f'Correct {names}: lists and tables are JSON, such as ["…"].')


def invalid(
    error: ValidationError, settings: type[BaseModel], by_place: Mapping[str, dict[str, Any]]
) -> UserError:
    """Explains the first fault. `by_place` holds what each source gave, the strongest first."""
    fault = error.errors()[0]
    path = [step for step in fault["loc"] if isinstance(step, str)]
    name = ".".join(path)
    place = next(place for place, given in by_place.items() if _gives(given, path))
    if fault["type"] == "extra_forbidden":
        *tables, key = path
        if key in settings.model_fields:
            return UserError(f"Move {key} above the first [table] {place}: it is under {path[0]}.")
        return _unknown(name, place, _candidates(settings, tables))

    if fault["type"] == "list_type":
        example = _LIST_EXAMPLES.get(path[-1], f"[[{name}]] tables")
        reason = f"it must be a list, such as {example}"
    elif isinstance(fault["input"], dict) and path[0] in _TABLES_BY_MODEL:
        reason = 'a name with a dot needs quotes, such as "gpt-4.1"'
    elif fault["type"] == "dict_type":
        reason = 'it must be a table, such as { name = "value" }'
    elif fault["type"] == "missing":
        reason = "it is missing"
    else:
        reason = fault["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
    return UserError(f"Correct the setting {name} {place}: {reason}.")


def _gives(given: dict[str, Any], path: list[str]) -> bool:
    """Whether a source sets this path. Sources are merged key by key in a table, not in a list."""
    name, *inner = path
    if inner and isinstance(given.get(name), dict):
        return inner[0] in given[name]
    return name in given


def _names(model: type[BaseModel]) -> list[str]:
    """A model's keys, and those of its tables, such as `alerts.notify`."""
    names = []
    for name, field in model.model_fields.items():
        names.append(field.alias or name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            names += [f"{name}.{inner}" for inner in _names(field.annotation)]
    return names


def _candidates(settings: type[BaseModel], tables: list[str]) -> list[str]:
    """What an unknown key may have meant: in a [[list]], that list's keys, and else any setting."""
    model: Any = settings
    for table in tables:
        model = model.model_fields[table].annotation
        if entry_types := get_args(model):
            return [".".join([*tables, name]) for name in _names(entry_types[0])]
    return _names(settings)


def _unknown(name: str, place: str, known: Iterable[str]) -> UserError:
    by_key = {_last_key(setting): setting for setting in known}
    if close := difflib.get_close_matches(_last_key(name), by_key, n=1):
        advice = f"did you mean {by_key[close[0]]}?"
    else:
        advice = "remove it, or see `tokencurve up --help`."
    return UserError(f"There is no setting {name} {place}: {advice}")


def _last_key(setting: str) -> str:
    return setting.removeprefix(ENV_PREFIX).lower().rpartition(".")[2]
