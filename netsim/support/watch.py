"""A record of which settings a run reads, since one that is never read can have had no effect.

So the model reads a setting only where it takes effect. A check of its range, which is no effect, uses `peek`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import BaseModel


@dataclass
class Usage:
    """A Usage records which settings of one section were read, and which were overruled."""

    read: set[str] = field(default_factory=set)
    overruled: dict[str, str] = field(default_factory=dict)  # by key, what took the place of its value


Usages = dict[int, Usage]  # by the id of the section


class _Watched(NamedTuple):
    section: BaseModel  # held, so that nothing else takes its id
    usage: Usage
    replaced: frozenset[str] = frozenset()  # in a copy, the keys whose values are no longer the user's


_watched: dict[int, _Watched] = {}


class Watchable(BaseModel):
    """A Watchable is a section of settings whose reading is noticed inside `watching`."""

    if not TYPE_CHECKING:  # a type checker that saw this method would accept any attribute

        def __getattribute__(self, name: str) -> Any:
            watched = _watched.get(id(self))
            if watched and name not in watched.replaced:
                watched.usage.read.add(name)
            return object.__getattribute__(self, name)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with some values changed. Reading the others counts as reading the original."""
        copy = super().model_copy(update=update, deep=deep)
        if watched := _watched.get(id(self)):
            _watched[id(copy)] = _Watched(copy, watched.usage, watched.replaced.union(update or ()))
        return copy


@contextmanager
def watching(settings: Watchable, earlier: Usages | None = None) -> Iterator[Usages]:
    """Note the use of these settings and all sections within them, on top of any `earlier` use."""
    usages: Usages = {}
    for section in _sections(settings):
        before = (earlier or {}).get(id(section), Usage())
        usages[id(section)] = Usage(set(before.read), dict(before.overruled))
        _watched[id(section)] = _Watched(section, usages[id(section)])
    try:
        yield usages
    finally:
        own = set(map(id, usages.values()))
        for key in [key for key, watched in _watched.items() if id(watched.usage) in own]:
            del _watched[key]


def _sections(value: Any) -> Iterator[BaseModel]:
    if isinstance(value, BaseModel):
        yield value
        value = vars(value)
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _sections(each)


def peek(section: BaseModel, key: str) -> Any:
    """Return a setting's value without counting that as a use."""
    return vars(section)[key]


def overrule(section: BaseModel, key: str, how: str) -> None:
    """Note that a setting was read but did not hold. `how` follows its name in the warning."""
    if watched := _watched.get(id(section)):
        watched.usage.overruled[key] = how


def use_all(section: BaseModel) -> None:
    """Count every setting of a section and of those within it as read, where what reads them may be cached."""
    for each in _sections(section):
        for key in type(each).model_fields:
            getattr(each, key)


@contextmanager
def unwatched() -> Iterator[None]:
    """Notice nothing for a while, during a calculation on the side whose use of the settings says nothing."""
    aside = dict(_watched)
    _watched.clear()
    try:
        yield
    finally:
        _watched.update(aside)
