"""Draws one panel's marks: lines for a numeric setting, or horizontal bars for a setting with named values."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from netsim.experiment.spec.sweep import DEFAULT_CASE
from netsim.report.labels import label_log_scale, wrapped
from netsim.report.style import Look
from netsim.report.wording import DOES_NOT_FIT, axis_title, best_unit, in_units, setting_in_words, title
from netsim.support.arithmetic import ceil_div
from netsim.support.errors import InputError
from netsim.support.metrics import describe
from netsim.support.units import magnitude

LOADS = ("workload.load", "offered_load")
MAX_BARS, _MOST_LABELLED, _MOST_TICKS = 1280, 240, 7
_BAR_INCHES, _LINE_INCHES = 0.125, 0.125  # the least height of a bar, and of a line of its name
CROSS: Any = {"marker": "x", "markersize": 9, "color": "#D55E00", "linestyle": "none"}  # over a point that does not fit


class Curve(NamedTuple):
    """One series of a panel."""

    labels: pd.Series
    values: np.ndarray
    errors: np.ndarray
    saturated: np.ndarray  # where this is true, a missing latency is off the scale
    fits: np.ndarray  # whether each point fits GPU memory
    look: Look


def is_numeric(labels: pd.Series) -> bool:
    """Tell whether every label that is present is a number or a quantity."""
    return all(magnitude(label) for label in labels.dropna().unique())


def name_rows(panel: Axes, names: list[str]) -> None:
    """Label the rows of a horizontal bar chart, from the top."""
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.45, -0.55)
    panel.tick_params("y", length=0)
    panel.grid(False, axis="y")


def height_of_rows(names: list[str], bars: int = 1) -> float:
    """Return the inches that a panel needs for `bars` bars for each name."""
    lines = max(name.count("\n") for name in names) + 1
    return 0.6 + len(names) * max(bars * _BAR_INCHES / 0.8, lines * _LINE_INCHES + 0.04)


class Lines:
    """Draws lines against a setting whose values are numbers or quantities."""

    value_axis = "y"

    def __init__(self, labels: pd.Series, scale: str | None) -> None:
        self._key, self._scale = str(labels.name), scale
        self._places = {label: magnitude(label)[0] for label in labels.unique()}  # type: ignore[index]

    def height(self, curves: int) -> float:
        """Return the inches that a panel needs."""
        return 2.2

    def draw(self, panel: Axes, curve: Curve, position: int, curves: int) -> Any:
        """Draw a curve, and return its handle for a legend."""
        x = curve.labels.map(self._places).to_numpy(float)
        order, line = np.argsort(x), curve.look.line
        if np.isfinite(curve.errors).any():
            panel.errorbar(x, curve.values, curve.errors, fmt="none", color=line["color"], lw=0.7, capsize=1.5)
        if curve.saturated.any():
            end = x[curve.saturated].min()
            stable = order[(x[order] <= end) & np.isfinite(curve.values[order])]
            start = (x[stable[-1]], curve.values[stable[-1]]) if len(stable) else (end, 0)
            panel.update_datalim([(end, 1.3 * start[1])] if len(stable) else [])  # space for the arrow to rise
            arrow, top = line | {"arrowstyle": "->", "alpha": 0.55, "linewidth": 0.8}, panel.get_xaxis_transform()
            panel.annotate("", (end, 1), start, xycoords=top, textcoords="data", arrowprops=arrow)
        if not curve.fits.all():
            panel.plot(x[~curve.fits], curve.values[~curve.fits], **CROSS)
        return panel.plot(x[order], curve.values[order], linewidth=1.1, **line, **curve.look.marker)[0]

    def finish(self, panel: Axes) -> None:
        """Set the title, the scale and the ticks of the setting's axis."""
        ticks = sorted({place: label for label, place in self._places.items()}.items())
        lowest, highest = ticks[0][0], ticks[-1][0]
        # A setting's values carry their own units, and a metric's do not.
        scale, unit = best_unit("" if "." in self._key else describe(self._key).unit, highest)
        ticks = [(place, in_units("", place / scale) if unit else label) for place, label in ticks]
        panel.set_xlabel(axis_title(title(self._key), unit))
        if self._key in LOADS and self._scale != "log":
            panel.set_xlim(0, highest * 1.04)
            return
        if self._scale == "log" or (not self._scale and 0 < 8 * lowest <= highest):
            panel.set_xscale("log")
            panel.xaxis.set_minor_locator(ticker.NullLocator())
            if len(ticks) > _MOST_TICKS and all(label.isdecimal() for _, label in ticks) and not unit:
                label_log_scale(panel.xaxis, highest > 30 * lowest)  # every other count would be an odd choice
                return
        places, labels = zip(*ticks[:: ceil_div(len(ticks), _MOST_TICKS)], strict=True)
        panel.set_xticks(places, labels)


class Bars:
    """Draws bars for a setting whose values are names. Each bar is labelled with its value."""

    value_axis = "x"

    def __init__(self, labels: pd.Series, inches: float) -> None:
        self._key, self._places = str(labels.name), {label: place for place, label in enumerate(labels.unique())}
        named = ["" if label == DEFAULT_CASE else setting_in_words(self._key, label) for label in self._places]
        self._names = [wrapped(name, inches) for name in named]

    def height(self, curves: int) -> float:
        """Return the inches that a panel needs. Raises InputError if it would have too many bars."""
        if (bars := curves * len(self._names)) > MAX_BARS:
            raise InputError(f"{bars} bars are too many (the limit is {MAX_BARS}); plot `show --csv`")
        return max(height_of_rows(self._names, curves), 1.2)

    def draw(self, panel: Axes, curve: Curve, position: int, curves: int) -> Any:
        """Draw a series at its `position` among a panel's `curves`, and return its handle for a legend."""
        y = curve.labels.map(self._places).to_numpy(float) + 0.8 * ((position + 0.5) / curves - 0.5)
        errors = curve.errors if np.isfinite(curve.errors).any() else None
        whiskers = {"linewidth": 0.7, "capsize": 1.5, "ecolor": "#555555"}
        bars = panel.barh(y, curve.values, 0.8 / curves, xerr=errors, error_kw=whiskers, **curve.look.bar)
        beside: Any = {"xytext": (2, 0), "textcoords": "offset points", "va": "center", "size": 6.5}
        has_figures, ends = curves * len(self._names) <= _MOST_LABELLED, curve.values + np.nan_to_num(curve.errors)
        for bar, place, value, end, fits in zip(bars, y, curve.values, ends, curve.fits, strict=True):
            words = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}"] if has_figures else []
            if not fits:
                bar.set_alpha(0.3)
                words.append(DOES_NOT_FIT)
            if np.isfinite(value) and words:
                panel.annotate(", ".join(words), (end, place), **beside)
        for place in y[curve.saturated & ~np.isfinite(curve.values)]:
            panel.annotate("saturated", (0, place), xycoords=panel.get_yaxis_transform(), **beside)
        return bars[int(curve.fits.argmax())]  # one that is not faded

    def finish(self, panel: Axes) -> None:
        """Name the rows."""
        name_rows(panel, self._names)
        panel.set_xmargin(0.16)
        panel.tick_params(labelbottom=True)  # also where panels share the scale
