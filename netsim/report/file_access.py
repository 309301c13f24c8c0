"""An analysis of Darshan logs, as a table's cells and as a figure."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from netsim.report.style import COLOURS
from netsim.report.wording import best_unit, in_units
from netsim.support.units import SIZE

_COLOURS = {"read": COLOURS[0], "written": COLOURS[1]}


def cells(analysis: dict[str, Any]) -> dict[str, str]:
    """Return the column of a table for one analysis: the text of each cell, by the name of its row."""
    io = analysis["io"]
    found = {
        "ranks": f"{analysis['ranks']:,}",
        "read": f"{in_units('B', io['bytes_read'])} in {io['reads']:,}",
        "written": f"{in_units('B', io['bytes_written'])} in {io['writes']:,}",
    }
    if "jobs" in analysis:
        jobs = (f"{', '.join(map(str, each['jobs']))}: {each['behaviour']}" for each in analysis["clusters"])
        return found | {f"cluster {number}": text for number, text in enumerate(jobs, start=1)}
    commonest = max(io["sizes"], key=lambda each: each["reads"] + each["writes"])
    shares = {"sequential calls": io["sequential_share"], "metadata's share of I/O time": io["metadata_share"]}
    found["run time"] = in_units("s", io["duration_s"])
    if commonest["reads"] + commonest["writes"]:
        found["commonest calls"] = f"from {SIZE.format(commonest['from_bytes'])}"
    found |= {name: f"{share:.0%}" for name, share in shares.items() if share is not None}
    for kind in ("shared", "per_process"):
        found[f"{kind.replace('_', '-')} files"] = f"{io[f'{kind}_files']:,} ({in_units('B', io[f'{kind}_bytes'])})"
    found["layers, not added up"] = ", ".join(io["layers"])
    return found


def draw(figure: Figure, analysis: dict[str, Any]) -> None:
    """Draw a job's sizes of calls and its activity over time, or for several jobs, their clusters."""
    if "jobs" in analysis:
        _draw_clusters(figure, analysis)
        return
    io = analysis["io"]
    sizes, over_time = figure.subplots(2)
    position = np.arange(len(io["sizes"]))
    rates = {word: np.array(io[f"{word}_bytes_over_time"], float) for word in _COLOURS}
    bins = len(rates["read"])
    scale, unit = best_unit("B/s", max(map(max, rates.values())) * bins / io["duration_s"])
    for (word, colour), calls, shift in zip(_COLOURS.items(), ("reads", "writes"), (-0.2, 0.2), strict=True):
        sizes.bar(
            position + shift,
            [each[calls] for each in io["sizes"]],
            0.4,
            color=colour,
            label=word,
            hatch="////" * (shift > 0),
            edgecolor="white",
        )
        edges = np.linspace(0, io["duration_s"], bins + 1)
        over_time.stairs(
            rates[word] * bins / io["duration_s"] / scale,
            edges,
            color=colour,
            linewidth=1.3,
            linestyle="--" if shift > 0 else "-",
        )
    sizes.set_xticks(position, [SIZE.format(each["from_bytes"]) for each in io["sizes"]])
    sizes.set(title="Sizes, from the label up", ylabel="Calls")
    sizes.legend()
    over_time.set(title="Activity", xlabel="Time (s)", ylabel=f"All processes ({unit})")


def _draw_clusters(figure: Figure, analysis: dict[str, Any]) -> None:
    panel, by_job = figure.subplots(), {each["job"]: each["io"] for each in analysis["jobs"]}
    for cluster in analysis["clusters"]:
        read, written = ([by_job[job][key] for job in cluster["jobs"]] for key in ("bytes_read", "bytes_written"))
        panel.scatter(np.maximum(read, 1), np.maximum(written, 1), label=cluster["behaviour"], alpha=0.8)
    panel.set(xscale="log", yscale="log", xlabel="Read", ylabel="Written", title="A point for each job")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(ticker.EngFormatter("B"))
    figure.legend(loc="outside lower center")
