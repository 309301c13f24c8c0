"""Charts of some metrics against one setting, in a grid of panels."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from netsim.experiment.spec.plots import WIDTHS, PlotSettings
from netsim.report.finding import fits_memory
from netsim.report.labels import label_log_scale, legend_below, thin_ticks, wrapped
from netsim.report.marks import CROSS, Bars, Curve, Lines, is_numeric
from netsim.report.style import COLOURS, Look, StyledFigure
from netsim.report.wording import DOES_NOT_FIT, axis_title, best_unit, printable, setting_in_words
from netsim.support.arithmetic import ceil_div
from netsim.support.errors import InputError
from netsim.support.metrics import INTERVAL, Metric, describe

MAX_SERIES = 40
_MOST_RATIO_ON_ONE_SCALE = 10  # between panels; beyond it, the lower one would look empty
_NARROWEST_PANEL, _TALLEST = 2.2, 60  # inches
_TIGHTEST = 0.8  # of the height that bars are given, before their names touch
_MOST_IN_A_LEGEND_INSIDE = 6


@dataclass
class Chart:
    """What to draw: metrics against the setting `x`, with a panel for each metric and each value of `split`."""

    x: str
    metrics: dict[str, str]  # each with its panel's title
    y_title: str
    series: list[str]  # the keys that tell curves apart; the first gives the colour
    split: str | None = None
    diagonal: bool = False
    settings: PlotSettings = field(default_factory=PlotSettings)

    @property
    def metric(self) -> Metric:
        """The declaration of the first metric, whose unit the others share."""
        return describe(next(iter(self.metrics)))


def draw(summary: pd.DataFrame, chart: Chart, axes: Axes | None = None) -> Any:
    """Draw a summary of results in a new figure, or in one panel that is given, and return the figure.

    Call it within `styled()`. Raises InputError if there are too many curves or bars.
    """
    summary, settings = _drawable(summary, chart), chart.settings
    parts = list(summary.groupby(chart.split, sort=False)) if chart.split else [("", summary)]
    contents = [(name, part, metric) for metric in chart.metrics for name, part in parts]
    looks = _looks(summary, chart.series)
    is_wide = len(contents) > 1 or len(looks) > 9
    width, *height = settings.size or [WIDTHS["page" if is_wide else "column"]]
    has_lines = is_numeric(summary[chart.x]) and chart.x != "case"
    marks = Lines(summary[chart.x], settings.xscale) if has_lines else Bars(summary[chart.x], min(width * 0.42, 2.2))
    tops = pd.Series([part[list(chart.metrics)].max(axis=None) for _, part in parts], dtype=float)
    is_one_scale = not tops.max() > _MOST_RATIO_ON_ONE_SCALE * tops[tops > 0].min()
    heading_width = 0.62 * width / min(len(contents), 3) + 0.4 * has_lines
    headings = [wrapped(_heading(chart, name, metric), heading_width, lines=4) for name, _, metric in contents]
    if axes:
        figure, panels = axes.figure, [axes]
    else:
        wanted = len(parts) if len(parts) > 1 and len(chart.metrics) > 1 else 2 if len(contents) == 4 else len(contents)
        columns = min(max(int(width / _NARROWEST_PANEL), 1), wanted)
        rows = ceil_div(len(contents), columns)
        needed = rows * (marks.height(len(looks)) + 0.15 * max(len(each.splitlines()) for each in headings))
        if height and not has_lines and height[0] < _TIGHTEST * needed:
            raise InputError(f"size: these bars need a height of {needed:.1f} inches; give that, or only a width")
        size = width, height[0] if height else min(needed, _TALLEST)
        figure = StyledFigure(figsize=size, layout="constrained")
        shares: Any = {"sharey": is_one_scale or not has_lines, "sharex": is_one_scale and not has_lines}
        panels = list(figure.subplots(rows, columns, squeeze=False, **shares).flat)
    scale, unit = best_unit(chart.metric.unit, summary[list(chart.metrics)].stack().median())
    handles = {}
    for panel, heading, (_, part, metric) in zip(panels, headings, contents, strict=False):
        curves = [(key, own) for key in looks if len(own := _rows_of(part, chart.series, key))]
        for position, (key, own) in enumerate(curves):
            values, errors = (own[column].to_numpy(float) / scale for column in (metric, metric + INTERVAL))
            saturated, fits = own["saturated"].to_numpy(bool), fits_memory(own).to_numpy(bool)
            curve = Curve(own[chart.x], values, errors, saturated, fits, looks[key])
            handles[_name_of(chart.series, key)] = marks.draw(panel, curve, position, len(curves))
        marks.finish(panel)
        if heading and not axes:
            panel.set_title(heading)
        if chart.diagonal and has_lines:
            panel.axline((0, 0), slope=1, color="#bbbbbb", linewidth=0.7, zorder=1)
    handles = handles if chart.series else {}
    if has_lines and not fits_memory(summary).all():
        handles[DOES_NOT_FIT] = Line2D([], [], **CROSS)
    for number, (panel, (_, part, metric)) in enumerate(zip(panels, contents, strict=False)):
        shown = summary[list(chart.metrics)].stack() if is_one_scale else part[metric]
        _scale_values(panel, marks.value_axis, shown, chart)
        if not has_lines or axes or number % columns == 0:
            panel.set(**{f"{marks.value_axis}label": wrapped(axis_title(chart.y_title, unit), 2.1)})
    for spare in panels[len(contents) :]:
        spare.remove()
    if axes:
        if handles:
            is_beside = len(handles) > _MOST_IN_A_LEGEND_INSIDE or not has_lines
            place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if is_beside else {}
            axes.legend(handles.values(), [wrapped(name, 2.5) for name in handles], **place)
        if settings.title:
            axes.set_title(printable(settings.title))
        return figure
    if settings.title:
        figure.suptitle(wrapped(settings.title, 0.85 * width))
    if handles:
        legend_below(figure, handles, may_grow=not height)  # type: ignore[arg-type]
    thin_ticks(figure)
    return figure


def _heading(chart: Chart, value: Any, metric: str) -> str:
    return ", ".join(filter(None, [value and setting_in_words(chart.split or "", value), chart.metrics[metric]]))


def _drawable(summary: pd.DataFrame, chart: Chart) -> pd.DataFrame:
    saturated = summary["saturated"].eq(True) if "saturated" in summary else False
    summary = summary.assign(saturated=saturated & chart.metric.is_latency)
    summary = summary[summary[list(chart.metrics)].notna().any(axis=1) | summary["saturated"]]
    return summary[summary[chart.x].notna()].fillna(dict.fromkeys([*chart.series, *filter(None, [chart.split])], ""))


def _looks(summary: pd.DataFrame, series: list[str]) -> dict[tuple, Look]:
    """Return the look of each curve, by its values of the `series` keys."""
    keys = list(dict.fromkeys(map(tuple, summary[series].to_numpy())))
    if len(keys) > MAX_SERIES:
        raise InputError(f"{len(keys)} curves are too many for one plot (the limit is {MAX_SERIES}); plot `show --csv`")
    firsts, rests = list(dict.fromkeys(key[:1] for key in keys)), list(dict.fromkeys(key[1:] for key in keys))
    looks = {}
    for number, key in enumerate(keys):
        colour = firsts.index(key[:1])
        pattern = rests.index(key[1:]) + colour // len(COLOURS) * len(rests) if len(rests) > 1 else number
        looks[key] = Look(number, colour, pattern)
    return looks


def _name_of(series: list[str], key: tuple) -> str:
    return ", ".join(filter(None, map(setting_in_words, series, key)))


def _rows_of(part: pd.DataFrame, series: list[str], key: tuple) -> pd.DataFrame:
    return part[(part[series] == list(key)).all(axis=1)] if series else part


def _scale_values(panel: Axes, name: str, values: pd.Series, chart: Chart) -> None:
    """Start the axis of the values at zero, unless times range so widely that they need a log scale."""
    is_wide = name == "y" and chart.metric.unit == "s" and 0 < 30 * values.min() < values.max()
    axis, set_limits = getattr(panel, f"{name}axis"), getattr(panel, f"set_{name}lim")
    if chart.settings.yscale == "log" or (is_wide and not chart.settings.yscale):
        panel.set(**{f"{name}scale": "log"})
        label_log_scale(axis, values.max() > 30 * values.min())
    elif values.max() > 0:
        panel.update_datalim([(0, 0)], updatex=name == "x", updatey=name == "y")
        panel.autoscale(axis=name)  # type: ignore[arg-type]
        set_limits(0, auto=None)
    if chart.settings.ylim:
        set_limits(*chart.settings.ylim)
