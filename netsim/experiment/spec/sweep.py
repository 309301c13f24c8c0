"""The expansion of an experiment's cases and sweeps into the settings of each run."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx

from netsim import catalogue
from netsim.experiment.spec.run import RunSpec
from netsim.models.huggingface.translation import from_config, is_config
from netsim.support.errors import InputError, located, require_at_most, suggest
from netsim.support.live_functions import SavedFunction
from netsim.support.yamlfile import TypedFloat, TypedInt, as_typed
from netsim.topology.files.graphs import as_graphml
from netsim.topology.kinds import KINDS, is_fabric_file
from netsim.workload.kinds import WORKLOADS

MAX_RUNS = 100_000
DEFAULT_CASE = "default"
_OWN_KEYS = ("name", "description", "cases", "sweep", "plots")


class Axis(NamedTuple):
    """An Axis is one or more swept keys that move together, with a row of values for each step."""

    keys: tuple[str, ...]
    rows: list[tuple[Any, ...]]

    def without(self, unwanted: set[str]) -> "Axis":
        """Return this axis without some keys, and without the rows that then repeat."""
        kept = [index for index, key in enumerate(self.keys) if key not in unwanted]
        rows = [tuple(row[index] for index in kept) for row in self.rows]
        return Axis(tuple(self.keys[index] for index in kept), list({repr(row): row for row in rows}.values()))


class Point(NamedTuple):
    """A Point is one case at one step of each axis, with the settings of that run, not yet checked."""

    case: str
    swept: dict[str, Any]
    settings: dict[str, Any]
    written: list[str]  # the dotted keys of those settings that are the user's own, and not the catalogue's
    warnings: list[str]


@dataclass
class Experiment:
    """An Experiment is the content of an experiment file, with the folder that its paths are relative to.

    `overrides` apply last. One whose key starts with `sweep.` sweeps that key; any other stops it being swept.
    """

    content: Mapping[str, Any]
    folder: Path
    overrides: Mapping[str, Any]

    def points(self) -> Iterator[Point]:
        """Yield a Point for each run. Raises InputError for an unknown key, a bad sweep, or too many runs."""
        extra = {key.removeprefix("sweep."): value for key, value in self.overrides.items() if key.startswith("sweep.")}
        with located("--set"):
            fixed = _settings_in({k: v for k, v in self.overrides.items() if not k.startswith("sweep.")}, _OWN_KEYS)
        content = {**self.content, **{key: self.overrides[key] for key in _OWN_KEYS if key in self.overrides}}
        base = _settings_in(content, _OWN_KEYS)
        cases = []
        for label, case in _mapping(content.get("cases"), "cases").items() or [(DEFAULT_CASE, {})]:
            case = _mapping(case, f"cases.{label}")
            with located(f"cases.{label}"):
                own, own_axes = _settings_in(case, ("sweep",)), _axes(case.get("sweep"))
            axes = _overlay(_overlay(_axes(content.get("sweep")), own_axes), _axes(extra))
            unswept = {key for axis in axes for key in axis.keys if key in fixed or _sets_in_section(fixed, key)}
            cases.append((as_typed(label), own, [axis.without(unswept) for axis in axes]))
        runs = sum(math.prod(len(axis.rows) for axis in axes) for _, _, axes in cases)
        with located("sweep"):
            require_at_most(runs, MAX_RUNS, "runs", "shorten the lists, or split the experiment")

        read_section, read_own_section = cache(self._read_section), cache(self._read_own_section)
        for label, own, axes in cases:
            for rows in itertools.product(*(axis.rows for axis in axes)):
                swept = {
                    key: v for axis, row in zip(axes, rows, strict=True) for key, v in zip(axis.keys, row, strict=True)
                }
                layers: list[Mapping[str, Any]] = [base, own, swept, fixed]
                settings, written = merged(layers, read_section), merged(layers, read_own_section)
                overridden = [key for key in own if key in swept or _sets_in_section(swept, key)]
                notes = [f"{key} of this case has no effect on this run: a sweep overrides it" for key in overridden]
                yield Point(label, _as_labels(swept), settings, list(_dotted_keys(written, read_own_section)), notes)

    def _read_section(self, key: str, name: str) -> dict[str, Any]:
        if key == "topology" and is_fabric_file(name, self.folder):
            return {"kind": "file", "path": name}
        return catalogue.read(key, name, self.folder)

    def _read_own_section(self, key: str, name: str) -> dict[str, Any]:
        """Read a section like `_read_section`, but as empty if the user did not write it."""
        path = self.folder / name
        if not path.is_file() or path.resolve() in catalogue.entries(catalogue.SECTION_OF_KEY[key]).values():
            return {}
        section = self._read_section(key, name)
        return {} if is_config(section) else section


def _dotted_keys(value: Any, read_own_section: Any, key: str = "") -> Iterator[str]:
    """Yield the dotted key of every single setting in a section, and in the user's own files that it names."""
    if isinstance(value, list) and value and all(isinstance(each, Mapping) for each in value):
        value = dict(enumerate(value))
    if isinstance(value, str) and (last := key.rpartition(".")[2]) in catalogue.SECTION_OF_KEY:
        with suppress(InputError):  # which the checks of the run will raise again, with its place
            value = read_own_section(last, value) or value
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _dotted_keys(each, read_own_section, f"{key}.{name}" if key else str(name))
    elif value is not None:
        yield key


