"""netsim against BookSim's curves. Prints the differences, draws both, and exits with 1 if one is out of bounds.

Usage: python benchmarks/booksim_curves.py [FIGURE.png]
"""

import sys

import matplotlib as mpl
from booksim_cases import CYCLE_S, experiment, reference
from matplotlib.figure import Figure

import netsim
from netsim.report.charts import STYLE


def simulated(network, pattern, switch, loads):
    warmup, duration = (3000, 3000) if network == "dragonfly1056" else (5000, 10_000)
    settings = experiment(network, switch, pattern, loads[0], warmup, duration)
    table = netsim.run(settings | {"sweep": {"workload.load": loads}}, quiet=True).table
    return table["latency_mean_s"].to_numpy() / CYCLE_S, table["accepted_load"].iloc[-1]


def main(figure_path=None):
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    panels, within_bounds = iter(figure.subplots(3, 4).flat), True
    print("| Network | Traffic | Switch | Worst latency difference | BookSim saturates | netsim | Difference |")
    print("|---|---|---|---|---|---|---|")
    for (network, pattern, switch), curve in reference().groupby(["network", "pattern", "switch"]):
        latency, saturation = simulated(network, pattern, switch, curve["offered"].tolist())
        expected, is_torus = curve["accepted"].iloc[-1], network.startswith("torus")
        differences = (latency / curve["latency"] - 1)[curve["offered"] <= (0.8 if is_torus else 0.9) * expected]
        worst, gap = differences.iloc[differences.abs().fillna(9).argmax()], saturation / expected - 1
        allowed_gap = 0.10 if switch == "iq" and network.startswith(("dragonfly", "torus")) else 0.05
        within_bounds &= abs(worst) <= 0.05 and abs(gap) <= allowed_gap  # see docs/validation.md
        print(f"| {network} | {pattern} | {switch} | {worst:+.1%} | {expected:.3f} | {saturation:.3f} | {gap:+.1%} |")

        panel = next(panels)
        panel.plot(curve["offered"], curve["latency"], "o", color="#D55E00", markerfacecolor="none", label="BookSim")
        panel.plot(curve["offered"], latency, ".-", color="#0072B2", label="netsim")
        panel.axvline(expected, color="#D55E00", linestyle=":", label="BookSim saturates")
        panel.axvline(saturation, color="#0072B2", linestyle="--", linewidth=0.8, label="netsim saturates")
        panel.set(title=f"{network}, {pattern}, {switch}", xlabel="Offered load", ylabel="Mean latency (cycles)")
    for spare in panels:
        spare.remove()
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    if figure_path:
        figure.savefig(figure_path, dpi=110)
    return not within_bounds


if __name__ == "__main__":
    with mpl.rc_context(STYLE):
        sys.exit(main(*sys.argv[1:]))
