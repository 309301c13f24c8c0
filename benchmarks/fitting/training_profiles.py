"""Fits the catalogue's software profiles on half of the published runs. The other half judge them.

It starts from the catalogue's values, and prints better ones. Each run is simulated once. From there its step is taken
to follow its compute, so copy the values into the catalogue and repeat until they stand still.
"""

from pathlib import Path

import numpy as np
from scipy import optimize

from benchmarks.harness import command_line, read_rows, record_of
from benchmarks.training_runs import PROFILES, experiment_of, is_fitted
from netsim import catalogue, picoseconds
from netsim.experiment.spec.run import RunSpec
from netsim.models.transformer.parts import compute_of
from netsim.support.settings import parse

# What is fitted, each with the value towards which it is drawn where the runs say little.
FITTED = {
    "megatron": {
        "matmul_speed": 1,
        "fp8_speed": 0.8,
        "memory_passes": 1.5,
        "overlap_cost": 0.3,
        "expert_launch": "0.5ms",
    },
    "fsdp": {"matmul_speed": 1, "attention_teraflops": 250, "memory_passes": 2, "straggling": 0.004},
    "torchtitan": {"matmul_speed": 1, "attention_teraflops": 250, "overlap_cost": 0.4},
    "nanotron": {"memory_passes": 3, "layer_launch": "3ms", "straggling": 0.004},
    "blackwell": {"matmul_efficiency": 0.6},
}
BLACKWELL = ("b200", "gb200")
PULL, TYPICAL_ERROR = 0.05, 0.03
WIDEST = np.log(3)  # from the usual value
KEYS = [(name, key) for name, own in FITTED.items() for key in own]


def number(value):
    return picoseconds(value) if isinstance(value, str) else value


def in_catalogue(name):
    return catalogue.read("gpu", "b200") if name == "blackwell" else catalogue.read("software", name)


def experiment_with(row, values):
    def profile(name):
        return in_catalogue(name) | {
            key: f"{value / 1e9:.6f}ms" if isinstance(FITTED[name][key], str) else value
            for (own, key), value in zip(KEYS, values.tolist(), strict=True)
            if own == name
        }

    experiment = experiment_of(row, profile)
    if row["gpu"] in BLACKWELL:
        experiment["topology"]["node"]["gpu"]["matmul_efficiency"] = min(profile("blackwell")["matmul_efficiency"], 1)
    return experiment


def compute(row, values):
    """Return a figure that is about in proportion to the compute of a step."""
    spec = parse(RunSpec, experiment_with(row, values))
    workload, parallel = spec.workload, spec.workload.layout(spec.topology)
    layers = workload.model.build(workload.context(spec.topology, parallel, True, 1))
    work = sum(compute_of(layer.forward + layer.backward) + layer.weight_gradients for layer in layers)
    work *= workload.global_batch / workload.micro_batch / parallel.data / parallel.pipeline
    return (work + workload.software.step_overhead) * workload.software.slowdown(parallel.ranks)


def main():
    parser = command_line(__doc__)
    parser.add_argument("table", metavar="TABLE", type=Path, help="the table of training_runs.py")
    rows = read_rows(parser.parse_args().table)
    rows = [row for row, fitted in zip(rows, is_fitted(rows), strict=True) if fitted and row["framework"] in PROFILES]
    usual = np.array([number(FITTED[name][key]) for name, key in KEYS], float)
    start = np.array([number(in_catalogue(name).get(key, FITTED[name][key])) for name, key in KEYS], float)
    records = [record_of(experiment_with(row, start)) for row in rows]
    steps, ideals = (np.array([record[name] for record in records]) for name in ("step_time_s", "ideal_network_time_s"))
    computes, measured = np.array([compute(row, start) for row in rows]), [float(row["step_time_s"]) for row in rows]

    def residuals(logarithms):
        change = [compute(row, usual * np.exp(logarithms)) for row in rows] / computes - 1
        return np.append(np.log((steps + ideals * change) / measured), PULL * logarithms)

    def jacobian(logarithms):
        return optimize.approx_fprime(logarithms, residuals, 1e-3)

    solution = optimize.least_squares(
        residuals, np.log(start / usual), jacobian, (-WIDEST, WIDEST), loss="soft_l1", f_scale=TYPICAL_ERROR, ftol=1e-3
    )
    for (name, key), value in zip(KEYS, usual * np.exp(solution.x), strict=True):
        print(f"{name}.{key}: {f'{value / 1e9:.2g}ms' if isinstance(FITTED[name][key], str) else f'{value:.3g}'}")
    print(f"mean error on these {len(rows)} runs: {np.abs(solution.fun[: len(rows)]).mean():.1%}")


if __name__ == "__main__":
    main()
