"""Checks what must hold for every experiment on many seeds, of which the tests try only the first."""

import sys
import traceback
from collections import Counter

from benchmarks.harness import ROOT, command_line


def main(count, first):
    # The tests are not a package: they import each other by name, from the path that pytest sets.
    sys.path.insert(0, str(ROOT / "tests"))
    from test_properties import check, check_hybrid

    verdicts = Counter()
    for seed in range(first, first + count):
        try:
            if seed % 5 == 0:
                check_hybrid(seed // 5)
            verdicts["hold" if check(seed) else "were cut apart by their faults"] += 1
        except Exception as error:
            verdicts["FAIL"] += 1
            print(f"seed {seed}: {traceback.extract_tb(error.__traceback__)[-1].line} {error!s:.200}", flush=True)
    print(", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items()))
    return bool(verdicts["FAIL"])


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("count", metavar="SEEDS", nargs="?", type=int, default=2000, help="by default 2000")
    parser.add_argument("first", metavar="FIRST", nargs="?", type=int, default=0, help="by default 0")
    arguments = parser.parse_args()
    sys.exit(main(arguments.count, arguments.first))
