"""Checks what must hold for every experiment on many seeds, of which the tests try only the first.

Usage: python -m benchmarks.stress.properties [SEEDS] [FIRST]
"""

import sys
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from test_properties import check, check_hybrid


def main(count=2000, first=0):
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
    sys.exit(main(*map(int, sys.argv[1:])))
