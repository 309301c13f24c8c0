"""Calibrates on small nccl-tests runs, and predicts the others.

Each machine is fitted on up to two nodes. The A100 machine (Azure ND A100 v4) is then predicted on 4 to 16 nodes, and
the H100 machine on 10. The H100 logs start at 32 MiB, so they cannot settle a hop's latency.

The folders hold nccl-test-log of NetX-lab/Echo, and example-cluster01's logs of xxrjun/nccl-tests-cluster.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import command_line
from netsim.experiment.studies.calibrate import NOT_FITTED, calibrate, predict
from netsim.topology.kinds import topology_spec
from netsim.traces.formats.nccl import benchmarks as nccl_tests

LARGE = 2**26 - 4096  # nccl-tests rounds 64 MiB down to divide among the ranks
SETS = {
    "A100": ({"node": "dgx-a100", "bandwidth": "200Gb/s", "endpoints": 128}, ["nccl_[1248].log", "nccl_16.log"]),
    "H100": ({"node": "dgx-h100", "bandwidth": "400Gb/s", "endpoints": 80}, ["nccl_N1_*", "nccl_N2_G8*"]),
}


def held_out_errors(name, folder):
    """The fitted values, and by kind of operation the errors of the large sizes and of all."""
    machine, patterns = SETS[name]
    seen = sorted({path for pattern in patterns for path in Path(folder).glob(pattern)})
    unseen = [each for path in sorted(Path(folder).glob("*.log")) if path not in seen for each in nccl_tests.read(path)]
    calibration = calibrate({"kind": "single_switch", **machine}, [m for path in seen for m in nccl_tests.read(path)])
    errors = np.abs(predict(topology_spec(calibration.settings), unseen) / [each.seconds for each in unseen] - 1)
    large = np.array([each.size >= LARGE for each in unseen])
    huge = np.array([each.size >= 16 * LARGE for each in unseen])
    collective = np.array([each.op not in NOT_FITTED for each in unseen])
    on_8_nodes = np.array([each.op == "all_reduce" and max(each.hosts) >= 7 for each in unseen])
    kinds = {"all-reduces on 8 nodes or more": on_8_nodes, "collectives": collective}
    kinds |= {} if collective.all() else {"sendrecv": ~collective}
    return calibration.fitted, {
        kind: (errors[rows & large], errors[rows & huge], errors[rows]) for kind, rows in kinds.items()
    }


if __name__ == "__main__":
    parser = command_line(__doc__)
    for name in SETS:
        parser.add_argument(name, metavar=f"{name}_FOLDER", type=Path)
    folders = vars(parser.parse_args())
    print(
        "| Machine | Rows | Count | Mean from 64 MiB | Worst | Worst from 1 GiB | Median of all |\n" + "|---" * 7 + "|"
    )
    for name, folder in folders.items():
        fitted, by_kind = held_out_errors(name, folder)
        for kind, (large, huge, every) in by_kind.items():
            errors = " | ".join(f"{each:.1%}" for each in (large.mean(), large.max(), huge.max(), np.median(every)))
            print(f"| {name} | {kind} | {len(every)} | {errors} |")
        print(name, fitted, file=sys.stderr)
