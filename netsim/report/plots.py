"""Decides which plots an experiment's results call for, and saves them."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from netsim.experiment.results.results import Results
from netsim.experiment.spec.plots import PLOT_FORMATS, PlotSettings, plots_in
from netsim.report.charts import Chart, draw
from netsim.report.marks import LOADS, is_numeric
from netsim.report.series import PLOTS, series_figures
from netsim.report.style import save, styled
from netsim.report.wording import title
from netsim.support.errors import InputError, suggest
from netsim.support.metrics import INTERVAL, describe, standard_plots
from netsim.support.outputs import Signature, remove_if_signed
from netsim.support.settings import parse

_SPLIT_KEYS = ("workload.pattern", "workload.op", "workload", "workload.path")
_SERVING_LOADS = ("workload.requests.rate", "workload.requests.clients")
_AGAINST_THROUGHPUT = ("first-token", "per-token")
_MOST_SPLITS = 12
_ONE_PANEL = "none"


def save_plots(results: Results, folder: Path, **given: Any) -> list[Path]:
    """Save the experiment's `plots`, or else the standard ones. PlotSettings that are given here override its own."""
    if folder.suffix.lstrip(".").lower() in PLOT_FORMATS:
        raise InputError(f"{folder}: the output is a folder of plots; name one, and choose the type with --format")
    given = {key: value for key, value in given.items() if value is not None}
    stored = [{}] if "y" in given else results.plots or [{}]
    figures: dict[Path, Figure | None] = {}
    refusals: list[InputError] = []
    with styled():
        for settings in [parse(PlotSettings, each | given) for each in stored]:
            try:
                named = list(figures_of(results, settings))
            except InputError as refusal:
                refusals.append(refusal)
                continue
            for name, figure in named:
                stem, suffix = re.sub(r"[^\w.-]", "_", name)[:80], settings.format or "png"
                paths = (folder / f"{stem}{f'-{copy}' if copy > 1 else ''}.{suffix}" for copy in itertools.count(1))
                figures[next(path for path in paths if not figures.get(path))] = figure
        saved, source = [], _source_of(results, folder)
        for path, figure in figures.items():
            try:
                if figure:
                    save(figure, path, source)
                    saved.append(path)
                elif source:  # an earlier plot would show runs that the experiment no longer has
                    remove_if_signed(path, Signature("plot", source))
            except InputError as refusal:
                refusals.append(refusal)
    if refusals:
        raise InputError("\n".join(map(str, refusals)) + (f" (the other plots are in {folder})" if saved else ""))
    return saved


def _source_of(results: Results, folder: Path) -> str:
    """Identify the results file in its plots' signatures. The path is relative, so the two can move together."""
    if results.path is None:
        return ""
    return hashlib.sha256(os.fsencode(os.path.relpath(results.path, folder.resolve()))).hexdigest()[:16]


def figures_of(results: Results, settings: PlotSettings) -> Iterator[tuple[str, Figure | None]]:
    """Yield each plot by its name, with None for those that do not apply. Call it within `styled()`."""
    summary, charts = plan_charts(results, settings)
    x, y, by = settings.x, settings.y, settings.by
    start = f"{settings.name}-" if settings.name and not y else ""
    ending = (f"-vs-{x}" if x and not y else "") + (f"-by-{by}" if by else "")
    for name, chart in charts.items():
        yield (y and settings.name) or start + name + ending, draw(summary, chart) if chart else None
    if not (x or y or by):
        over_time = dict.fromkeys(PLOTS) | dict(series_figures(results, settings))
        yield from ((start + name, figure) for name, figure in over_time.items())


def plot(results: Results, axes: Axes | None, given: dict[str, Any]) -> Any:
    """Draw one plot for `Results.plot`, and return its axes, or a list if it has several panels."""
    (settings,) = plots_in({"panels": _ONE_PANEL} | {key: value for key, value in given.items() if value is not None})
    if not isinstance(axes, Axes | None):
        raise InputError(f"ax: expected one Matplotlib Axes, not {type(axes).__name__}; of several, pass axes[0]")
    if axes and settings.panels != _ONE_PANEL:
        raise InputError("panels: `ax` is one panel; leave one of the two out")
    summary, charts = plan_charts(results, settings)
    if not (chart := next((each for each in charts.values() if each and len(each.metrics) == 1), None)):
        raise InputError("y: these runs have no standard plot; name a metric")
    callers_own = {text.get_text() for text in axes.findobj(Text)} if axes else set()
    with styled():
        panels = draw(summary, chart, axes).axes
    # What the caller adds, such as the labels of a log scale, may be mathematics; a $ in a name is a dollar sign.
    for text in (axes or panels[0].figure).findobj(Text):
        if text.get_text() not in callers_own:
            text.set_parse_math("$" not in text.get_text())
    return axes or (panels if len(panels) > 1 else panels[0])


