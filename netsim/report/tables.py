"""Results as text: for a terminal, and as CSV."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from netsim.experiment.results.measures import LINK_LATENCY
from netsim.experiment.results.results import Results, label
from netsim.experiment.results.summary import Record, is_missing
from netsim.experiment.spec.sweep import DEFAULT_CASE
from netsim.report.wording import DOES_NOT_FIT, printable, quantity, title
from netsim.support.metrics import INTERVAL, describe
from netsim.support.units import SIZE
from netsim.topology.fabric import BESIDE_THE_NETWORK

_MOST_NOTES = 10
_MOST_NAMED = 6


def text_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Return a table for a terminal, in which no heading or cell is taken for markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def summary_metrics(names: Collection[str]) -> list[str]:
    """Choose, among the metrics of some runs, those that belong in a summary."""
    metrics = map(describe, names)
    return [each.name for each in metrics if each.in_summary and (each.only_with or each.name) in names]


def _summary_columns(results: Results, row: Record) -> list[str]:
    """List the summary's metrics that a row has and that are not swept, in the order of the results."""
    return summary_metrics([name for name in results.records()[0] if name in row and name not in results.swept_keys])


def summary_table(results: Results) -> Table:
    """Return the main figures of each run, with seeds folded together."""
    summary = results.summary_records()
    names = summary[0]
    metrics = _summary_columns(results, names)
    steps = [row.get("step_time_s") for row in summary]
    if "limiting_stage" in names:
        # With storage, bytes and the length of a training run say only how much was simulated.
        unwanted = ["bytes_delivered", *([] if any(map(is_missing, steps)) else ["completion_time_s"])]
        metrics = [name for name in metrics if name not in unwanted and any(_known(summary, name))]
    elif "per_token_mean_s" in names and not any(map(is_missing, (row["tokens_per_s"] for row in summary))):
        # The requests decide how long serving lasts.
        metrics = [name for name in metrics if name not in ("bytes_delivered", "completion_time_s")]
    elif "step_time_s" in names and _known(summary, "step_time_s") == _known(summary, "completion_time_s"):
        metrics.remove("completion_time_s")
    # Runs of different sizes must not pass for a comparison of like with like.
    sizes = [name for name in ("endpoints", "ranks") if len(set(_known(summary, name))) > 1]
    sizes = [name for name in sizes if name not in map(title, results.swept_keys)]
    status = [] if set(_known(summary, "status")) == {"ok"} else ["status"]
    if not all(_known(summary, "fits_memory")):
        summary = [row | {"memory": DOES_NOT_FIT if row["fits_memory"] is False else ""} for row in summary]
        status.append("memory")
    if "step_time_s" in names:
        metrics = [name for name in metrics if name == "step_time_s" or not _is_same_in_all(summary, name)]
    return _table(results, summary, status + sizes + metrics)


def _is_same_in_all(summary: list[Record], name: str) -> bool:
    """Tell whether a metric would show the same in every row, and there are several rows."""
    return len(summary) > 1 and len({_cell(row, name) for row in summary}) == 1


def same_in_all_text(results: Results) -> str:
    """Say once the figures that the tables of training leave out, since they are the same in every row."""
    summary = results.summary_records()
    if "step_time_s" not in summary[0]:
        return ""
    explaining = [name for name in summary[0] if describe(name).explains_time]
    names = [name for name in _summary_columns(results, summary[0]) + explaining if name != "step_time_s"]
    same = [name for name in names if _is_same_in_all(summary, name) and summary[0][name] and _cell(summary[0], name)]
    words = [f"{title(name)} {_cell(summary[0], name)}" for name in same if name != "completion_time_s"]
    return f"In every row: {'; '.join(words)}." if words else ""


def layouts_table(results: Results) -> Table | None:
    """Return the layouts that `parallel: auto` tried in each run, or None if no run has it."""
    rows = []
    for row, record in enumerate(results.records()):
        if record["status"] == "ok" and any(
            value for name, value in record.items() if describe(name).family == "{}_layout" or name == "layout"
        ):
            name = ", ".join(label(record[key]) for key in ["case", *results.swept_keys] if record[key] != DEFAULT_CASE)
            rows += [
                [
                    f"{name} {each.get('job', '')}".strip(),
                    each["layout"],
                    *(quantity(key, each[key]) for key in ("step_time_s", "gpu_memory_bytes")),
                ]
                for each in results.layouts(row).to_dict("records")
            ]
    return text_table(["run", "layouts tried", "step time", "GPU memory"], rows) if rows else None


def reasons_table(results: Results) -> Table | None:
    """Return where the time of each run went, and its busiest link. Open-loop runs have no such table."""
    summary = [row for row in results.summary_records() if not is_missing(row.get("completion_time_s"))]
    if not summary:
        return None
    shown = [name for name in summary[0] if describe(name).explains_time and any(_known(summary, name))]
    if "step_time_s" in summary[0] and len(summary) == len(results.summary_records()):
        shown = [name for name in shown if not _is_same_in_all(summary, name)]
    causes = ["congestion"] if any(_known(summary, "congestion")) else []
    # A name may hold a comma, so the first link ends at its utilisation.
    firsts = (re.match(r"(.*? > .*? \d+%)(?:, |$)", row["busiest_links"]) for row in summary)
    summary = [row | {"busiest_link": first and first[1]} for row, first in zip(summary, firsts, strict=True)]
    return _table(results, summary, [*shown, "busiest_link", *causes])


