"""The command that chooses a network."""

from typing import Annotated

import typer

from netsim.cli.experiments import Jobs, Output, Overrides, Scheduler, parse_overrides, results_file_for, resumable
from netsim.cli.output import print_json, print_table, remark, working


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
    from netsim.report.design import candidates_table, experiment_text, ideal_text
    from netsim.report.wording import printable

    with working("finding candidates"):
        search = plan_search(study, parse_overrides(settings))
    output = output or results_file_for(str(search.study.name))
    with resumable(output), working():
        found = run_search(search, output, jobs, scheduler)
    if as_json:
        print_json(found)
    else:
        print("\n".join(map(printable, [found["reason"], "", *found["confidence"], *found["price_changes"], ""])))
        print_table(candidates_table(found))
        print(f"\n{printable(ideal_text(found))}\n\n{experiment_text(found)}")
        for assumption in found["assumptions"]:
            remark(printable(f"note: {assumption}"))
    for name, error in found["failures"].items():
        remark(printable(f"failed ({name}): {error}"))
    remark(f"results: {output}; `netsim report {output}` writes them as a page")
    if found["failures"]:
        raise typer.Exit(1)
