"""Warns of the settings that a user wrote and a run did not use.

A run notes all that it did not use, and each row of an experiment notes what was written for it. The two meet only when
results are read, since one stored run can serve rows that were written differently.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from netsim.support.watch import Usages, peek
from netsim.topology.hardware.prices import Prices

# By a setting's path, whether it was read and yet overruled, and the end of the warning about it.
Unused = dict[str, tuple[bool, str]]
# By a setting's path, its key as the user wrote it.
Written = dict[str, str]


def unused_settings(section: Any, usages: Usages, path: str = "") -> Unused:
    """Find the settings in a watched section, and in those within it, that had no effect or only some."""
    found: Unused = {}
    if isinstance(section, BaseModel):
        usage = usages[id(section)]
        for key, declared in type(section).model_fields.items():
            if key in usage.overruled:
                found[path + key] = True, usage.overruled[key]
            elif key not in usage.read and not declared.is_required():
                where = declared.description
                found[path + key] = False, f"used only {where}" if where else "read by no part of this simulation"
                continue
            found |= unused_settings(peek(section, key), usages, f"{path}{key}.")
    elif isinstance(section, list | dict):
        for entry, each in section.items() if isinstance(section, dict) else enumerate(section):
            found |= unused_settings(each, usages, f"{path}{entry}.")
    return found


def written_settings(spec: BaseModel, dotted_keys: list[str]) -> Written:
    """Find the settings that these keys name, and the sections that hold them."""
    written: Written = {}
    for dotted_key in dotted_keys:
        for path, as_written, section, key in _steps_to(spec, dotted_key):
            if path not in written and _is_filled_in(section, key):
                break
            written[path] = as_written
    return written


def unused_warnings(written: Written, unused: Unused) -> list[str]:
    """Return a warning for each reason why some of the written settings had no effect."""
    warnings, keys_by_reason = [], defaultdict(list)
    for path in sorted(written.keys() & unused.keys()):
        is_overruled, text = unused[path]
        if is_overruled:
            warnings.append(f"{written[path]} {text}")
        else:
            keys_by_reason[text].append(written[path])
    for reason, keys in sorted(keys_by_reason.items()):
        have, being = ("have", "they are") if len(keys) > 1 else ("has", "it is")
        warnings.append(f"{', '.join(keys)} {have} no effect on this run: {being} {reason}")
    return warnings


def _steps_to(section: Any, dotted_key: str) -> Iterator[tuple[str, str, BaseModel, str]]:
    """Yield each setting on the way to a dotted key: its path, that path as written, its section and its key there."""
    keys, path = dotted_key.split("."), ""
    for depth, key in enumerate(keys, start=1):
        if isinstance(section, list) and not key.isdecimal():
            section, path = section[0], f"{path}0."  # a single fault needs no list
        if isinstance(section, BaseModel) and key not in vars(section):
            section, path = vars(section).get("workload"), f"{path}workload."  # a job's keys stand beside these
        if isinstance(section, BaseModel) and key in vars(section):
            yield path + key, ".".join(keys[:depth]), section, key
            section = peek(section, key)
        elif isinstance(section, list):
            section = section[int(key)]
        elif isinstance(section, dict) and key in section:
            section = section[key]
        else:
            return
        path += f"{key}."


def _is_filled_in(section: BaseModel, key: str) -> bool:
    """Tell whether a key merely repeats its default in a section that lists every key, as stored settings do."""
    is_price = isinstance(section, Prices)  # a price list is data, and is written out whole
    if not is_price and peek(section, key) != type(section).model_fields[key].default:
        return False
    return all(name in section.model_fields_set for name, value in vars(section).items() if value is not None)
