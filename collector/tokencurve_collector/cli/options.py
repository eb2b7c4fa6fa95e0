"""The options that several commands share, each declared once. None means that it was not given.

A command takes a whole group as one parameter, and `expand_groups` turns that into its options:

    @expand_groups
    def export(filter_options: FilterOptions, data_options: DataOptions) -> None: ...
"""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from tokencurve_collector.errors import UserError


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


Output = Annotated[Format, Option("--format")]
Home = Annotated[
    Path | None,
    Option(metavar="FOLDER", help="Holds config.toml, the SQLite file and the spool."),
]
DatabaseUrl = Annotated[
    str | None, Option(metavar="URL", help="Postgres or SQLite. Default: a file in the home.")
]
Host = Annotated[str | None, Option(metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")]
Port = Annotated[int | None, Option(metavar="N", help="The OTLP/HTTP port. Default: 4418.")]
GrpcPort = Annotated[int | None, Option(metavar="N", help="Also take OTLP/gRPC on this port.")]
Token = Annotated[str | None, Option(metavar="SECRET", help="What senders must present.")]
DashboardPort = Annotated[int | None, Option(metavar="N", help="Default: 8501.")]
DashboardUrl = Annotated[
    str | None, Option(metavar="URL", help="The dashboard's address in alerts' links.")
]
DashboardPassword = Annotated[
    str | None, Option(metavar="SECRET", help="What viewers must log in with.")
]


@dataclass(frozen=True)
class FilterOptions:
    """Which calls or sessions a command reads."""

    since: Annotated[
        str | None,
        Option(
            metavar="TIME", help="An age such as 7d, an ISO date or time, this-month or last-month."
        ),
    ] = None
    until: Annotated[
        str | None, Option(metavar="TIME", help="Like --since; the end is left out.")
    ] = None
    service: Annotated[str | None, Option(metavar="NAME", help="Only this service.")] = None
    model: Annotated[str | None, Option(metavar="NAME", help="Only this model.")] = None
    strategy: Annotated[str | None, Option(metavar="NAME", help="Only this strategy.")] = None
    served_model: Annotated[
        str | None, Option(metavar="NAME", help="Only calls that this model answered.")
    ] = None
    provider: Annotated[str | None, Option(metavar="NAME", help="Only this provider.")] = None
    agent: Annotated[str | None, Option(metavar="NAME", help="Only this agent.")] = None
    tag: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Only calls with this tag. Repeatable."),
    ] = None
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="Of dates, such as Europe/Berlin. Default: UTC.")
    ] = None


@dataclass(frozen=True)
class DataOptions:
    """Which database a command reads."""

    demo: Annotated[bool, Option("--demo", help="Read the demo's simulated data.")] = False
    home: Home = None
    database_url: DatabaseUrl = None


FILTER_NAMES = tuple(field.name for field in fields(FilterOptions))


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each field of a dataclass parameter as an option of its own.

    Where the command has a parameter with the same name as a field, the parameter takes the
    option, and the field keeps its default.
    """
    own = inspect.signature(command).parameters
    groups: dict[str, tuple[Any, list[str]]] = {}
    parameters = []
    for name, parameter in own.items():
        if not is_dataclass(group := parameter.annotation):
            parameters.append(parameter)
            continue
        members = [field for field in fields(group) if field.name not in own]
        groups[name] = group, [field.name for field in members]
        parameters += [
            parameter.replace(name=field.name, annotation=field.type, default=field.default)
            for field in members
        ]

    @wraps(command)
    def with_groups(**given: Any) -> None:
        for name, (group, members) in groups.items():
            given[name] = group(**{member: given.pop(member) for member in members})
        command(**given)

    with_groups.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_groups


class FilteredCommand(TyperCommand):
    """Refuses a second value for a filter that takes one. Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args.copy())
        for option, times in Counter(given).items():
            if times > 1 and option.name in FILTER_NAMES and not option.multiple:
                raise UserError(f"{option.opts[0]} takes one value: give it only once.")
        return super().parse_args(ctx, args)


def refuse(given: Mapping[str, object], where: str) -> None:
    """Raises an error that names each of these options that was given."""
    flags = [
        flag(name) for name, value in given.items() if value is not None and value is not False
    ]
    if len(flags) == 1:
        raise UserError(f"{flags[0]} does not apply to {where}: leave it out.")
    if flags:
        raise UserError(f"{' and '.join(flags)} do not apply to {where}: leave them out.")


def require_values(given: Mapping[str, object]) -> None:
    """An unset shell variable gives an empty option, which must not pass for one left out."""
    for name, value in given.items():
        if isinstance(value, str) and not value.strip():
            raise UserError(f"{flag(name)} is empty: give it a value, or leave it out.")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
