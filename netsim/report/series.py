"""Plots of time series: a panel for each job, class or class of links, and a line for each run."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from netsim.experiment.results.results import Results, label
from netsim.experiment.spec.plots import WIDTHS, PlotSettings
from netsim.experiment.spec.sweep import DEFAULT_CASE
from netsim.report.labels import label_log_scale, legend_below, thin_ticks, wrapped
from netsim.report.style import look
from netsim.report.wording import axis_title, best_unit, printable, setting_in_words
from netsim.support.arithmetic import ceil_div
from netsim.support.metrics import describe

MAX_RUNS = 24
_MOST_PANELS = 9
# For each plot: its axis title, its columns or families of columns, and the column to draw if none of them exists.
PLOTS = {
    "throughput-over-time": (
        "Throughput",
        ("{}_throughput_bytes_per_s", "{}_class_throughput_bytes_per_s"),
        "throughput_bytes_per_s",
    ),
    "latency-over-time": ("Mean latency", ("{}_latency_mean_s", "{}_class_latency_mean_s"), "latency_mean_s"),
    "tokens-over-time": ("Tokens", ("{}_tokens_per_s",), "tokens_per_s"),
    "first-token-over-time": ("Mean first token", ("{}_first_token_mean_s",), "first_token_mean_s"),
    "per-token-over-time": ("Mean time per token", ("{}_per_token_mean_s",), "per_token_mean_s"),
    "utilisation-over-time": ("Utilisation", ("{}_utilisation_mean", "{}_utilisation_max"), ""),
    "queues-over-time": ("Queue", ("{}_queue_mean_bytes", "{}_queue_max_bytes"), ""),
    "congestion-over-time": ("In each interval", ("drops", "trims", "marks", "retransmissions", "paused_time_s"), ""),
}


def series_figures(results: Results, settings: PlotSettings) -> Iterator[tuple[str, Figure]]:
    """Yield each plot that the first runs with time series call for, by its name. Call it within `styled()`."""
    records = results.records()
    rows = [row for row, each in enumerate(records) if each["status"] == "ok" and _is_sampled(results, row)]
    keys = [key for key in ["case", *results.swept_keys] if len({label(records[row][key]) for row in rows}) > 1]
    runs = {}
    for row in rows[:MAX_RUNS]:
        words = [setting_in_words(key, label(records[row][key])) for key in keys if records[row][key] != DEFAULT_CASE]
        runs[printable(", ".join(filter(None, words)))] = results.series(row)
    names = list(dict.fromkeys(name for series in runs.values() for name in series))
    for plot, (title, families, whole) in PLOTS.items():
        columns = [name for name in names if (describe(name).family or name) in families] or [whole]
        columns = [name for name in columns if any(name in series and series[name].any() for series in runs.values())]
        if columns:
            figure = _draw(runs, columns[:_MOST_PANELS], title, settings)
            headings = [settings.title] if settings.title else []
            if len(rows) > MAX_RUNS or len(columns) > _MOST_PANELS:
                headings.append(f"At most {MAX_RUNS} runs and {_MOST_PANELS} panels are shown")
            if headings:
                figure.suptitle("\n".join(wrapped(each, figure.get_figwidth()) for each in headings))
            yield plot, figure


def _is_sampled(results: Results, row: int) -> bool:
    return "sample_interval" in results.settings(row)


def _draw(runs: dict[str, pd.DataFrame], columns: list[str], title: str, settings: PlotSettings) -> Figure:
    width, *height = settings.size or [WIDTHS["page" if len(columns) > 1 or len(runs) > 8 else "column"]]
    across = min(2 if len(columns) == 4 else len(columns), max(int(width / 2.2), 1))
    down = ceil_div(len(columns), across)
    figure = Figure(figsize=(width, height[0] if height else 2.1 * down), layout="constrained")
    panels = figure.subplots(down, across, squeeze=False).ravel()
    end = max(series["time_s"].max() for series in runs.values())
    time_scale, time_unit = best_unit("s", end)
    lines = {}
    for panel, column in zip(panels, columns, strict=False):
        metric, own = describe(column), {name: series for name, series in runs.items() if column in series}
        scale, unit = best_unit(metric.unit, max(series[column].fillna(0).max() for series in own.values()))
        for number, (name, series) in enumerate(runs.items()):
            if name in own:
                middle, values = (series["time_s"] - series["interval_s"] / 2) / time_scale, series[column] / scale
                is_alone = (values.shift().isna() & values.shift(-1).isna()).tolist()  # no line would show these
                style = look(number).line
                (lines[name or DEFAULT_CASE],) = panel.plot(middle, values, ".", markevery=is_alone, lw=1.1, **style)
        panel.set(xlabel=f"Time ({time_unit})", ylabel=axis_title(title, unit))
        panel.set(xscale=settings.xscale or "linear", yscale=settings.yscale or "linear")
        if settings.xscale == "log":
            label_log_scale(panel.xaxis, is_wide=True)
        else:
            panel.set_xlim(0, end / time_scale)
        if settings.yscale == "log":
            label_log_scale(panel.yaxis, is_wide=panel.dataLim.ymax > 30 * panel.dataLim.minposy)
        if settings.ylim or settings.yscale != "log":
            panel.set_ylim(settings.ylim or (0, 1.08 * panel.dataLim.ymax))
        panel.set_title(wrapped(metric.title, width / across - 0.5))
    for spare in panels[len(columns) :]:
        spare.remove()
    if len(runs) > 1:
        legend_below(figure, lines, may_grow=not height)
    thin_ticks(figure)
    return figure