def _known(summary: list[Record], name: str) -> list[Any]:
    """Return the values that a column has."""
    return [row[name] for row in summary if not is_missing(row.get(name))]


def _table(results: Results, summary: list[Record], columns: list[str]) -> Table:
    keys = [key for key in ["case", *results.swept_keys] if key in summary[0]]
    keys = [key for key in keys if any(row[key] != DEFAULT_CASE for row in summary)]
    rows = ([_cell(row, name) for name in keys + columns] for row in summary)
    return text_table([title(name) for name in keys + columns], rows)


def _cell(row: dict[str, Any], metric: str) -> str:
    if is_missing(row[metric]) or row[metric] == "null":
        job = describe(metric).subject
        return (
            "saturated"
            if describe(metric).is_latency and row.get(f"{job}_saturated" if job else "saturated") is True
            else ""
        )
    return quantity(metric, row[metric], row[metric + INTERVAL]) if metric + INTERVAL in row else row[metric]


def networks_table(results: Results) -> Table | None:
    """Return what each case's networks are made of, so that an unfair comparison shows; or None if no run succeeded."""
    rows: dict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
    records = results.records()
    for record in records:
        if record["status"] == "ok":
            latencies = ", ".join(
                f"{metric.subject} {quantity(metric.name, record[metric.name])}"
                for metric in map(describe, record)
                if metric.family == LINK_LATENCY.name
                and record[metric.name] is not None
                and metric.subject not in BESIDE_THE_NETWORK
            )
            counts = (f"{record[name]:,}" for name in ("endpoints", "switches", "links", "radix"))
            buffer = f"{_short_size(record['buffer_per_port_bytes'])} in {record['virtual_channels']} VC"
            if record.get("queues"):
                buffer += f" x {record['queues']} queues"
            cost = (quantity(name, record[name]) for name in ("cost_usd", "power_w"))
            rows[record["case"], record.get("network") or "", *counts, buffer, latencies, *cost].append(record)
    headings = [
        "runs",
        "network",
        "endpoints",
        "switches",
        "links",
        "radix",
        "buffer per port",
        "link latency",
        "cost",
        "power",
    ]
    named = [(_naming(alike, records, results.swept_keys), *row[1:]) for row, alike in rows.items()]
    return text_table(headings, named) if rows else None


def _naming(some: list[dict[str, Any]], every: list[dict[str, Any]], keys: list[str]) -> str:
    """Name some of the runs by the settings that set them apart, or else by their numbers."""
    if len(some) == len(every):
        return "all"

    def values(records: list[dict[str, Any]], key: str) -> list[str]:
        return list(dict.fromkeys(label(record[key]) for record in records))

    words, described = [], every
    for key in sorted(["case", *keys], key=lambda key: (key != "case", len(values(some, key)))):
        own = values(some, key)
        if len(own) < len(values(described, key)) and len(own) <= _MOST_NAMED:
            words.append(" or ".join(own) if key == "case" else f"{title(key)} {' or '.join(own)}")
            described = [record for record in described if label(record[key]) in own]
    if len(described) == len(some):
        return ", ".join(words)
    chosen = set(map(id, some))
    numbers = [str(number) for number, record in enumerate(every) if id(record) in chosen]
    more = f" and {len(numbers) - _MOST_NAMED} more" if len(numbers) > _MOST_NAMED else ""
    return f"run{'s' if len(numbers) > 1 else ''} {', '.join(numbers[:_MOST_NAMED])}{more}"


def notes(results: Results) -> list[str]:
    """Return the warnings, each once, and then the failures. Long lists are cut short."""
    records = results.records()
    warned = defaultdict(list)
    for record in records:
        for warning in record["warnings"]:
            warned[warning].append(record)
    warnings = [
        f"warning ({len(some)} of {len(records)} runs: {_naming(some, records, results.swept_keys)}): {text}"
        for text, some in warned.items()
    ]
    first_case: dict[tuple[str, ...], str] = {}
    for case in dict.fromkeys(record["case"] for record in records):
        twin = first_case.setdefault(tuple(record["run"] for record in records if record["case"] == case), case)
        if twin != case:
            warnings.append(
                f"warning: cases '{twin}' and '{case}' are the same runs; a sweep or --set overrides a case"
            )
    failures = []
    for record in records:
        if record["error"]:
            settings = [f"{key} = {label(record[key])}" for key in results.swept_keys if record[key] is not None]
            failures.append(f"failed ({', '.join([record['case'], *settings])}): {record['error']}")
    return [printable(line) for lines in (warnings, failures) for line in _shortened(lines)]


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_NOTES:
        return lines
    return [*lines[:_MOST_NOTES], f"and {len(lines) - _MOST_NOTES} more like these; `netsim show --json` has them all"]


def as_csv(results: Results) -> str:
    """Return the results as CSV, with a row for each run."""
    records = results.records()
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_cell, records[0]))
    for record in records:
        writer.writerow(map(_csv_cell, (record | {"warnings": "; ".join(record["warnings"])}).values()))
    return text.getvalue()


def _csv_cell(value: Any) -> Any:
    if not isinstance(value, str | dict | list):
        return value
    text = printable(label(value))
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _short_size(size: int) -> str:
    """Write a size exactly if that is short, and otherwise rounded."""
    return SIZE.format(size) if len(SIZE.format(size)) <= len("1024KiB") else quantity("buffer_per_port_bytes", size)