def plan_charts(results: Results, settings: PlotSettings) -> tuple[pd.DataFrame, dict[str, Chart | None]]:
    """Return the table to draw from, and each chart by name. Those that do not apply are None."""
    x, y, by = settings.x, settings.y, settings.by
    split = None if settings.panels == _ONE_PANEL else settings.panels
    summary = _summary(results, x, by, split)
    keys = [key for key in dict.fromkeys(["case", *results.swept_keys, by or "case"]) if key in summary]
    varied = [key for key in keys if summary[key].nunique(dropna=False) > 1]
    axis = x or _default_axis(summary, [key for key in varied if key not in (by, split)])
    others = _distinguishing(summary, axis, sorted((key for key in varied if key != axis), key=lambda key: key != by))
    if not settings.panels:
        split = next((key for key in _SPLIT_KEYS if key in others and key != by), None)
        split = split if split and summary[split].nunique() <= _MOST_SPLITS else None
    elif split and summary[split].nunique() > _MOST_SPLITS:
        raise InputError(f"panels: {split} has more than {_MOST_SPLITS} values, which is the limit; use it as `by`")
    series = [key for key in others if key != split]
    series = _distinguishing(summary, split, series) if split else series

    charts: dict[str, Chart | None] = {}
    metrics = [name for name in summary if name + INTERVAL in summary and summary[name].notna().any()]
    if y:
        if y not in metrics:
            raise InputError(f"y: '{y}' is not a number that these runs have; {suggest(y, metrics)}")
        charts[f"{y}-vs-{axis}"] = Chart(axis, {y: ""}, title(y), series, split, settings=settings)
    else:
        charts = dict.fromkeys(standard_plots())
        for metric in map(describe, metrics):
            if not metric.plot or (metric.only_with or metric.name) not in metrics:
                continue
            if not metric.family:
                # The length of training or serving says only how many steps or requests were simulated.
                says_little = any(
                    name in metrics and summary[name].notna().all() for name in ("step_time_s", "tokens_per_s")
                )
                is_its_own_axis = metric.name == "saturation_load" and axis in LOADS
                if not (is_its_own_axis or (metric.name == "completion_time_s" and says_little)):
                    diagonal = metric.name == "accepted_load" and axis in LOADS
                    charts[metric.plot] = Chart(
                        axis, {metric.name: ""}, metric.title, series, split, diagonal, settings
                    )
            elif summary[metric.name].any():
                y_title = metric.title.removeprefix(f"{metric.subject} ")
                charts[metric.plot] = chart = charts[metric.plot] or Chart(
                    axis, {}, y_title, series, split, settings=settings
                )
                chart.metrics[metric.name] = f"{title(metric.subject)} links"
        for name in _AGAINST_THROUGHPUT:
            against_load = charts[name] if axis in _SERVING_LOADS and not x else None
            charts[f"{name}-against-throughput"] = against_load and replace(against_load, x="tokens_per_s")
    return summary, charts


def _summary(results: Results, x: str | None, by: str | None, split: str | None) -> pd.DataFrame:
    x_is_metric = x in results.table and x not in ["case", *results.swept_keys]
    settings = tuple(key for key in (None if x_is_metric else x, by, split) if key and key != "case")
    summary = results.summary(also_by=settings)
    summary = summary[summary["seeds"] > 0]
    if summary.empty:
        raise InputError("no run has finished, so there is nothing to plot")
    for option, key in (("x", x), ("by", by), ("panels", split)):
        if key and (key not in summary or summary[key].isna().all()):
            raise InputError(f"{option}: no run has the setting '{key}'; {suggest(key, ['case', *results.swept_keys])}")
    for key in (key for key in results.swept_keys if key.endswith(".path") and key in summary):
        names = summary[key].map(lambda path: Path(path).name, "ignore")
        if names.nunique() == summary[key].nunique():  # their folders would only crowd the labels
            summary[key] = names
    if "saturation_load" in summary and "workload.load" in summary:  # a load that was found joins those that were given
        found = summary["saturation_load"].dropna()
        summary.loc[found.index, "workload.load"] = found.map("{:.4g}".format)
    if x and x_is_metric:
        summary[x] = summary[x].map(lambda value: f"{value:.4g}" if isinstance(value, float) else str(value), "ignore")
    return summary


def _default_axis(summary: pd.DataFrame, varied: list[str]) -> str:
    """Choose the x axis: the load, or else the numeric setting of every run that has the most values."""
    complete = [key for key in varied if key != "case" and summary[key].notna().all()]
    if load := next((key for key in ("workload.load", *_SERVING_LOADS) if key in complete), None):
        return load
    # A number that is determined by a name, as a size is by a model, makes no axis for a line.
    names = [key for key in complete if not is_numeric(summary[key])]
    numeric = [
        key for key in complete if key not in names and all(_distinguishing(summary, name, [key]) for name in names)
    ]
    if numeric:
        return max(numeric, key=lambda key: summary[key].nunique())
    return complete[0] if complete and "case" not in varied else "case"


def _distinguishing(summary: pd.DataFrame, axis: str, keys: list[str]) -> list[str]:
    """Return the keys that tell curves apart, without keys whose value the axis determines."""
    follows_axis = [key for key in keys if summary.groupby(axis)[key].nunique(dropna=False).max() == 1]
    kept = [key for key in keys if key not in follows_axis or key == "case"]
    return list(summary[kept].T.drop_duplicates().index)
