"""Finds the swept keys that made no difference to the results."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator

from netsim.experiment.results.run import Record, Row
from netsim.support.metrics import describe

IDLE_SWEEP = "the sweep of"  # begins each warning

_MEANT_TO_AGREE = ("engine", "threads", "tolerance", "topology.prices", "topology.racks")


def flat_sweeps(rows: list[Row], records: list[Record]) -> Iterator[tuple[int, str]]:
    """Yield a run's number and a warning, for each run of a case in which some swept key changed no answer."""
    by_case = defaultdict(list)
    for number, record in enumerate(records):
        if record.get("status") == "ok":
            by_case[rows[number].case].append(number)
    labels = [{key: json.dumps(value, sort_keys=True) for key, value in row.swept.items()} for row in rows]
    for numbers in by_case.values():
        for axis in _axes([labels[number] for number in numbers]):
            alike = defaultdict(list)  # runs that differ only along this axis
            for number in numbers:
                alike[tuple(label for key, label in labels[number].items() if key not in axis)].append(records[number])
            compared = [(first, other) for first, *others in alike.values() for other in others]
            if compared and all(_agree(*pair) for pair in compared) and not axis[0].startswith(_MEANT_TO_AGREE):
                same_price = all(_agree(*pair, on_price=True) for pair in compared)
                yield from ((number, _warning(axis, same_price)) for number in numbers)
    cases = [[records[number] for number in numbers] for numbers in by_case.values()]
    if len(cases) > 1 and all(_agree(cases[0][0], record) for case in cases for record in case):
        yield from (
            (number, "all cases give the same times and rates") for numbers in by_case.values() for number in numbers
        )


def _axes(labels: list[dict[str, str]]) -> list[list[str]]:
    """Group the swept keys that vary, so that those which move together are one axis."""
    axes: list[list[str]] = []

    def count(*keys: str) -> int:
        return len({tuple(own.get(key) for key in keys) for own in labels})

    for key in labels[0]:
        if count(key) > 1:
            joined = next((axis for axis in axes if count(*axis, key) == max(count(*axis), count(key))), None)
            if joined:
                joined.append(key)
            else:
                axes.append([key])
    return axes


def _agree(first: Record, second: Record, on_price: bool = False) -> bool:
    """Tell whether two runs are equal in every metric by which runs are judged, or else in their cost and power."""
    metrics = map(describe, first.keys() | second.keys())
    names = (metric.name for metric in metrics if metric.better and metric.is_price == on_price)
    return all(math.isclose(first.get(name) or 0, second.get(name) or 0, rel_tol=1e-12) for name in names)


def _warning(keys: list[str], same_price: bool) -> str:
    if keys == ["seed"]:
        return f"{IDLE_SWEEP} seed has no effect: every seed gives the same results, so nothing random decides them"
    what = "the results" if same_price else "the results but for cost and power"
    return f"{IDLE_SWEEP} {', '.join(keys)} has no effect on {what}: every value gives the same times and rates"
