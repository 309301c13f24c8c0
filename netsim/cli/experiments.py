"""The commands that run experiments and designs, and show their results."""

import gc
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netsim.cli.output import print_json, print_table, remark, working
from netsim.support.errors import InputError, located
from netsim.support.outputs import Signature, require_replaceable, require_suffix, write_signed

if TYPE_CHECKING:
    from netsim.experiment.execution.plan import Plan
    from netsim.experiment.results.results import Results

ResultsFile = Annotated[Path, typer.Argument(metavar="RESULTS.h5", help="A file written by netsim run.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="The results file. [default: NAME.h5]")]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", min=1, help="Parallel runs. [default: all cores]")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
OwnPlotFormat = Annotated[str | None, typer.Option("--format", help="Of the plots: png, svg or pdf. [default: png]")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key; in run, sweep.KEY=[...] sweeps it."),
]


def run(
    experiment: Annotated[str, typer.Argument(help="A YAML file, or a name from netsim list.")],
    output: Output = None,
    jobs: Jobs = None,
    settings: Overrides = None,
    scheduler: Scheduler = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the experiment and list its runs.")] = False,
    plots: Annotated[bool, typer.Option(help="Plot several runs or a series, beside the results.")] = True,
    file_format: OwnPlotFormat = None,
) -> None:
    """Run what is missing from an experiment, then show and plot its results."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as in workers; NumPy's idle threads only cost time
    from netsim.experiment.execution.plan import make_plan
    from netsim.experiment.execution.runner import execute
    from netsim.report.wording import plot_format
    from netsim.support.usercode import never_running

    file_format = file_format and plot_format(file_format)
    with working(), never_running() if dry_run else nullcontext():
        plan = make_plan(experiment, parse_overrides(settings))
    gc.freeze()  # the modules that are now loaded last, so the collector need not go through them
    output = output or results_file_for(plan.name)
    if dry_run:
        _list_runs(plan, output)
        raise typer.Exit(1 if plan.impossible else 0)
    with resumable(output):
        results = execute(plan, output, jobs, quiet=False, scheduler=scheduler)
    _print_summary(results)
    remark(f"results: {output}")
    # One run would give one bare bar, and Matplotlib takes longer to load than a small run to finish.
    if plots and (
        len(plan.rows) > 1 or plan.plots or plan.runs[0].spec.sample_interval or _plots_beside(output).exists()
    ):
        from netsim.report.plots import save_plots

        try:
            remark("plots: " + " ".join(map(str, save_plots(results, _plots_beside(output), format=file_format))))
        except InputError as error:
            remark(f"not plotted: {error}")
    if any(record["status"] != "ok" for record in results.records()):
        raise typer.Exit(1)


def results_file_for(name: str) -> Path:
    """Name the results after the experiment, as far as a file's name allows."""
    stem = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100]
    return Path(f"{stem or 'results'}.h5")


@contextmanager
def resumable(output: Path) -> Iterator[None]:
    """Turn Ctrl-C into a remark on how to carry on, and the exit status 130."""
    try:
        yield
    except KeyboardInterrupt:
        remark(f"interrupted; finished runs are in {output}, and the same command carries on")
        raise typer.Exit(130) from None


def parse_overrides(settings: list[str] | None) -> dict[str, Any]:
    """Return the value of each `--set KEY=VALUE` by its key. Raises InputError for one of another form."""
    return dict(map(_parse_setting, settings or []))


def _parse_setting(text: str) -> tuple[str, Any]:
    from netsim.support.yamlfile import parse_yaml

    key, equals, value = text.partition("=")
    with located(f"--set {text}"):
        if not equals or not key.strip():
            raise InputError("expected KEY=VALUE, as in --set workload.load=0.5")
        return key.strip(), parse_yaml(value)


