"""Checks the parameters of the URL that the viewer opened.

Streamlit ignores a parameter or a value that it does not know, and shows something else without a
word. Here that is an error, which names the parameter.

Only the opened address is checked, and only until its page has been drawn once. After that the URL
changes through clicks, and Streamlit drops what no longer applies. So no click causes an error.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from urllib.parse import urlencode

import streamlit as st

from tokencurve_collector.errors import UserError
from tokencurve_collector.text.dashboard_links import session_path

# Takes a parameter's name and value, and raises BadParameterError if the value will not do.
Check = Callable[[str, str], None]

_UNCHECKED_PAGE, _CURRENT_PAGE = "unchecked_page", "current_page"


class BadParameterError(UserError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def check(page: str, parameters: Mapping[str, Check]) -> None:
    """Must come before any widget, since a widget removes a bad value from the URL."""
    st.session_state[_CURRENT_PAGE] = page
    st.session_state.setdefault(_UNCHECKED_PAGE, page)
    if not _is_unchecked():
        return
    for name in st.query_params:
        if name not in parameters:
            raise BadParameterError(
                name,
                f"The URL parameter {name!r} does not apply to the {page} page, which takes "
                f"{_listed(list(parameters), 'and')}.",
            )
        if len(st.query_params.get_all(name)) > 1 and name != "tag":
            raise BadParameterError(name, f"The URL parameter {name!r} can be given only once.")
        parameters[name](name, st.query_params[name])


def accept() -> None:
    """Called once a page has been drawn with no error."""
    if _is_unchecked():
        st.session_state[_UNCHECKED_PAGE] = None


def check_choice(name: str, choices: Sequence[str]) -> None:
    """For a parameter whose choices depend on the data."""
    if _is_unchecked() and name in st.query_params:
        one_of(choices)(name, st.query_params[name])


def refuse(names: Collection[str], where: str) -> None:
    """For parameters that do not apply because of another one."""
    for name in names:
        if _is_unchecked() and name in st.query_params:
            raise BadParameterError(name, f"The URL parameter {name!r} does not apply to {where}.")


def _is_unchecked() -> bool:
    return bool(st.session_state[_UNCHECKED_PAGE] == st.session_state[_CURRENT_PAGE])


def any_text(name: str, value: str) -> None:
    """Empty text is the same as leaving the parameter out."""


def some_text(name: str, value: str) -> None:
    if not value.strip():
        raise BadParameterError(name, f"The URL parameter {name!r} is empty: give it a value.")


def one_of(choices: Sequence[str]) -> Check:
    def check_value(name: str, value: str) -> None:
        if value not in choices:
            takes = _listed(choices, "or") if choices else "nothing, as there is nothing to choose"
            raise _bad_value(name, value, takes)

    return check_value


def whole_number(least: int, most: int) -> Check:
    def check_value(name: str, value: str) -> None:
        is_number = value.isascii() and value.isdigit() and len(value) <= len(str(most))
        if not (is_number and least <= int(value) <= most):
            raise _bad_value(name, value, f"a whole number from {least:,} to {most:,}")

    return check_value


def _bad_value(name: str, value: str, takes: str) -> BadParameterError:
    return BadParameterError(
        name, f"The URL parameter {name!r} cannot be {value!r}: it takes {takes}."
    )


def _listed(names: Sequence[str], conjunction: str) -> str:
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def without(name: str) -> str:
    """A link to the same page, with every other parameter."""
    kept = {other: st.query_params.get_all(other) for other in st.query_params if other != name}
    return f"?{urlencode(kept, doseq=True)}"


def of_session(service: str, session_id: str) -> str:
    return f".{session_path(service, session_id)}"
