"""Reads traces of requests: CSV as Azure publishes it, and JSON lines as Mooncake does."""

import json
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netsim.support import fingerprint
from netsim.support.csvfile import MAX_BYTES, Columns, read_rows
from netsim.support.errors import InputError, located, require_at_most
from netsim.support.settings import is_index, is_number
from netsim.support.units import TIME, seconds

MAX_REQUESTS, MAX_TOKENS = 5_000_000, 100_000_000
BLOCK_TOKENS = 512  # for each of a request's `hash_ids`
_COLUMNS = Columns(
    ("timestamp", "input_tokens", "output_tokens"),
    (),
    {"time": "timestamp", "arrival": "timestamp"}
    | dict.fromkeys(["contexttokens", "context_tokens", "input_length"], "input_tokens")
    | dict.fromkeys(["generatedtokens", "generated_tokens", "output_length"], "output_tokens"),
    may_have_others=True,
)
# Both a date and a time of day. A spreadsheet may save only the minutes and seconds, which look like a time of day.
_DATE_AND_TIME = re.compile(r"(?=.*\d:\d\d)(?=.*(?:\d+[-/.]\d+[-/.]\d+|[A-Za-z]{3}))")


class Trace(NamedTuple):
    """The requests of a trace, in the order of their arrival."""

    seconds: np.ndarray  # from the first arrival
    input_tokens: np.ndarray
    output_tokens: np.ndarray
    prefixes: list[tuple[int, ...]]


def read_trace(path: Path) -> Trace:
    """Read a trace in either format. Raises InputError if it is malformed."""
    if not path.is_file():
        raise InputError("is a folder; name one CSV or JSON lines file")
    require_at_most(path.stat().st_size, MAX_BYTES, "bytes", "use a part of the trace")
    return _read(path, fingerprint.of_file(path))


@lru_cache(maxsize=2)
def _read(path: Path, _hash: str) -> Trace:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        is_json = re.match(r"(\s*#.*\n)*\s*[{\[]", file.read(10_000))
    if is_json:
        times, inputs, outputs, prefixes = zip(*_json_rows(path), strict=True)
        arrivals = np.array(times) / 1000
    else:
        times, inputs, outputs, prefixes = zip(
            *read_rows(path, _COLUMNS, _csv_row, MAX_REQUESTS, "requests"), strict=True
        )
        arrivals = _seconds(times)
    order = np.argsort(arrivals, kind="stable")
    in_order = [prefixes[index] for index in order.tolist()]
    return Trace(arrivals[order] - arrivals.min(), np.array(inputs)[order], np.array(outputs)[order], in_order)


def _tokens(given: object, name: str) -> int:
    with suppress(ValueError):
        if (number := float(str(given))).is_integer() and 1 <= number <= MAX_TOKENS:
            return int(number)
    raise InputError(f"{name}: {given!r:.40} is not a number of tokens; write a whole number from 1 to {MAX_TOKENS:,}")


def _csv_row(row: dict[str, str]) -> tuple[str | float, int, int, tuple[int, ...]]:
    inputs, outputs = (_tokens(row.get(name, ""), name) for name in ("input_tokens", "output_tokens"))
    return _timestamp(row.get("timestamp", "")), inputs, outputs, ()


def _timestamp(text: str) -> str | float:
    """Return a date and time as it is written, or else seconds."""
    if len(text) < 100 and _DATE_AND_TIME.match(text):
        return text
    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]*)?", text):
        return float(text)
    with suppress(InputError):
        return seconds(TIME.parse(text))
    raise InputError(
        f"timestamp: {text!r:.50} is neither seconds nor a date and a time, such as 2023-11-16 18:15:46.68"
    )


def _seconds(times: tuple[Any, ...]) -> np.ndarray:
    """Return a column of timestamps as seconds from any origin."""
    if len(set(map(type, times))) > 1:
        raise InputError("timestamp: some rows have dates and others have seconds; write them all in one way")
    if isinstance(times[0], float):
        return np.array(times)
    import pandas as pd  # here, since it takes long to load

    def read(**options: Any) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(pd.Series(times), errors="coerce", utc=True, **options)
        return ((dates - dates.min()) / pd.Timedelta(seconds=1)).to_numpy(float)

    if not np.isnan(found := read(format="ISO8601")).any():
        return found
    found, day_first = (read(format="mixed", dayfirst=order) for order in (False, True))
    if len(unread := np.flatnonzero(np.isnan(found))):
        raise InputError(
            f"timestamp: {times[unread[0]]!r:.50} is not a date and a time, such as 2023-11-16 18:15:46.68"
        )
    if not np.array_equal(found, day_first):
        raise InputError("timestamp: either the day or the month may come first; write dates as in 2023-11-16")
    return found


def _json_rows(path: Path) -> list[tuple[float, int, int, tuple[int, ...]]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text; save it as UTF-8") from None
    require_at_most(len(lines), MAX_REQUESTS, "lines", "use fewer requests")
    rows = []
    for number, line in enumerate(lines, start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            with located(f"line {number}"):
                rows.append(_json_row(line))
    return rows


def _json_row(line: str) -> tuple[float, int, int, tuple[int, ...]]:
    try:
        given = {_COLUMNS.name_and_unit(key)[0]: value for key, value in json.loads(line).items()}
    except (ValueError, AttributeError, RecursionError):
        raise InputError("is not one JSON object; write an object on each line") from None
    for name, usual in zip(_COLUMNS.required, ("timestamp", "input_length", "output_length"), strict=True):
        if name not in given:
            raise InputError(f"has no `{usual}`; add it")
    if not (is_number(time := given["timestamp"]) and 0 <= time < 1e18):
        raise InputError(f"timestamp: {time!r:.40} is not a number of milliseconds from 0")
    inputs, ids = _tokens(given["input_tokens"], "input_length"), given.get("hash_ids") or []
    if not (isinstance(ids, list) and all(map(is_index, ids)) and len(set(ids)) == len(ids)):
        raise InputError(f"hash_ids: give a list with a different whole number for each {BLOCK_TOKENS} input tokens")
    if len(ids) > inputs // BLOCK_TOKENS + 1:
        raise InputError(f"hash_ids: {len(ids)} are too many for {inputs:,} tokens; each stands for {BLOCK_TOKENS}")
    return time, inputs, _tokens(given["output_tokens"], "output_length"), tuple(ids[: inputs // BLOCK_TOKENS])