def _list_runs(plan: "Plan", output: Path) -> None:
    """Print each run of a plan, and whether the output file holds it already."""
    from netsim.experiment.execution.plan import Impossible
    from netsim.experiment.execution.progress import duration
    from netsim.experiment.results.results import label
    from netsim.experiment.results.store import Store
    from netsim.report.wording import printable

    stored = Store(output).finished([each.id for each in plan.runs])
    for each in plan.rows:
        swept = [f"{key}={label(value)}" for key, value in each.swept.items()]
        if isinstance(each, Impossible):
            print(printable("  ".join(["refused", each.case, *swept, each.reason])))
        else:
            print(printable("  ".join(["stored " if each.id in stored else "pending", each.case, *swept])))
    to_do = {each.id for each in plan.runs} - stored
    refused = f", {len(plan.impossible)} refused" if plan.impossible else ""
    print(f"{len(plan.rows)} {'run' if len(plan.rows) == 1 else 'runs'}, {len(to_do)} to do{refused}")
    if code := sorted({str(path) for each in plan.runs for path in each.hashes if path.suffix == ".py"}):
        remark(printable(f"a run would execute this Python, which was neither run nor checked: {', '.join(code)}"))
    elif plan.engine_note:  # which a user's code could change
        remark(plan.engine_note)
    if to_do:
        seconds = sum({each.id: each.rough_seconds for each in plan.runs if each.id in to_do}.values())
        remark(
            f"roughly {duration(seconds)} on one core, once compiled; congestion can make that several times as long"
        )


def _print_summary(results: "Results") -> None:
    from netsim.report import tables
    from netsim.report.wording import printable

    if results.description:
        print(printable(results.description), end="\n\n")
    print_table(tables.summary_table(results))
    for table in filter(
        None, [tables.reasons_table(results), tables.layouts_table(results), tables.networks_table(results)]
    ):
        print()
        print_table(table)
    if same := tables.same_in_all_text(results):
        print(f"\n{printable(same)}")
    for note in tables.notes(results):
        remark(note)


def _print_design(stored: dict[str, Any]) -> None:
    from netsim.report import design
    from netsim.report.wording import printable

    found = design.as_latest(stored)
    print("\n".join(map(printable, [*design.opening_lines(found), ""])))
    print_table(design.finalists_table(found))
    if (others := design.candidates_table(found)).rows:
        print()
        print_table(others)
    if left_out := len(design.runners_up(found)) - len(others.rows):
        print(f"and {left_out} more, which `netsim report` lists")
    print("\n".join(map(printable, ["", *found["confidence"], *found["price_changes"], ""])))
    print(design.experiment_text(found))
    for assumption in found["assumptions"]:
        remark(printable(f"note: {assumption}"))


def _plots_beside(results: Path) -> Path:
    return results.with_name(f"{results.stem}-plots")


