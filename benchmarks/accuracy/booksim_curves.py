"""netsim against BookSim's curves. Prints the differences, draws both, and exits with 1 if one is out of bounds.

UGAL's latency has no bound, since the two simulators measure congestion differently (docs/validation.md).

Uniform traffic includes the sender. booksim_cases.py has the shapes, latencies, buffers and tolerances.

Oblivious routing:
- `fifo` matches inputs to outputs until no more pairs fit, while one round of iSLIP can leave a pair idle. With four
  rounds (`sw_allocator=islip(4)`), BookSim's torus accepts 0.685, against netsim's 0.696. Other differences remain:
  BookSim's small dragonfly then accepts 0.704, against netsim's 0.667.
- Both simulators measure the large dragonfly from cycle 3,000 to 6,000. BookSim has the settings in speed/peers.py,
  with `injection_rate=1.0; sample_period=1500; max_samples=4; latency_thres=-1.0`. BookSim needs that long to settle:
  from cycle 800 to 1,600 it accepts only 0.530, against netsim's 0.617.
- The overloaded `oq` torus does not settle. netsim accepts 0.98 in cycles 4,000 to 8,000, 0.90 in 5,000 to 15,000 (the
  window used here) and 0.95 in 20,000 to 40,000.

UGAL:
- A global link at load x has about 200x credits in flight, and BookSim counts them as congestion. So at a uniform load
  of 0.3 its packets cross 3.80 switches, against the minimal 3.30. With BookSim changed to count only its output queue,
  `dragonfly72` with `oq` takes 109.8, 113.6 and 118.0 cycles at loads 0.3, 0.8 and 0.9. netsim takes 109.8, 113.7 and
  118.0.
- Under `next_group`, netsim's first switch notices a full global link only once the buffer before that link is full. So
  latency jumps just past the load that minimal routing carries, and grows with the buffer: 687 cycles become 1,167 with
  twice the buffer. The large dragonfly's buffers take over 6,000 cycles to fill, so netsim warms up for 20,000 cycles,
  against BookSim's 2,000.
- Under `next_group`, BookSim deadlocks or collapses past its highest stable load. Its saturation is therefore a range,
  up to the next load tested. At the highest stable load, packets cross as many switches in both simulators, within 3%.
- netsim takes the best of four detours and has four virtual channels. BookSim draws one detour and has three. With four
  draws, BookSim's `oq` latency at 0.3 falls from 444 cycles to 263.
"""

import sys

import matplotlib as mpl
from matplotlib.figure import Figure

import netsim
from benchmarks.accuracy.booksim_cases import CYCLE_S, SATURATION_TOLERANCES, curves, point_on_curve
from benchmarks.harness import command_line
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
    parser = command_line(__doc__)
    parser.add_argument("figure", metavar="FIGURE.png", nargs="?", help="where to draw the curves")
    arguments = parser.parse_args()
    with mpl.rc_context(STYLE):
        sys.exit(main(arguments.figure))
