"""netsim against BookSim's curves. Prints the differences, draws both, and exits with 1 if one is out of bounds.

UGAL's latency has no bound, since the two simulators measure congestion differently (docs/validation.md).

Usage: python benchmarks/booksim_curves.py [FIGURE.png]
"""

import sys

import matplotlib as mpl
from booksim_cases import CYCLE_S, SATURATION_TOLERANCES, curves, point_on_curve
from matplotlib.figure import Figure

import netsim
from netsim.report.style import STYLE

BOOKSIM_COLOUR, NETSIM_COLOUR = "#D55E00", "#0072B2"
LATENCY_TOLERANCE = 0.05
SATURATION_COLUMNS = ["BookSim saturates", "netsim", "Difference"]


def compared(key, curve):
    """Return a curve with netsim's latency at each load, and the load that netsim accepts when 1.0 is offered."""
    loads = sorted({*curve["offered"], 1.0})
    table = netsim.run(point_on_curve(key, loads[0]) | {"sweep": {"workload.load": loads}}, quiet=True).table
    latency = table["latency_mean_s"].to_numpy(float)[: len(curve)] / CYCLE_S
    curve = curve.assign(netsim_latency=latency, difference=latency / curve["latency"] - 1)
    return curve, table["accepted_load"].iloc[-1]


def worst_point(key, curve):
    """Return the row at which latency differs most. A load that only netsim cannot carry is the worst of all."""
    network, routing, *_ = key
    if routing == "ugal":
        points = curve.dropna(subset="latency")
    else:
        share = 0.8 if network.startswith("torus") else 0.9
        points = curve[curve["offered"] <= share * curve["accepted"].iloc[-1]]
    return points.iloc[points["difference"].abs().fillna(float("inf")).argmax()]


def saturation_cells(key, curve, saturation):
    """Return both saturation loads and their difference. Where BookSim fails under overload, it has only a range."""
    if key not in SATURATION_TOLERANCES:
        return [f"{curve['offered'].iloc[-2]:.2f} to {curve['offered'].iloc[-1]:.2f}", f"{saturation:.3f}", ""]
    expected = curve["accepted"].iloc[-1]
    return [f"{expected:.3f}", f"{saturation:.3f}", f"{saturation / expected - 1:+.1%}"]


def draw(panel, key, curve, saturation):
    """Plot both simulators' latency against load."""
    panel.plot(curve["offered"], curve["latency"], "o", color=BOOKSIM_COLOUR, markerfacecolor="none", label="BookSim")
    panel.plot(curve["offered"], curve["netsim_latency"], ".-", color=NETSIM_COLOUR, label="netsim")
    if key in SATURATION_TOLERANCES:
        panel.axvline(curve["accepted"].iloc[-1], color=BOOKSIM_COLOUR, linestyle=":", label="BookSim saturates")
    panel.axvline(saturation, color=NETSIM_COLOUR, linestyle="--", linewidth=0.8, label="netsim saturates")
    panel.set(title="{}, {}\n{}, {}".format(*key), xlabel="Offered load", ylabel="Mean latency (cycles)")


def print_table(latency_columns, rows):
    """Print a Markdown table with a row for each curve."""
    header = ["Network", "Traffic", "Switch", *latency_columns, *SATURATION_COLUMNS]
    print("| " + " | ".join(header) + " |")
    print("|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |")
    print()


def main(figure_path=None):
    """Compare every curve, and return whether any is out of bounds."""
    figure = Figure(figsize=(12, 13), layout="constrained")
    panels, within_bounds = iter(figure.subplots(5, 4).flat), True
    oblivious_rows, ugal_rows = [], []
    for key, measured in sorted(curves().items(), key=lambda each: each[0][1] == "ugal"):
        network, routing, pattern, switch = key
        curve, saturation = compared(key, measured)
        worst, cells = worst_point(key, curve), saturation_cells(key, curve, saturation)
        if routing == "ugal":
            cycles = f"{worst['netsim_latency']:,.0f} against {worst['latency']:,.0f} at {worst['offered']:g}"
            ugal_rows.append([network, pattern, switch, f"{worst['difference']:+.0%}", cycles, *cells])
        else:
            oblivious_rows.append([network, pattern, switch, f"{worst['difference']:+.1%}", *cells])
            within_bounds &= abs(worst["difference"]) <= LATENCY_TOLERANCE
        if key in SATURATION_TOLERANCES:
            within_bounds &= abs(saturation / curve["accepted"].iloc[-1] - 1) <= SATURATION_TOLERANCES[key]
        draw(next(panels), key, curve, saturation)
    print_table(["Worst latency difference"], oblivious_rows)
    print_table(["Worst latency difference", "Cycles, and load"], ugal_rows)
    for spare in panels:
        spare.remove()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    if figure_path:
        figure.savefig(figure_path, dpi=100)
    return not within_bounds


if __name__ == "__main__":
    with mpl.rc_context(STYLE):
        sys.exit(main(*sys.argv[1:]))