def show(
    results_file: ResultsFile,
    as_json: Annotated[bool, typer.Option("--json", help="Every metric of every run, as JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="The same as CSV.")] = False,
) -> None:
    """Print stored results."""
    from netsim.experiment.results.results import load
    from netsim.report import tables

    if as_json and as_csv:
        raise InputError("choose one of --json and --csv")
    results = load(results_file)
    if as_json:
        print_json(results.records())
    elif as_csv:
        print(tables.as_csv(results), end="")
    elif results.design:
        _print_design(results.design)
    else:
        _print_summary(results)


def plot(
    results_file: ResultsFile,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A folder. [default: RESULTS-plots]")] = None,
    x: Annotated[str | None, typer.Option("--x", metavar="KEY", help="The setting on the x axis.")] = None,
    y: Annotated[str | None, typer.Option("--y", metavar="METRIC", help="Plot only this metric.")] = None,
    by: Annotated[str | None, typer.Option("--by", metavar="KEY", help="The setting that gives the colours.")] = None,
    panels: Annotated[
        str | None, typer.Option(metavar="KEY", help="The setting that gives the panels, or none.")
    ] = None,
    xscale: Annotated[str | None, typer.Option(help="linear or log.")] = None,
    yscale: Annotated[str | None, typer.Option(help="linear or log, for the metric.")] = None,
    ylim: Annotated[str | None, typer.Option(metavar="LOW,HIGH", help="For the metric, in the axis's unit.")] = None,
    size: Annotated[str | None, typer.Option(help="column, page, or inches, as in 3.4 or 3.4x2.")] = None,
    title: Annotated[str | None, typer.Option(help="A title above the plot.")] = None,
    file_format: OwnPlotFormat = None,
) -> None:
    """Plot stored results."""
    from netsim.experiment.results.results import load
    from netsim.report.plots import save_plots
    from netsim.report.wording import plot_format

    what = {
        "x": x,
        "y": y,
        "by": by,
        "panels": panels,
        "title": title,
        "format": file_format and plot_format(file_format),
    }
    how = {"xscale": xscale, "yscale": yscale, "ylim": ylim, "size": size}
    for path in save_plots(load(results_file), output or _plots_beside(results_file), **what, **how):
        print(path)


def report(
    results_file: ResultsFile,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The page. [default: RESULTS.html]")] = None,
) -> None:
    """Write stored results as one HTML page that opens offline."""
    from netsim.experiment.results.results import load
    from netsim.report.page import page

    output = output or results_file.with_suffix(".html")
    require_suffix(output, ".html", ".htm")
    require_replaceable(output, "report")
    write_signed(output, page(load(results_file)), Signature("report"))
    print(output)


def timeline(
    results_file: ResultsFile,
    run: Annotated[int, typer.Option(min=0, help="Its place in netsim show --json, from 0.")] = 0,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="[default: RESULTS-timeline.json]")] = None,
) -> None:
    """Write a run's timeline, rank by rank, for ui.perfetto.dev."""
    from netsim.experiment.results.results import load
    from netsim.report.timeline import trace_events

    output = output or results_file.with_name(f"{results_file.stem}-timeline.json")
    require_suffix(output, ".json")
    results = load(results_file)
    operations, records = results.timeline(run), results.records()
    write_signed(output, json.dumps(trace_events(operations)), Signature("timeline"))
    if len(records) > 1:
        remark(f"this is run {run} of {len(records):,}, counted from 0; choose another with --run")
    if (shown := operations["rank"].nunique()) < (records[run].get("ranks") or 0):
        remark(f"it shows {shown:,} of {records[run]['ranks']:,} ranks")
    print(output)


def schema(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="NAME.json. [default: print it]")] = None,
) -> None:
    """Write a JSON Schema of experiments and designs, with which editors complete and check their YAML."""
    from netsim.experiment.spec.schema import schema_with_designs
    from netsim.experiment.studies.design.study import Study

    found = schema_with_designs(Study)
    if output:
        require_suffix(output, ".json")
        write_signed(output, json.dumps(found, indent=1), Signature("schema"))
    else:
        print_json(found)


def design(
    study: Annotated[str, typer.Argument(metavar="STUDY.yaml", help="A YAML file, or a name from netsim list.")],
    output: Output = None,
    jobs: Jobs = None,
    settings: Overrides = None,
    scheduler: Scheduler = None,
    as_json: Annotated[bool, typer.Option("--json", help="The whole design, as JSON.")] = False,
) -> None:
    """Try the networks that could be built, and recommend one."""
    from netsim.experiment.studies.design.search import plan_search, run_search
    from netsim.report.wording import printable

    with working("finding candidates"):
        search = plan_search(study, parse_overrides(settings))
    output = output or results_file_for(str(search.study.name))
    with resumable(output), working():
        found = run_search(search, output, jobs, scheduler)
    if as_json:
        print_json(found)
    else:
        _print_design(found)
    for name, error in found["failures"].items():
        remark(printable(f"failed ({name}): {error}"))
    remark(f"results: {output}; `netsim report {output}` writes them as a page")
    if found["failures"]:
        raise typer.Exit(1)
