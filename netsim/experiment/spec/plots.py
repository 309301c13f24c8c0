"""The `plots` of an experiment: what to draw, and how. They change no run."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from netsim.support.errors import InputError, located
from netsim.support.settings import KeyProblem, Name, Settings, choose, is_number, one_of, parse

PLOT_FORMATS = ("png", "svg", "pdf")
WIDTHS = {"column": 3.4, "page": 7.0}  # inches, as in a paper of two columns
_SCALES = ("linear", "log")
Inches = Annotated[float, Field(ge=1, le=40)]


def _size(given: Any) -> Any:
    """Turn `column`, `page`, a width, or text such as "3.4x2.5" into a width and any height."""
    if is_number(given):
        return [given]
    if not isinstance(given, str):
        return given
    if re.fullmatch(r"[\d.xX, ]+(cm|mm|pt|in)", given):
        raise InputError("this is in inches, with no unit; write it like 3.4 or 3.4x2.5")
    return re.split("[xX,]", given) if given[:1].isdigit() else [WIDTHS[choose(given, WIDTHS)]]


Limits = Annotated[
    tuple[float, float], BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given)
]


class PlotSettings(Settings):
    """These describe the plot of the metric `y`, or without one, how to draw all the standard plots."""

    y: str | None = None
    x: str | None = None
    by: str | None = None  # gives the colours
    panels: str | None = None  # the setting that gets a panel for each value, or "none"
    xscale: Annotated[str, one_of(_SCALES)] | None = None
    yscale: Annotated[str, one_of(_SCALES)] | None = None
    ylim: Limits | None = None  # in the unit that the axis shows
    size: Annotated[list[Inches], Field(min_length=1, max_length=2), BeforeValidator(_size)] | None = None
    title: Name | None = None
    name: Name | None = None  # of its file
    format: Annotated[str, one_of(PLOT_FORMATS)] | None = None

    @model_validator(mode="after")
    def _limits_can_be_drawn(self) -> Self:
        if self.ylim and self.ylim[0] >= self.ylim[1]:
            raise KeyProblem("ylim", "give the lower limit first, and then a higher one")
        if self.ylim and self.yscale == "log" and self.ylim[0] <= 0:
            raise KeyProblem("ylim", "a log scale cannot reach zero; raise the lower limit")
        return self


def plots_in(given: Any) -> list[PlotSettings]:
    """Return the plots of an experiment, given as one mapping or as a list. Raises InputError for bad ones."""
    with located("plots"):
        if not isinstance(given or [], Mapping | list):
            raise InputError(f"expected a mapping such as {{size: column, format: pdf}}, or a list, not {given!r:.60}")
        return [parse(PlotSettings, each) for each in (given if isinstance(given, list) else [given or {}]) or [{}]]
