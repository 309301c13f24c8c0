"""Results as one self-contained HTML page."""

import base64
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
import yaml
from matplotlib.figure import Figure

from netsim import __version__
from netsim.experiment.results.results import Results, label
from netsim.experiment.spec.plots import PlotSettings, plots_in
from netsim.report import comparisons, design, tables
from netsim.report.charts import draw
from netsim.report.drawing import draw_network
from netsim.report.finding import Comparison, comparisons_in, findings, name_of
from netsim.report.plots import plan_charts
from netsim.report.series import series_figures
from netsim.report.style import styled
from netsim.report.wording import printable, quantity, title
from netsim.support.errors import InputError
from netsim.support.units import magnitude
from netsim.topology.fabric import BESIDE_THE_NETWORK

_ANY_FOLDER = r"(?<![\w.:/~-])/(?:[^\s/:]+/)+"  # in a message, where a name with spaces cannot be told from words


def without_folders(results: Results) -> Results:
    """Return results without absolute paths.

    An input file in or below the results file's folder gets a relative path.
    Any other file keeps only enough of its path to tell it from the other inputs.
    """
    index, runs = results.index, results.runs
    settings = [[row.swept for row in index.rows], [run.settings for run in runs.values()], index.design]
    paths = {text for text in _texts(settings) if Path(text).is_absolute()}
    home = results.path.parent if results.path else Path.cwd()
    short = {path: _shortened(Path(path), paths, home) for path in paths}
    known = [re.escape(text) for text in sorted([*paths, f"{home}{os.sep}"], key=len, reverse=True)]
    pattern = re.compile("|".join([*known, _ANY_FOLDER]))

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {clean(key): clean(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(clean, value))
        return pattern.sub(lambda found: short.get(found[0], ""), value) if isinstance(value, str) else value

    rows = [row._replace(swept=clean(row.swept), warnings=clean(row.warnings)) for row in index.rows]
    description = clean(index.description) if index.design else index.description  # a design's is not the user's text
    cleaned = {
        run_id: replace(run, settings=clean(run.settings), error=clean(run.error), warnings=clean(run.warnings))
        for run_id, run in runs.items()
    }
    return Results(
        index._replace(rows=rows, description=description, design=clean(index.design)), cleaned, results.store
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _shortened(path: Path, paths: set[str], home: Path) -> str:
    if path.is_relative_to(home) and home != home.parent:
        return str(path.relative_to(home))
    others = [Path(each).parts for each in paths if Path(each) != path]
    length = 1
    while length < len(path.parts) - 1 and any(each[-length:] == path.parts[-length:] for each in others):
        length += 1
    return str(Path(*path.parts[-length:]))


MAX_ROWS = 2000
_MOST_FIGURES = 4  # of one kind
_BEFORE_THE_SUMMARY = ("status", "saturated", "fits_memory", "cost_usd", "power_w")
_AFTER_IT = (
    "exposed_communication_s",
    "network",
    "endpoints",
    "switches",
    "links",
    "radix",
    "buffer_per_port_bytes",
    "engine",
)


Captioned = tuple[Figure, str]


class Picture(NamedTuple):
    """A figure as the page embeds it, with its caption."""

    caption: list[str]  # its lines
    svg: str  # in base 64, so that nothing in it can run
    inches: float


def page(results: Results) -> str:
    """Return the HTML of a report: the answer, figures, a table of the runs, and the settings to repeat them."""
    results = without_folders(results)
    records = results.records()
    with styled():
        sections = {heading: [_picture(*each) for each in own] for heading, own in figures_by_section(results).items()}
    keys = ["case", *results.swept_keys]
    metrics = [*_BEFORE_THE_SUMMARY, *tables.summary_metrics(records[0]), *_AFTER_IT]
    columns = keys + [key for key in metrics if key not in keys and any(each.get(key) is not None for each in records)]
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    return templates.get_template("page.html").render(
        name=printable(results.name),
        description=printable(results.description),
        findings=[] if results.design else findings(results, comparisons_in(results)),
        notes=[] if results.design else tables.notes(results) + _about_skipping(records),
        design=results.design and _about_design(results, design.as_latest(results.design)),
        sections={heading: pictures for heading, pictures in sections.items() if pictures},
        headings=[printable(title(key)) for key in columns],
        rows=[[_cell(key, record[key], key in keys) for key in columns] for record in records[:MAX_ROWS]],
        left_out=max(len(records) - MAX_ROWS, 0),
        settings=_as_experiment(results, records[:MAX_ROWS]),
        version=__version__,
    )


def figures_by_section(results: Results) -> dict[str, list[Captioned]]:
    """Return the page's figures. Call it within `styled()`."""
    if results.design:
        return _design_figures(results, design.as_latest(results.design))
    found = comparisons_in(results)
    costs = ((comparisons.cost_against_score(each), each.heading) for each in found[:_MOST_FIGURES])
    return {
        "Results": list(_curves(results)) if found else [],
        "Over time": [(figure, _caption(name)) for name, figure in series_figures(results, PlotSettings())],
        "Where the time goes": _each(comparisons.time_breakdown, found),
        "Cost": [(own[0], "\n".join(filter(None, [heading, own[1]]))) for own, heading in costs if own]
        + _each(comparisons.cost_breakdown, found[:1]),
        "Link load": _drawings(results, found) if found else [],
    }


def _design_figures(results: Results, found: design.Design) -> dict[str, list[Captioned]]:
    rows = {each["name"]: results.table.index[results.table["run"] == each["run"]][0] for each in found["workloads"]}
    runs = results.table.loc[list(rows.values())]
    time = "step_time_s" if "step_time_s" in runs and runs["step_time_s"].notna().all() else "time_s"
    names = {row: " and ".join(name for name in rows if rows[name] == row) for row in rows.values()}
    links = {name: _loads(results, row) for row, name in list(names.items())[:_MOST_FIGURES]}
    busiest = max(each["load"].max() for each in links.values())
    caption = "Each mark is a network that was simulated, and lower is better. Finalists are solid and numbered."
    return {
        "The choice": [(design.front_figure(found, time), caption)],
        "The network": [(draw_network(own, busiest), f"Under {name}") for name, own in links.items()],
    }


def _about_skipping(records: list[dict[str, Any]]) -> list[str]:
    if all(each.get("as_packets_share") in (None, 1) for each in records):
        return []
    return ["`hybrid` ran only some of the packets, so its latencies, queues and counts of congestion are estimates."]


def _about_design(results: Results, found: design.Design) -> dict[str, Any]:
    shortlist, records = design.shortlist(found), {each["run"]: each for each in results.records()}
    return found | {
        "figures": design.headline_figures(found),
        "finalists": design.finalist_rows(found),
        "shortlist": design.candidate_rows(shortlist),
        "others": design.candidate_rows(design.runners_up(found)[len(shortlist) :]),
        "bill": design.bill_rows(found),
        "experiment": design.experiment_text(found),
        "bottlenecks": [design.bottleneck(each, records[each["run"]]) for each in found["workloads"]],
    }


def _picture(figure: Figure, caption: str) -> Picture:
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=200)
    lines = list(map(printable, caption.splitlines()))
    return Picture(lines, base64.b64encode(image.getvalue()).decode(), figure.get_figwidth())


def _each(drawing: Any, found: list[Comparison]) -> list[Captioned]:
    return [(figure, each.heading) for each in found[:_MOST_FIGURES] if (figure := drawing(each))]


def _caption(name: str) -> str:
    caption = name.replace("-", " ").replace("_", " ").capitalize().replace("Gpu", "GPU")
    return f"{caption}. An arrow marks saturation" if name == "latency" else caption


def _curves(results: Results) -> Iterator[Captioned]:
    for settings in plots_in(results.plots):
        # A plot with too many series is skipped; the table still has its figures.
        with suppress(InputError):
            summary, charts = plan_charts(results, settings)
            for name, chart in charts.items():
                if chart and len(summary) > 1 and name != "busiest-links":
                    yield draw(summary, chart), _caption(chart.y_title if settings.y else name)


def _loads(results: Results, row: int) -> pd.DataFrame:
    links = results.links(row)
    links = links[~links["link_class"].isin(BESIDE_THE_NETWORK)]
    return links.assign(load=links["busy_s"] / max(results.table["link_time_s"][row], 1e-300))


def _drawings(results: Results, found: list[Comparison]) -> list[Captioned]:
    """Draw the link loads of a few networks on one scale, under the workload where the networks differ most.

    The best value for money comes first, and then the others from the best down.
    """
    comparison = max(found, key=lambda each: each.entries["score"].max() / max(each.entries["score"].min(), 1e-300))
    chosen = comparison.entries.loc[list(dict.fromkeys([comparison.best_value.name, *comparison.entries.index]))]
    if len(chosen) == 1:
        chosen = pd.concat([each.entries.head(1) for each in found])
    keys = [key for key in ["case", *results.swept_keys] if key in chosen]
    labels = [{key: results.setting_label(row, key) for key in keys[1:]} for row in range(len(results.table))]
    shown = []
    for _, entry in chosen.head(_MOST_FIGURES).iterrows():
        wanted = {key: entry[key] if isinstance(entry[key], str) else None for key in keys[1:]}
        runs = results.table[(results.table["case"] == entry["case"]) & (results.table["status"] == "ok")]
        row = next(row for row in runs.index if labels[row] == wanted)
        shown.append((name_of(entry, keys), _loads(results, row)))
    busiest = max(links["load"].max() for _, links in shown)
    return [(draw_network(links, busiest), name) for name, links in shown]


def _cell(key: str, value: Any, is_setting: bool) -> tuple[str, Any]:
    """Return the text of a cell, and the number that it sorts by, if it has one."""
    if value is None:
        return "", None
    if is_setting or isinstance(value, str | bool):
        number = magnitude(value) if key != "case" else None
        return printable(label(value))[:200], number[0] if number else None
    return quantity(key, value), value


def _as_experiment(results: Results, records: list[dict[str, Any]]) -> str:
    """Return an experiment file that repeats the runs: the shared settings, and a case for each run."""
    cases = {}
    for row, record in enumerate(records):
        if record["status"] != "pending" and results.settings(row):
            swept = [f"{key}={label(record[key]):.40}" for key in results.swept_keys if record[key] is not None]
            cases[" ".join([f"{row}:", record["case"], *swept])] = _dotted(results.settings(row))
    first = next(iter(cases.values()), {})
    shared = {key: value for key, value in first.items() if all(own.get(key) == value for own in cases.values())}
    rest = {name: {key: value for key, value in own.items() if key not in shared} for name, own in cases.items()}
    return yaml.safe_dump(
        {"name": f"{results.name} again", **shared, "cases": rest}, sort_keys=False, default_flow_style=None, width=120
    )


def _dotted(settings: dict[str, Any]) -> dict[str, Any]:
    flat = {key: value for key, value in settings.items() if not isinstance(value, dict)}
    sections = {key: value for key, value in settings.items() if isinstance(value, dict)}
    return flat | {f"{section}.{key}": value for section, own in sections.items() for key, value in own.items()}
