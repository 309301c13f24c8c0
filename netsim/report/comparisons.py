"""Figures that set networks side by side: where the time goes, what they cost, and what that buys."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from netsim.experiment.spec.plots import WIDTHS
from netsim.experiment.studies.design.options import on_pareto_front
from netsim.report.finding import Comparison
from netsim.report.labels import label_points, legend_below, thin_ticks, wrapped
from netsim.report.marks import height_of_rows, name_rows
from netsim.report.style import MARKERS, look
from netsim.report.wording import axis_title, best_unit, printable, title
from netsim.support.metrics import INTERVAL, describe

_MOST_ROWS, _MOST_ALL_NAMED = 60, 12
_TIME_PARTS = ["compute_s", "pipeline_bubble_s", "exposed_communication_s", "stall_s"]
_COST_PARTS = ["nics_cost_usd", "switches_cost_usd", "cables_cost_usd"]


class Dot(NamedTuple):
    """One network's point in a plot of performance against cost."""

    cost: float
    score: float
    number: int | None  # its number in a table or a caption
    kind: str = ""  # gives its marker
    error: float = 0
    is_chosen: bool = False
    is_hollow: bool = False  # for a rough estimate


def stacked(entries: pd.DataFrame, parts: list[str], label: str) -> Figure | None:
    """Draw a bar for each entry, stacked from these metrics. Return None if all are missing or zero."""
    parts = [part for part in parts if part in entries and entries[part].fillna(0).any()]
    if not parts:
        return None
    count, entries = len(entries), entries.head(_MOST_ROWS)
    names, amounts = [wrapped(name, 2.6) for name in entries["name"]], entries[parts].fillna(0)
    figure = Figure(figsize=(WIDTHS["page"], height_of_rows(names)), layout="constrained")
    scale, unit = best_unit(describe(parts[0]).unit, amounts.sum(axis=1).max())
    panel, left, handles = figure.subplots(), np.zeros(len(entries)), {}
    for number, part in enumerate(parts):
        own = amounts[part].to_numpy() / scale
        handles[title(part).removesuffix(" cost")] = panel.barh(range(len(own)), own, 0.7, left, **look(number).bar)
        left = left + own
    name_rows(panel, names)
    panel.set_xlabel(axis_title(label, unit))
    if count > _MOST_ROWS:
        panel.set_title(f"The first {_MOST_ROWS} of {count}")
    legend_below(figure, handles)
    return figure


def time_breakdown(comparison: Comparison) -> Figure | None:
    """Draw where each network's time goes, or return None if the runs do not say."""
    entries = comparison.entries
    if "stall_network_s" in entries and comparison.metric == "completion_time_s":
        entries = entries.assign(exposed_communication_s=0.0)  # in a stream or a replay it is part of the stall
    return stacked(entries, _TIME_PARTS, "Time")


def cost_breakdown(comparison: Comparison) -> Figure | None:
    """Draw what each network's NICs, switches and cables cost, or return None if all are free."""
    return stacked(
        comparison.entries.drop_duplicates(["case", "cost_usd"]).sort_values("cost_usd"), _COST_PARTS, "Cost"
    )


def cost_against_score(comparison: Comparison) -> tuple[Figure, str] | None:
    """Draw score against cost for the entries that fit, with a key to their numbers; or None if all cost the same."""
    entries = comparison.entries[comparison.entries["fits"]].sort_values("cost_usd", kind="stable")
    if entries["cost_usd"].nunique() < 2:
        return None
    named = _on_front(entries["score"].to_numpy(), comparison.metric) | (len(entries) <= _MOST_ALL_NAMED)
    numbers = np.cumsum(named) * named
    errors = entries[comparison.metric + INTERVAL].fillna(0)
    rows = zip(entries["cost_usd"], entries["score"], numbers.tolist(), errors, strict=True)
    dots = [Dot(cost, score, number or None, error=error) for cost, score, number, error in rows]
    key = "\n".join(f"{number}: {printable(name)}" for number, name in enumerate(entries["name"][named], start=1))
    return cost_figure(dots, "cost_usd", comparison.metric), key


def _on_front(scores: np.ndarray, metric: str) -> np.ndarray:
    """Mark the scores that beat every cheaper network's score. `scores` are in order of cost."""
    return on_pareto_front(-scores if describe(metric).better == "higher" else scores)


def cost_figure(dots: list[Dot], price: str, metric: str) -> Figure:
    """Draw a metric against cost or power, with a line along the Pareto front."""
    dots = sorted(dots, key=lambda each: (each.cost, each.score))
    x_scale, x_unit = best_unit(describe(price).unit, dots[-1].cost)
    y_scale, y_unit = best_unit(describe(metric).unit, max(each.score for each in dots))
    points, errors = np.array([each[:2] for each in dots]) / (x_scale, y_scale), np.array([e.error for e in dots])
    figure = Figure(figsize=(WIDTHS["page"], 2.9), layout="constrained")
    panel, handles = figure.subplots(), dict[str, Any]()
    x, y = points.T
    front = points[_on_front(y, metric)]
    (handles["Pareto front"],) = panel.step(*front.T, where="post", color="#777777", linewidth=0.8)
    for number, kind in enumerate(sorted({each.kind for each in dots})):
        for is_hollow in (True, False):
            own = np.array([each.kind == kind and each.is_hollow == is_hollow for each in dots])
            style: Any = {"fmt": MARKERS[number], "color": look(number).line["color"], "markersize": 4, "lw": 0.7}
            style |= {"markerfacecolor": "none", "markeredgewidth": 0.7} if is_hollow else {}
            handles[kind or "network"] = panel.errorbar(x[own], y[own], errors[own] / y_scale, **style)[0]
    for point in points[[each.is_chosen for each in dots]]:
        (handles["recommended"],) = panel.plot(*point, "o", color="#D55E00", markersize=11, markerfacecolor="none")
    panel.set(xlabel=axis_title(title(price), x_unit), ylabel=axis_title(title(metric), y_unit))
    panel.margins(0.06, 0.12)
    legend_below(figure, handles)
    thin_ticks(figure)
    numbered = [(tuple(point), str(each.number)) for point, each in zip(points, dots, strict=True) if each.number]
    label_points(panel, [point for point, _ in numbered], [text for _, text in numbered], points)
    return figure
