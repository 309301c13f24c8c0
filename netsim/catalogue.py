"""The ready-made experiments, topologies and workloads, found by name."""

from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic import BeforeValidator, ValidationInfo

from netsim.support import fingerprint
from netsim.support.errors import InputError, suggest
from netsim.support.settings import is_number, taking
from netsim.support.yamlfile import as_typed, read_mapping

# The settings that may be given by name, and where those names are.
SECTION_OF_KEY = {
    "topology": "topologies",
    "node": "topologies/nodes",
    "gpu": "topologies/gpus",
    "storage": "topologies/storage",
    "disk": "topologies/disks",
    "prices": "topologies/prices",
    "workload": "workloads",
    "model": "workloads/models",
    "software": "workloads/software",
}

_PACKAGE = Path(__file__).parent
# A wheel carries the catalogues inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "catalogues" if (_PACKAGE / "catalogues").is_dir() else _PACKAGE.parent


@cache
def entries(section: str) -> dict[str, Path]:
    """Return the files in a section of the catalogue, by name."""
    return {path.stem: path for path in sorted((ROOT / section).glob("*.yaml"))}


def description(path: Path) -> str:
    """Return what an entry is, from the comment on its first line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def find(section: str, name: str | Path, folder: Path = Path()) -> Path:
    """Return the file of that name in `folder`, or else the catalogue's entry. Raises InputError if neither exists."""
    path = folder / Path(name).expanduser()
    if path.is_dir() and section == SECTION_OF_KEY["model"]:
        path /= "config.json"
    if path.is_file():
        return path
    known = entries(section)
    if str(name).lower() in known:
        return known[str(name).lower()]
    remedy = suggest(Path(name).name, known)
    raise InputError(f"'{name}' is neither a file nor one of the catalogue's {Path(section).name}; {remedy}")


def read(key: str, name: str | Path, folder: Path = Path()) -> dict[str, Any]:
    """Return the settings that a name or path stands for as the value of `key`."""
    path = find(SECTION_OF_KEY[key], name, folder)
    settings = anchor_paths(_content(path.resolve(), fingerprint.of_file(path)), path.parent, folder)
    is_topology = key == "node" and isinstance(settings.get("node"), Mapping)  # as `netsim calibrate` writes one
    return settings["node"] if is_topology else settings


@lru_cache(maxsize=64)
def _content(path: Path, _hash: str) -> dict[str, Any]:
    return read_mapping(path)


def anchor_paths(value: Any, folder: Path, read_from: Path = Path(), key: str = "") -> Any:
    """Make the paths in settings that were written in `folder` mean the same when they are read from another."""
    if isinstance(value, Mapping):
        return {name: anchor_paths(each, folder, read_from, str(name)) for name, each in value.items()}
    if isinstance(value, list) and "," in key:
        keys = [each.strip() for each in key.split(",")]  # they are swept together, so each row has a value for each
        return [
            [anchor_paths(each, folder, read_from, name) for name, each in zip(keys, row, strict=True)]
            if isinstance(row, list) and len(row) == len(keys)
            else row
            for row in value
        ]
    if isinstance(value, list):
        return [anchor_paths(each, folder, read_from, key) for each in value]
    if not isinstance(value, str | int | float) or isinstance(value, bool):
        return value
    return _anchored(value, folder, read_from, key.rpartition(".")[2])


def _anchored(value: str | float, folder: Path, read_from: Path, key: str) -> str | float:
    """Return one value with its path made absolute, or as it is if it is no path."""
    name = as_typed(value)
    if ".py:" in name and Path(name).is_absolute():
        return value
    if key in SECTION_OF_KEY and not _is_in(folder, name) and (entry := entries(SECTION_OF_KEY[key]).get(name.lower())):
        # A file of the same name elsewhere must not stand in for the catalogue's.
        return str(entry) if _is_in(read_from, name) else value
    is_path = key == "path" or key in SECTION_OF_KEY or (".py:" in name and key not in ("name", "description"))
    return str(folder.resolve() / Path(name).expanduser()) if is_path else value


def _is_in(folder: Path, name: str) -> bool:
    return (folder / name).is_file() or (folder / name / "config.json").is_file()


def named(key: str) -> BeforeValidator:
    """Return a validator for a section that may also be given as a catalogue name or a path."""

    def validate(given: Any, info: ValidationInfo) -> Any:
        is_name = isinstance(given, str | Path) or is_number(given)  # such as a year
        return read(key, as_typed(given), info.context or Path()) if is_name else given

    return taking(validate, section=key)
