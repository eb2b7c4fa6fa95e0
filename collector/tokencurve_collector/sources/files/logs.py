"""Reads a row of a usage log."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from tokencurve.core.attributes import DEFAULT_SERVICE, MAX_TOKENS
from tokencurve.core.billed_parts import BilledPart
from tokencurve.core.model_limits import FROM_SETTING
from tokencurve_collector.model.call import Call, encode_parts, encode_tags
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.series import IMPORTED, series_of
from tokencurve_collector.sources.files import BadFileError, Hints, cells, columns, times
from tokencurve_collector.sources.files.columns import Layout
from tokencurve_collector.sources.files.records import Row

# An undated call's start, until ingest/importing/staging.py gives it a time on the --date.
UNDATED_US = 0

_TOTAL_LABEL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_MAX_IGNORED = 20  # columns named in the summary of an import
_NAME_FIELDS = (
    "service",
    "session_id",
    "strategy",
    "provider",
    "model",
    "service_tier",
    "inference_geo",
    "response_id",
)


class _Counts(NamedTuple):
    """A row's counts as the log gives them.

    They are part of the digest that recognises a row in a later import, in this order. Changing
    the fields would make every log that was imported before count again.
    """

    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    cache_write_1h_tokens: int | None


_COUNT_FIELDS = _Counts._fields


def flattened(record: dict[str, Any]) -> Row:
    """A JSON record as a row. Its `usage` and `tags` objects become columns with dotted names."""
    flat: dict[str, Any] = {}
    for key, cell in record.items():
        if type(cell) is dict and _holds_usage(key):
            for inner, part in cell.items():
                if type(part) is dict:
                    flat |= {f"usage.{inner}.{name}": count for name, count in part.items()}
                else:
                    flat[f"usage.{inner}"] = part
        elif type(cell) is dict and key == "tags":
            flat |= {f"tag.{name}": tag for name, tag in cell.items()}
        else:
            flat[key] = cell
    return Row(tuple(flat), list(flat.values()))


@lru_cache(maxsize=64)
def _holds_usage(key: str) -> bool:
    return key.lower().replace("_", "") in ("usage", "usagemetadata")


class LogReader:
    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._names: tuple[str, ...] | None = None
        self.ignored: dict[str, None] = {}  # the columns that were not read, as an ordered set

    def read(self, row: Row) -> Call | None:
        """The row's call, or None for a row of totals.

        The call's span id is a digest of the row. Staging later tells identical rows apart.
        """
        hints, layout = self._hints, columns.layout_of(row.names)
        if row.names is not self._names:
            self._check_header(row.names, layout)
        given = {field: row.cells[index] for field, index in layout.fields.items()}
        names = {field: cells.name(given[field], field) for field in _NAME_FIELDS if field in given}
        when = _when(given)
        if not (when and names.get("model")) and _is_total(row, layout):
            return None
        counts = _Counts(
            *[cells.count(given.get(field), field, hints.decimal_comma) for field in _COUNT_FIELDS]
        )
        error = cells.logged_error(given["error"]) if "error" in given else None
        if not error and (when is None or counts.input_tokens is None):
            _check_is_call(given, layout)
        start_us = UNDATED_US if when is None else times.read_us(when, hints)
        tags = {
            name: tag
            for name, index in layout.tags.items()
            if (tag := cells.name(row.cells[index], "a tag"))
        }

        service = names.get("service") or hints.service or DEFAULT_SERVICE
        session_id = names.get("session_id") or hints.session_id
        model = names.get("model") or hints.model
        provider = (names.get("provider") or hints.provider or "").lower() or None
        strategy = names.get("strategy") or hints.strategy
        series = series_of(
            service=service,
            strategy=strategy,
            provider=provider,
            model=model,
            request_model=model,
            source=IMPORTED,
        )
        # Among the flags, only --service and --session enter the digest. So importing again with
        # another --model or --date does not count the calls twice.
        digest = stable_key(
            service,
            session_id,
            start_us,
            list(counts),
            cells.count(given.get("turn"), "turn", hints.decimal_comma),
            names.get("model"),
            names.get("strategy"),
            names.get("response_id"),
            encode_tags(tags),
        )
        call = Call(
            start_us=start_us,
            span_id=digest,
            series=series,
            undated=True if when is None else None,
            error=error,
        )
        if session_id:
            call.set_session(session_id)
        call.response_id = names.get("response_id")
        call.service_tier = names.get("service_tier")
        call.inference_geo = names.get("inference_geo")
        if tags or hints.tags:
            call.tags = encode_tags(dict(hints.tags) | tags)
        if limit := cells.count(given.get("context_limit"), "context_limit", hints.decimal_comma):
            call.context_limit, call.limit_source = limit, FROM_SETTING
        self._set_counts(call, counts, layout)
        return call

    def _check_header(self, names: tuple[str, ...], layout: Layout) -> None:
        fields = layout.fields
        if "input_tokens" in fields or "output_tokens" in fields:
            if "model" not in fields and not self._hints.model:
                raise BadFileError("the log names no model. Pass --model, such as gpt-4o-mini")
        elif "error" not in fields:
            raise BadFileError("there is no input_tokens or output_tokens field")
        self._names = names
        if layout.ignored_columns and len(self.ignored) < _MAX_IGNORED:
            self.ignored |= dict.fromkeys(layout.ignored_columns[:_MAX_IGNORED])

    def _set_counts(self, call: Call, counts: _Counts, layout: Layout) -> None:
        """Converts to our meaning, in which input includes the cache and output the reasoning."""
        inputs, outputs = counts.input_tokens, counts.output_tokens
        cached = (counts.cache_read_tokens or 0) + (counts.cache_write_tokens or 0)
        flag = self._hints.input_includes_cache
        if inputs is not None:
            if not (layout.input_includes_cache if flag is None else flag):
                inputs += cached
            elif cached > inputs and flag is None:
                raise BadFileError(
                    "there are more cached tokens than input tokens. Pass --input-excludes-cache "
                    "if the log counts them apart, or else --input-includes-cache"
                )
        if counts.reasoning_tokens and not layout.output_includes_reasoning:
            outputs = (outputs or 0) + counts.reasoning_tokens
        if (inputs or 0) > MAX_TOKENS or (outputs or 0) > MAX_TOKENS:
            raise BadFileError(f"the input or the output adds up to over {MAX_TOKENS:,} tokens")
        call.input_tokens = call.context_tokens = inputs
        call.cache_read_tokens = counts.cache_read_tokens
        call.cache_write_tokens = counts.cache_write_tokens
        call.output_tokens = outputs
        call.reasoning_tokens = counts.reasoning_tokens
        if counts.cache_write_1h_tokens:  # these cost more, which the totals alone cannot show
            part = BilledPart(
                model=call.series.model,
                input_tokens=inputs or 0,
                cache_read_tokens=counts.cache_read_tokens or 0,
                cache_write_tokens=counts.cache_write_tokens or 0,
                cache_write_1h_tokens=counts.cache_write_1h_tokens,
                output_tokens=outputs or 0,
                output_reasoning_tokens=counts.reasoning_tokens or 0,
            )
            call.billed_parts = encode_parts([part])


def _when(given: dict[str, Any]) -> object:
    """The row's time, from its timestamp or else its date and time columns. None if undated."""
    if not cells.is_blank(stamp := given.get("timestamp")):
        return stamp
    day, clock = given.get("date"), given.get("time")
    if cells.is_blank(day):
        return None if cells.is_blank(clock) else clock
    return f"{day} {clock}" if ":" in str(clock) else day


def _is_total(row: Row, layout: Layout) -> bool:
    """Whether the row starts with a label such as "Total", and otherwise holds only numbers."""
    first = next((index for index, cell in enumerate(row.cells) if not cells.is_blank(cell)), 0)
    return bool(_TOTAL_LABEL.fullmatch(str(row.cells[first]).strip())) and all(
        index == first or field in (*_COUNT_FIELDS, "turn") or cells.is_blank(row.cells[index])
        for field, index in layout.fields.items()
    )


def _check_is_call(given: dict[str, Any], layout: Layout) -> None:
    """Refuses a row that looks like a note, or like totals with no label."""
    filled = [field for field, cell in given.items() if not cells.is_blank(cell)]
    other_than_counts = [field for field in filled if field not in _COUNT_FIELDS]
    if len(filled) < 2 and len(other_than_counts) == len(filled):
        raise BadFileError("the row has no counts. If it is a note, remove it")
    if not other_than_counts and len(layout.fields.keys() - set(_COUNT_FIELDS)) > 1:
        raise BadFileError("the row has nothing but counts. If they are totals, remove it")