def _as_labels(value: Any, key: str = "", depth: int = 0) -> Any:
    """Return swept values with those names that look like numbers, such as the switch 01, as they were typed."""
    if isinstance(value, Mapping):
        return {name: _as_labels(each, str(name).rpartition(".")[2]) for name, each in value.items()}
    if isinstance(value, list):
        return [_as_labels(each, key, depth + 1) for each in value]
    if isinstance(value, SavedFunction):
        return value.label
    is_name = key in ("name", "path", *catalogue.SECTION_OF_KEY) or (key in ("links", "switches") and depth > 0)
    return value.text if is_name and isinstance(value, TypedInt | TypedFloat) else value


def _mapping(value: Any, key: str) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{key}: expected a mapping, as in `key: value`, not {value!r:.60}")
    return value or {}


def _settings_in(section: Mapping[str, Any], own_keys: tuple[str, ...]) -> dict[str, Any]:
    """Return a section without its `own_keys`. Raises InputError if any other key is no setting of a run."""
    for key in section:
        if key not in own_keys and str(key).partition(".")[0] not in RunSpec.model_fields:
            raise InputError(f"{key}: unknown key; {_remedy(str(key), own_keys)}")
    return {key: value for key, value in section.items() if key not in own_keys}


def _remedy(key: str, own_keys: tuple[str, ...]) -> str:
    if key.startswith("cases."):
        return "one case cannot be changed from outside; edit the file, or set the key for all cases"
    for section, kinds in (("workload", WORKLOADS.values()), ("topology", KINDS.values())):
        if any(key in kind.model_fields for kind in kinds):
            return f"did you mean '{section}.{key}'?"
    return suggest(key, [*RunSpec.model_fields, *own_keys])


def _axes(sweep: Any) -> list[Axis]:
    axes: list[Axis] = []
    for joined, values in _mapping(sweep, "sweep").items():
        keys = tuple(key.strip() for key in str(joined).split(","))
        with located(f"sweep.{joined}"):
            _settings_in(dict.fromkeys(keys), ())
            values = values.tolist() if hasattr(values, "tolist") else values
            if not isinstance(values, list | tuple | range) or not values:
                raise InputError("expected a list of values, as in `workload.load: [0.1, 0.5]`")
            require_at_most(len(values), MAX_RUNS, "runs", "shorten the list")
            if len(keys) > 1 and any(not isinstance(row, list | tuple) or len(row) != len(keys) for row in values):
                raise InputError(f"these keys move together, so each entry must be a list of {len(keys)} values")
            if len(set(keys)) < len(keys) or any(set(keys) & set(axis.keys) for axis in axes):
                raise InputError("a key is swept twice; keep one")
        rows: Any = values if len(keys) > 1 else zip(values)
        axes.append(Axis(keys, [tuple(row) for row in rows]))
    return axes


def _overlay(axes: list[Axis], stronger: list[Axis]) -> list[Axis]:
    """Add stronger axes, which take their keys away from the others."""
    taken = {key for axis in stronger for key in axis.keys}
    return [axis.without(taken) for axis in axes] + stronger


def merged(layers: list[Mapping[str, Any]], read_section: Any) -> dict[str, Any]:
    """Combine layers of settings, from the weakest to the strongest, into the settings of one run.

    Shallow keys apply before deep ones, so the order in which keys are written never matters.
    """
    settings = {key: value for layer in layers for key, value in layer.items() if "." not in str(key)}
    if isinstance(settings.get("topology"), nx.Graph):
        settings["topology"] = {"kind": "file", "graphml": as_graphml(settings["topology"])}
    for section in ("topology", "workload"):
        if isinstance(settings.get(section), str | Path):
            with located(section):
                settings[section] = read_section(section, str(settings[section]))
    if isinstance(settings.get("routing"), str):
        settings["routing"] = {"kind": settings["routing"]}
    dotted = [
        (key, value)
        for strength, layer in enumerate(layers, start=1)
        for key, value in layer.items()
        if "." in str(key) and not any(_sets_in_section(stronger, key) for stronger in layers[strength:])
    ]
    for key, value in sorted(dotted, key=lambda setting: setting[0].count(".")):
        with located(key):
            settings = _with_value(settings, key.split(".", 20), value, read_section)
    return settings


def _sets_in_section(layer: Mapping[str, Any], dotted_key: str) -> bool:
    """Tell whether a layer gives this very key inside one of its sections, or removes a section that holds it."""
    for outer, section in layer.items():
        if not dotted_key.startswith(f"{outer}."):
            continue
        for key in dotted_key.removeprefix(f"{outer}.").split("."):
            if section is None:
                return True
            entries = {str(index): each for index, each in enumerate(section)} if isinstance(section, list) else section
            if not isinstance(entries, Mapping) or key not in entries:
                break
            section = entries[key]
        else:
            return True
    return False


def _with_value(section: Any, keys: list[str], value: Any, read_section: Any) -> Any:
    """Return a copy of a section with the value at a path of keys changed. A number picks an entry of a list."""
    if not keys:
        return value
    key, *deeper = keys
    if isinstance(section, list) and key.isdecimal() and int(key) < len(section):
        return [
            _with_value(each, deeper, value, read_section) if index == int(key) else each
            for index, each in enumerate(section)
        ]
    if section is not None and not isinstance(section, Mapping):
        raise InputError(f"'{key}' is not a key of {section!r:.60}; set that section as a whole")
    inner = (section or {}).get(key)
    if deeper and key in catalogue.SECTION_OF_KEY and isinstance(inner, str | Path | int | float):
        inner = read_section(key, as_typed(inner))
    if deeper and key == "parallel" and isinstance(inner, str):
        inner = {"layout": inner}
    # A config has many keys that netsim ignores, so a misspelt one added to it would pass unnoticed.
    if deeper and key == "model" and isinstance(inner, Mapping) and is_config(inner):
        with located("in the model's own config"):
            inner = from_config(inner)
    return {**(section or {}), key: _with_value(inner, deeper, value, read_section)}
