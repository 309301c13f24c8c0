"""Replays Darshan logs, and exits with 1 unless each moves exactly the bytes that it records.

Usage: python -m benchmarks.stress.darshan_replay LOG_OR_FOLDER...
"""

import sys
from pathlib import Path

import netsim
from netsim.experiment.studies.sources import analysis_of

if __name__ == "__main__":
    print("| Log | Bytes recorded | Bytes moved | Wall time |\n|---|---|---|---|")
    are_exact = True
    for path in sys.argv[1:]:
        analysis = analysis_of(path, None, None)
        topology = {"kind": "single_switch", "endpoints": analysis["ranks"] + 8, "storage": "lustre"}
        experiment = {"topology": topology, "workload": {"kind": "trace", "path": path}, "engine": "flow"}
        (run,) = netsim.run(experiment, quiet=True).records()
        recorded = analysis["io"]["bytes_read"] + analysis["io"]["bytes_written"]
        are_exact &= recorded == run["bytes_delivered"]
        print(f"| {Path(path).name:.30} | {recorded:,} | {run['bytes_delivered']:,} | {run['wall_time_s']:.0f} s |")
    sys.exit(not are_exact)
