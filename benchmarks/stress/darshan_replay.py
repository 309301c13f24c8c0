"""Replays Darshan logs, and exits with 1 unless each moves exactly the bytes that it records."""

import sys
from pathlib import Path

from benchmarks.harness import command_line, record_of
from netsim.experiment.studies.sources import analysis_of

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("paths", metavar="LOG_OR_FOLDER", nargs="+")
    arguments = parser.parse_args()
    print("| Log | Bytes recorded | Bytes moved | Wall time |\n|---|---|---|---|")
    are_exact = True
    for path in arguments.paths:
        analysis = analysis_of(path, None, None)
        topology = {"kind": "single_switch", "endpoints": analysis["ranks"] + 8, "storage": "lustre"}
        experiment = {"topology": topology, "workload": {"kind": "trace", "path": path}, "engine": "flow"}
        run = record_of(experiment)
        recorded = analysis["io"]["bytes_read"] + analysis["io"]["bytes_written"]
        are_exact &= recorded == run["bytes_delivered"]
        print(f"| {Path(path).name:.30} | {recorded:,} | {run['bytes_delivered']:,} | {run['wall_time_s']:.0f} s |")
    sys.exit(not are_exact)
