"""Reads a row of our own export back into the call that `model/export_row.py` wrote."""

import re
from collections.abc import Callable, Container
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from tokencurve.core.attributes import MAX_COST_USD, MAX_OUTCOME, MAX_TAGS, MAX_TOKENS
from tokencurve.core.billed_parts import BilledPart
from tokencurve.core.fingerprint import Fingerprint
from tokencurve.core.model_limits import FROM_SETTING
from tokencurve_collector.model.call import (
    CALL_FIELDS,
    NANO_PER_USD,
    Call,
    Outcome,
    encode_parts,
    encode_tags,
)
from tokencurve_collector.model.fields import DeclaredField, Kind, SetBy
from tokencurve_collector.model.series import SERIES_FIELDS, Series, series_of
from tokencurve_collector.sources import value_limits
from tokencurve_collector.sources.files import BadFileError, Hints, cells, times
from tokencurve_collector.sources.files.records import Row
from tokencurve_collector.text import tabular


def _fingerprint(text: str) -> bytes:
    if not Fingerprint.unpack(packed := bytes.fromhex(text)):
        raise ValueError
    return packed


def _tags(tags: dict[str, str]) -> str | None:
    return encode_tags({cells.exact_name(name): cells.exact_name(tags[name]) for name in tags})


def _parts(parts: list[BilledPart]) -> str:
    if not value_limits.are_plausible_parts(parts):
        raise ValueError
    for part in parts:
        part.model = part.model and cells.exact_name(part.model)
    return encode_parts(parts)


def _hex(pattern: str) -> Any:
    return Annotated[str, Meta(pattern=rf"\A{pattern}\Z")]


# For each kind of field: what an export may hold, and how that becomes the stored value.
# A converter raises ValueError for a value that no export would hold.
_KINDS: dict[Kind, tuple[Any, Callable[[Any], Any]]] = {
    Kind.NAME: (str, cells.exact_name),
    Kind.CODE: (str, cells.error_name),
    Kind.TOKENS: (Annotated[int, Meta(ge=0, le=MAX_TOKENS)], int),
    Kind.NUMBER: (Annotated[int, Meta(ge=0, le=MAX_TOKENS)], int),
    Kind.LIMIT: (Annotated[int, Meta(ge=1, le=MAX_TOKENS)], int),
    Kind.FLAG: (bool, lambda flag: flag or None),
    Kind.TIME: (str, str),  # `read` parses it, with the user's hints
    Kind.DURATION: (
        Annotated[float, Meta(ge=0, le=value_limits.WEEK_SECONDS)],
        lambda seconds: round(seconds * 1e6),
    ),
    Kind.MONEY: (
        Annotated[float, Meta(ge=0, le=MAX_COST_USD)],
        lambda usd: round(usd * NANO_PER_USD),
    ),
    Kind.TRACE_ID: (_hex("(?:[0-9a-fA-F]{32})?"), bytes.fromhex),
    Kind.SPAN_ID: (
        _hex("[0-9a-fA-F]{16}"),
        lambda text: int.from_bytes(bytes.fromhex(text), signed=True),
    ),
    Kind.SPAN_IDS: (_hex("(?:[0-9a-f]{16}){1,16}"), bytes.fromhex),
    Kind.FINGERPRINT: (str, _fingerprint),
    # A call that several spans reported has the tags of them all.
    Kind.TAGS: (Annotated[dict[str, str], Meta(max_length=8 * MAX_TAGS)], _tags),
    Kind.PARTS: (Annotated[list[BilledPart], Meta(max_length=value_limits.MAX_PARTS)], _parts),
}


def _read_back(declared: tuple[DeclaredField, ...]) -> list[DeclaredField]:
    """Costs, turns and verdicts are left out, since the writer works them out again."""
    return [field for field in declared if field.export_name and field.set_by is SetBy.SOURCE]


_CALL_FIELDS, _SERIES_FIELDS = _read_back(CALL_FIELDS), _read_back(SERIES_FIELDS)
_REQUIRED = ("start_us", "span_id", "service", "operation")
_TIMES = [field.name for field in _CALL_FIELDS if field.kind is Kind.TIME]
_call_values = attrgetter(*(field.name for field in _CALL_FIELDS))
_series_values = attrgetter(*(field.name for field in _SERIES_FIELDS))


