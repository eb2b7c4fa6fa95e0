"""Flags that several commands share. None means that the flag was not given."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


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

ReadDemo = Annotated[bool, Option("--demo", help="Read the demo's simulated data.")]
Since = Annotated[
    str | None, Option(metavar="TIME", help="An age such as 24h or 7d, or an ISO date or time.")
]
Until = Annotated[str | None, Option(metavar="TIME", help="Like --since; the end is left out.")]
Service = Annotated[str | None, Option(metavar="NAME", help="Only this service.")]
Model = Annotated[str | None, Option(metavar="NAME", help="Only this model.")]
Strategy = Annotated[str | None, Option(metavar="NAME", help="Only this strategy.")]
Tag = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="Only sessions with this tag. Repeatable.")
]
