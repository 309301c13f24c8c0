"""What every section of an experiment file shares: strict keys, quantities, and errors that name the key."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from netsim.support import watch
from netsim.support.errors import BadValue, InputError, suggest
from netsim.support.units import RATE, SIZE, TIME, parse_ratio
from netsim.support.yamlfile import as_typed


class KeyProblem(InputError):
    """A KeyProblem is an error in one key of the section being checked."""

    def __init__(self, key: object, message: str) -> None:
        super().__init__(message)
        self.key = key


class UnknownKey(KeyProblem, BadValue):
    """An UnknownKey is a key that a section does not have, or a `kind` of section that does not exist."""


class Settings(watch.Watchable):
    """Settings are a section of an experiment, which refuses unknown keys and takes a null value for the default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise UnknownKey(key, f"unknown key; {suggest(key, cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


AnySettings = TypeVar("AnySettings", bound=Settings)


def used_only(default: Any, where: str) -> Any:
    """Declare a setting that only some runs use. `where` ends the sentence "It is used only ..." in a warning."""
    return Field(default, description=where)


def parse(model: type[AnySettings], given: Any, folder: Path = Path()) -> AnySettings:
    """Check settings whose paths are relative to `folder`. Raises InputError, which names the first wrong key."""
    try:
        return model.model_validate(given, context=folder)
    except ValidationError as error:
        problem = error.errors()[0]
        raise (InputError if _is_clash(problem) else BadValue)(_explain(problem)) from None


def _is_clash(problem: Any) -> bool:
    """Tell whether one of Pydantic's errors comes from comparing the settings of a section, each of which is valid."""
    cause = problem.get("ctx", {}).get("error")
    return cause is not None and isinstance(problem["input"], Mapping) and not isinstance(cause, BadValue)


def require_known_keys(given: Iterable[str], known: Collection[str]) -> None:
    """Raise InputError for an unknown key, in settings that several models share out and none knows whole."""
    for key in given:
        if key not in known:
            raise InputError(f"{key}: unknown key; {suggest(key, known)}")


def _explain(problem: Any) -> str:
    """Word one of Pydantic's errors as a message that starts with the dotted key."""
    keys = list(problem["loc"])
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, KeyProblem):
        keys.append(cause.key)
    if cause is not None:
        message = str(cause)
    elif problem["type"] == "missing":
        message = "this key is required; add it"
    elif problem["type"] == "too_short" and not problem["input"]:
        message = "the list is empty; add an entry"
    else:
        expected = "input should be a mapping of keys to values" if problem["type"] == "model_type" else problem["msg"]
        message = f"{expected[0].lower()}{expected[1:]}, not {problem['input']!r:.80}"
        if isinstance(problem["input"], list) and problem["type"] in ("float_type", "int_type", "string_type"):
            message += "; to try several values, put the key under `sweep`"
    return f"{'.'.join(map(str, keys))}: {message}" if keys else message


def letters(name: object) -> str:
    """Return a name without its letter case, hyphens or underscores."""
    return "".join(filter(str.isalnum, str(name).lower()))


def choose(given: object, names: Collection[str]) -> str:
    """Return the name that was meant, whatever its letter case, hyphens or underscores, or raise InputError."""
    if isinstance(given, str) and given in names:
        return given
    for name in names:
        if letters(name) == letters(given):
            return name
    raise BadValue(f"{given!r:.80} is not known; {suggest(given, names)}")


def parse_share(given: Any) -> Any:
    """Return the number that text such as 0.125, 12.5% or 1/8 stands for, and any other value as it is."""
    pattern = r"\s*(\d{1,20}\.?\d{0,20}|\.\d{1,20})\s*(?:(%)|/\s*([1-9]\d{0,9}))?\s*"
    if isinstance(given, str) and (written := re.fullmatch(pattern, given)) and not given.strip().isdecimal():
        return float(written[1]) / (100 if written[2] else int(written[3] or 1))
    return given


Share = Annotated[float, BeforeValidator(parse_share)]


