"""Fits the profiles of the serving engines to the rows that `serving_runs.py` marks for it, and prints them.

Each figure is drawn weakly towards a plain guess, so that one which the rows say little about stays near the guess.
"""

from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.harness import add_names, command_line, or_none
from benchmarks.serving_runs import errors_of, predict, profile_of, rows_of

TABLES = ("serving-batches", "serving-load", "wide-serving", "kv-transfer")
_ALL = {"memory_speed": 1, "cache_speed": 1, "kernel_overhead": 5, "collective_latency": 0.7, "token_overhead": 10}
_TODAYS = _ALL | {"quantised_speed": 0.8, "request_overhead": 30_000, "prefill_launches": 100}
GUESSES = {  # times are in microseconds
    "eager": _ALL | {"matmul_speed": 1, "prefill_launches": 120, "decode_launches": 80},
    "vllm": _TODAYS,
    "trtllm": _TODAYS | {"expert_speed": 0.8},
    # Its rows all have experts, and so say little about dense layers. Those keep the speeds of vLLM.
    "sglang": {key: guess for key, guess in _TODAYS.items() if not key.endswith("speed")}
    | {"expert_speed": 0.8, "iteration_overhead": 1000},
}
PULL, SPREAD = 0.1, 0.1  # towards the guess, for each factor of e; and the error from which a row is an outlier
MOST_SPEED = 1.2  # beyond which some GPU would pass its peak
WEIGHTS = {"first_token_ms": 0.4}  # since it is far noisier than the others


def settings(guesses, logarithms):
    values = np.array(list(guesses.values())) * np.exp(logarithms)
    return {
        key: f"{value:.4g}us" if key.endswith("overhead") else float(f"{value:.4g}")
        for key, value in zip(guesses, values, strict=True)
    }


def fit(rows, guesses):
    def residuals(shifted):
        software = settings(guesses, shifted - 1)
        errors = [each for row in rows for each in errors_of(row, predict(row, **software)).items()]
        return np.append([WEIGHTS.get(name, 1) * np.log1p(error) for name, error in errors], PULL * (shifted - 1))

    # Steps are relative, so the logarithms are shifted away from 0. They are large, since batches change in jumps.
    options = {"loss": "soft_l1", "f_scale": SPREAD, "diff_step": 0.08, "max_nfev": 7, "ftol": 0.01}
    highest = [1 + np.log(MOST_SPEED / guess) if key.endswith("speed") else np.inf for key, guess in guesses.items()]
    return settings(
        guesses, least_squares(residuals, np.ones(len(guesses)), bounds=(-np.inf, highest), **options).x - 1
    )


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("folder", metavar="FOLDER_OF_TABLES", type=Path)
    add_names(parser, "PROFILE", GUESSES)
    arguments = parser.parse_args()
    fitted = [row for table in TABLES for row in rows_of(arguments.folder / f"{table}.csv") if row["is_fitted"]]
    for name in arguments.names:
        own = [row for row in fitted if profile_of(row) == name and or_none(predict, row)]
        print(
            f"# {name}, on {len(own)} rows",
            *(f"{key}: {value}" for key, value in fit(own, GUESSES[name]).items()),
            sep="\n",
            flush=True,
        )
