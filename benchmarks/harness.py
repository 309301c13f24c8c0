"""What most scripts share: a command line, the rows of a table, and the record of a run.

Neither this module nor `machines.py` imports from `benchmarks`, since the four scripts beside them also run as files.
"""

import argparse
import csv
import json
import sys
from pathlib import Path

import netsim

ROOT = Path(__file__).resolve().parents[1]


def command_line(docstring):
    """Return a parser whose `--help` prints a script's docstring."""
    module = sys.modules["__main__"].__spec__
    return argparse.ArgumentParser(
        prog=module and f"python -m {module.name}",
        description=docstring,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def table_command_line(docstring, metavar="TABLE"):
    """Return a parser for the path of a table, and `--json`."""
    parser = command_line(docstring)
    parser.add_argument("table", metavar=metavar, type=Path)
    parser.add_argument("--json", action="store_true", help="print only netsim's figures, an object for each row")
    return parser


def add_names(parser, metavar, names):
    """Add the argument `names`, which picks some of `names`, and by default all."""

    # Before Python 3.12, `choices` refuses a default that is a list.
    def known(name):
        if name not in names:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(names)}")
        return name

    listed = f"any of {', '.join(names)}; by default all"
    parser.add_argument("names", metavar=metavar, nargs="*", type=known, default=list(names), help=listed)


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file) if any(row.values())]


def or_none(predict, row):
    """Return a row's prediction, or None if it cannot run, with the reason on standard error."""
    try:
        return predict(row)
    except (ValueError, KeyError, RuntimeError) as error:
        print(f"cannot run {row.get('id') or list(row.values())}: {error}", file=sys.stderr)
        return None


def print_json(column, figures):
    print(json.dumps([{column: figure} for figure in figures]))


def record_of(experiment):
    """Run an experiment of one run in this process, and return its record. Raise RuntimeError if the run fails."""
    (record,) = netsim.run(experiment, jobs=1, quiet=True).records()
    if record["status"] != "ok":
        raise RuntimeError(record["error"])
    return record