# What the functions of some validators take, for the JSON Schema.
WRITTEN_AS: dict[Any, dict[str, Any]] = {each.parse: {"dimension": each} for each in (TIME, SIZE, RATE)}


def taking(function: Callable[..., Any], **forms: Any) -> BeforeValidator:
    """Return a validator, and note the forms that it takes.

    Those are some `names`, which may be `or_a_function`; some `kinds`; the entries of the catalogue's `section`; the
    bare value of the one key that it is `short_for`; a mapping's keys, which may come alone, `or_a_list`; or a
    `share_or` one name.
    """
    WRITTEN_AS[function] = forms
    return BeforeValidator(function)


def one_of(names: Collection[str]) -> BeforeValidator:
    """Return a validator that accepts any spelling of one of these names."""
    return taking(lambda given: choose(given, names), names=names)


class Kinds(Mapping[str, Any]):
    """A table of settings classes, each given as `module:class` and imported only when it is looked up."""

    def __init__(self, **classes: str) -> None:
        self.classes = classes

    def __getitem__(self, kind: str) -> Any:
        return resolve_name(self.classes[kind])

    def __iter__(self) -> Iterator[str]:
        return iter(self.classes)

    def __len__(self) -> int:
        return len(self.classes)


def by_kind(kinds: Mapping[str, type[Settings]]) -> BeforeValidator:
    """Return a validator for a section whose `kind` says which keys it takes."""

    def validate(given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, Settings):
            return given
        if not isinstance(given, Mapping):
            raise InputError(f"expected a mapping such as {{kind: {next(iter(kinds))}, ...}}, not {given!r:.80}")
        if "kind" not in given:
            raise UnknownKey(
                "kind",
                f"this key is required; choose from: {', '.join(kinds)}. "
                "(A section in a case or sweep replaces the whole section; a dotted key changes one setting.)",
            )
        try:
            kind = choose(given["kind"], kinds)
        except InputError as error:
            raise UnknownKey("kind", str(error)) from None
        return kinds[kind].model_validate({**given, "kind": kind}, context=info.context)

    return taking(validate, kinds=kinds)


def existing_path(given: object, info: ValidationInfo) -> Path:
    """Resolve a path against the folder of the file that names it. Raises InputError if nothing is there."""
    path = (info.context or Path()) / Path(as_typed(given)).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist; paths are relative to the file that names them")
    return path.resolve()


def is_number(given: object) -> bool:
    """Tell whether a value is a number, which `true` is not."""
    return isinstance(given, int | float) and not isinstance(given, bool)


def is_index(given: object) -> bool:
    """Tell whether a value is a whole number from 0."""
    return is_number(given) and isinstance(given, int) and given >= 0


def _as_text(given: object) -> object:
    return as_typed(given) if is_number(given) else given


def _fit_for_a_metric(name: str) -> str:
    if not re.fullmatch(r"[\w .-]{1,60}", name):
        raise InputError(f"{name!r:.70} becomes part of metrics' names; use up to 60 letters, digits, spaces and . _ -")
    return name


def _not_boolean(given: object) -> object:
    if isinstance(given, bool):
        raise InputError(f"expected a number, not {str(given).lower()}")
    return given


Time = Annotated[int, BeforeValidator(TIME.parse), PlainSerializer(TIME.format)]
Size = Annotated[int, BeforeValidator(SIZE.parse), PlainSerializer(SIZE.format)]
Rate = Annotated[int, BeforeValidator(RATE.parse), PlainSerializer(RATE.format)]
Ratio = Annotated[float, Field(gt=0, le=1e6), BeforeValidator(parse_ratio)]
Count = Annotated[int, Field(ge=1, le=2**40), taking(_not_boolean)]
Index = Annotated[int, Field(ge=0, le=2**62), taking(_not_boolean)]
InputPath = Annotated[Path, BeforeValidator(existing_path)]
Name = Annotated[str, BeforeValidator(_as_text)]
Label = Annotated[Name, AfterValidator(_fit_for_a_metric)]