class _Outcome(msgspec.Struct):
    figure: Annotated[float, Meta(ge=-MAX_OUTCOME, le=MAX_OUTCOME)]
    timestamp: Annotated[datetime, Meta(tz=True)]


def _column(field: DeclaredField) -> tuple[str, Any, Any]:
    exported_type, _ = _KINDS[field.kind]
    if field.name in _REQUIRED:
        return field.name, exported_type, msgspec.field(name=field.export_name)
    return field.name, exported_type | None, msgspec.field(name=field.export_name, default=None)


_ExportedRow: Any = msgspec.defstruct(
    "_ExportedRow",
    [*map(_column, _CALL_FIELDS + _SERIES_FIELDS), ("outcomes", dict[str, _Outcome], {})],
    kw_only=True,
    gc=False,
)

_EMPTY: tuple[Any, ...] = ("", [], {})
# A CSV cell holds these as JSON.
_NESTED = ["outcomes", *(f.name for f in _CALL_FIELDS if f.kind in (Kind.TAGS, Kind.PARTS))]
_FIELD_AT_FAULT = re.compile(r"(?:at `\$\.|required field `)(\w+)")


def fields_of(record: Row | dict[str, Any]) -> dict[str, Any] | None:
    """None if the record is not from an export."""
    if isinstance(record, dict):
        return record if _is_export(record) else None
    names = _export_header(record.names)
    return None if names is None else _from_csv(names, record.cells)


def _is_export(names: Container[str]) -> bool:
    return "session_inferred" in names or ("span_id" in names and "cache_verdict" in names)


@lru_cache(maxsize=1)
def _export_header(header: tuple[str, ...]) -> list[str] | None:
    names = [re.sub(r"\W+", "_", name.strip().lower()) for name in header]
    return names if _is_export(names) else None


def _from_csv(names: list[str], row: list[str]) -> dict[str, Any]:
    record: dict[str, Any] = {
        name: tabular.unguarded(cell) if cell[0] == "'" else cell
        for name, cell in zip(names, row, strict=True)
        if cell
    }
    for name in _NESTED:
        if name in record:
            try:
                record[name] = msgspec.json.decode(record[name])
            except (ValueError, RecursionError, msgspec.DecodeError):
                raise _altered(name) from None
    return record


def read(record: dict[str, Any], hints: Hints) -> tuple[Call, list[Outcome]]:
    try:
        row = msgspec.convert(record, _ExportedRow, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        at_fault = _FIELD_AT_FAULT.search(str(error))
        raise _altered(at_fault[1] if at_fault else "a field") from None
    values = _converted(_CALL_FIELDS, _call_values(row))
    for name in _TIMES:
        if name in values:
            values[name] = times.read_us(values[name], hints)
    call = Call(**values, series=_series(_series_values(row)))
    if not call.context_limit or call.limit_source != FROM_SETTING:
        call.context_limit = call.limit_source = None
    if call.session_id is None:
        call.inferred = None
        return call, []
    key = call.set_session(call.session_id, inferred=bool(call.inferred))
    return call, [
        Outcome(key, cells.exact_name(name), times.microseconds(each.timestamp), each.figure)
        for name, each in row.outcomes.items()
    ]


def _converted(fields: list[DeclaredField], values: tuple[Any, ...]) -> dict[str, Any]:
    """The stored value of each field that is not empty."""
    converted = {}
    for field, value in zip(fields, values, strict=True):
        if value is None or (field.optional and value in _EMPTY):
            continue
        try:
            converted[field.name] = _KINDS[field.kind][1](value)
        except ValueError:
            raise _altered(str(field.export_name)) from None
    return converted


@lru_cache(maxsize=4096)
def _series(values: tuple[Any, ...]) -> Series:
    return series_of(**{"source": ""} | _converted(_SERIES_FIELDS, values))


def _altered(field: str) -> BadFileError:
    return BadFileError(f"{field} is not as `tokencurve export` writes it. Export the calls again")
