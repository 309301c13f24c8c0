"""The layouts that `parallel: auto` finds for published training runs, against the published layouts, both in netsim.

TABLE is that of `training_runs.py`. Exits with 1 if a layout is slower than a published one that fits in memory.
"""

import sys
import time
from pathlib import Path

from benchmarks.harness import command_line, read_rows, record_of
from benchmarks.training_runs import experiment_of

RECIPES = (
    "dgxc-llama3-70b-1024xh100-s8192-bf16",
    "dgxc-gpt3-175b-2048xh100-s2048-bf16",
    "dgxc-grok1-314b-512xh100-s8192-bf16-etp1",
    "dgxc-deepseek-v3-1024xh100-s4096-bf16",
    "torchtitan-llama3-70b-256xh100-hbm2e-500w-s8192-bf16",
)


def main(table, ids):
    print("| Run | Published layout | `auto` | Ratio | CPU time | Its layout |\n" + "|---" * 6 + "|")
    misses = 0
    for row in (row for row in read_rows(table) if row["id"] in (ids or RECIPES)):
        experiment = experiment_of(row)
        published, start = record_of(experiment), time.process_time()
        left_open = {"parallel": "auto", "micro_batch": None, "recompute": None, "ranks": int(row["gpus"])}
        found = record_of(experiment | {"workload": experiment["workload"] | left_open})
        ratio = found["step_time_s"] / published["step_time_s"]
        misses += not found["fits_memory"] or (published["fits_memory"] and ratio > 1)
        too_large = "" if published["fits_memory"] else ", too large"
        times = f"{published['step_time_s']:.4g} s{too_large} | {found['step_time_s']:.4g} s"
        print(
            f"| {row['id']} | {times} | {ratio:.3f} | {time.process_time() - start:.0f} s | {found['layout']} |",
            flush=True,
        )
    sys.exit(bool(misses))


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("table", metavar="TABLE", type=Path)
    parser.add_argument("ids", metavar="ID", nargs="*", help="the rows to run; by default five recipes")
    arguments = parser.parse_args()
    main(arguments.table, arguments.ids)
