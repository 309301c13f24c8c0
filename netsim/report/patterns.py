"""The comparison of several traces' patterns, as a table and as a figure."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from rich.table import Table

from netsim.report.labels import wrapped
from netsim.report.style import COLOURS, look
from netsim.report.tables import text_table
from netsim.report.traffic import saved_figure
from netsim.report.wording import best_unit, in_units

Patterns = dict[str, dict[str, float]]
_FIGURES = {
    "typical_bytes": ("size that carries most", "B"),
    "sent_bytes": ("sent by a rank in a step", "B"),
    "demand_bytes_per_s": ("sent for each second of compute", "B/s"),
    "overlap_share": ("communication beside compute", ""),
    "burstiness": ("peak over mean traffic", ""),
}


def _shares(patterns: Patterns, kind: str) -> list[str]:
    return list(dict.fromkeys(key for each in patterns.values() for key in each if key.startswith(f"{kind}_share.")))


def comparison_table(comparison: dict[str, Any]) -> Table:
    """Return a row for each figure of the patterns, which says whether the traces are alike in it."""
    patterns = comparison["patterns"]
    rows = {key: (f"bytes in {key.partition('.')[2]}", "") for key in _shares(patterns, "operation")}
    rows |= {key: (f"bytes of {key.partition('.')[2]} groups", "") for key in _shares(patterns, "role")} | _FIGURES

    def cell(key: str, value: float | None) -> str:
        if value is None:
            return ""
        return f"{value:.0%}" if "share" in key else in_units(rows[key][1], value) if rows[key][1] else f"{value:.1f}"

    return text_table(
        ["pattern", *patterns, ""],
        (
            [label, *(cell(key, each.get(key)) for each in patterns.values()), verdict]
            for key, (label, _) in rows.items()
            for verdict in ["alike" if key in comparison["alike"] else "differs"]
            if any(key in each for each in patterns.values())
        ),
    )


def save_comparison(comparison: dict[str, Any], path: Path) -> None:
    """Draw the patterns side by side. Raises InputError if the file cannot be written."""
    patterns = comparison["patterns"]
    short = [Path(name).stem for name in patterns]
    names = [wrapped(name, 1.4) for name in (short if len(set(short)) == len(short) else patterns)]
    with saved_figure(path, (7, 2.6 + 0.4 * len(names))) as figure:
        operations, roles, demand, overlap = figure.subplots(2, 2, sharey=True).flat
        _draw_shares(operations, patterns, "operation")
        _draw_shares(roles, patterns, "role")
        for axes, key in ((demand, "demand_bytes_per_s"), (overlap, "overlap_share")):
            values, (title, unit) = np.array([each.get(key, 0) for each in patterns.values()]), _FIGURES[key]
            scale, unit = best_unit(unit, values.max()) if unit else (0.01, "%")
            axes.bar_label(axes.barh(range(len(names)), values / scale, color=COLOURS[0]), fmt="%.3g", padding=2)
            axes.set(title=title.capitalize(), xlabel=unit, xmargin=0.12)
        operations.set_yticks(range(len(names)), names)
        operations.invert_yaxis()


def _draw_shares(axes: Axes, patterns: Patterns, kind: str) -> None:
    left = np.zeros(len(patterns))
    for index, key in enumerate(_shares(patterns, kind)):
        shares = 100 * np.array([each.get(key, 0) for each in patterns.values()])
        axes.barh(range(len(left)), shares, left=left, **look(index).bar, label=key.partition(".")[2])
        left += shares
    axes.set(title=f"Bytes by {kind} (%)", xlim=(0, 100))
    if left.any():
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, frameon=False)
