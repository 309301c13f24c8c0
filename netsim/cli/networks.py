"""The commands about machines, and the catalogue."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from netsim.cli.output import print_json, print_table, remark, working
from netsim.support.errors import located
from netsim.support.outputs import Signature, require_replaceable, require_suffix, write_signed


def list_catalogue() -> None:
    """List the ready-made experiments, design studies, topologies and their parts, workloads and models."""
    from netsim import catalogue

    for section in ["experiments", "experiments/designs", *catalogue.SECTION_OF_KEY.values()]:
        print(f"{section} (in {catalogue.ROOT / section}):")
        for name, path in catalogue.entries(section).items():
            print(f"  {name:<28}{catalogue.description(path)}")


def topology(
    topology: Annotated[
        str, typer.Argument(help="A YAML file, a fabric's file, a name from netsim list, or '{kind: ...}'.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="As JSON, in SI units.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write it as NAME.graphml.")] = None,
) -> None:
    """Print a topology's counts, diameter, bisection bandwidth, cost and power."""
    from netsim.report.wording import printable, quantity, title
    from netsim.topology.figures import figures
    from netsim.topology.files.graphs import as_graphml, with_every_figure
    from netsim.topology.kinds import topology_settings, topology_spec

    if output:
        require_suffix(output, ".graphml")
        require_replaceable(output, "topology")
    settings = topology_settings(topology)
    with located(topology) if "path" not in settings else nullcontext(), working("measuring the network"):
        spec = topology_spec(settings)
        found = figures(spec)
    if output:
        write_signed(output, as_graphml(with_every_figure(spec.whole_graph(), spec)), Signature("topology"))
    for note in spec.notes():
        remark(printable(f"note: {note}"))
    if as_json:
        print_json(found)
        return
    by_class = ", ".join(f"{count:,} {name}" for name, count in found.pop("links_by_class").items())
    found["links"] = f"{found['links']:,} cables: {by_class}"
    found["diameter"] = f"{found['diameter']} {'link' if found['diameter'] == 1 else 'links'} between switches"
    if by_adapters := found.get("hosts_by_adapters"):
        found["hosts_by_adapters"] = ", ".join(f"{hosts:,} with {count}" for count, hosts in by_adapters.items())
    found["bisection_bandwidth"] = f"{found.pop('bisection_bytes_per_s') * 8 / 1e9:,g} Gb/s each way"
    for name, value in found.items():
        if isinstance(value, int):
            value = f"{value:,}"
        elif isinstance(value, float):
            value = quantity(name, value)
        print(f"{title(name):<30}{value}")


def audit(
    fabric: Annotated[Path, typer.Argument(help="Output of ibnetdiscover or iblinkinfo, or a CSV or GraphML file.")],
    as_json: Annotated[bool, typer.Option("--json", help="As JSON.")] = False,
) -> None:
    """Find slow or missing links, uneven uplinks, and hosts on the wrong rail in a real fabric."""
    from netsim.report.tables import text_table
    from netsim.report.wording import printable
    from netsim.topology.files import audit as cabling
    from netsim.topology.files.spec import read_fabric

    with located(fabric), working("auditing"):
        findings, notes = cabling.audit(read_fabric(fabric))
    counts = {kind: sum(each.kind == kind for each in findings) for kind in cabling.KINDS}
    if as_json:
        print_json({"counts": counts, "findings": [each._asdict() for each in findings], "notes": notes})
        return
    print(", ".join(f"{kind}: {count:,}" for kind, count in counts.items()))
    if findings:
        print()
        print_table(text_table(["fault", "at", ""], ([kind, " - ".join(at), detail] for kind, at, detail in findings)))
    for note in notes:
        remark(printable(f"note: {note}"))


def calibrate(
    topology: Annotated[str, typer.Argument(help="The machine that the tests ran on, with its node.")],
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Saved output of nccl-tests.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The fitted topology, a YAML file.")],
) -> None:
    """Fit a node's link efficiencies, latencies and launch overhead to nccl-tests results."""
    import numpy as np
    import yaml

    from netsim.experiment.studies import calibrate as fitting
    from netsim.report.tables import text_table
    from netsim.topology.kinds import topology_settings
    from netsim.traces.formats.nccl import benchmarks

    require_suffix(output, ".yaml", ".yml")
    require_replaceable(output, "calibration")
    settings = topology_settings(topology)
    measurements = [each for log in logs for each in benchmarks.read(log)]
    used = fitting.usable(measurements)
    unused = len(measurements) - len(used)
    left_out = f"; {unused} of one GPU or of sendrecv are left out" if unused else ""
    remark(f"fitting to {len(used)} measurements{left_out}")
    with located(topology), working():
        calibration = fitting.calibrate(settings, measurements)
    misses = calibration.predicted / [each.seconds for each in used] - 1
    errors = np.abs(misses)
    quality = f"median error {np.median(errors):.1%}, mean {errors.mean():.1%}, over {len(used)} measurements"
    text = f"# Fitted to nccl-tests: {quality}\n{yaml.safe_dump(calibration.settings, sort_keys=False)}"
    write_signed(output, text, Signature("calibration"))
    for key, value in calibration.fitted.items():
        print(f"node.{key}: {value}")
        if value == 1 and key.endswith("efficiency"):
            remark(f"warning: node.{key} is at its limit, so that link is probably faster than the topology says")
    for warning in fitting.warnings(calibration, used):
        remark(f"warning: {warning}")
    print(quality)
    print_table(
        text_table(
            ["collective", "ranks", "hosts", "median error", "error at the largest size"], _errors_by_test(used, misses)
        )
    )
    remark(f"topology: {output}")


def pin(
    experiment: Annotated[str, typer.Argument(help="The training or serving run that was measured, as an experiment.")],
    step_time: Annotated[str, typer.Argument(help="How long its step took, or a token in serving, such as 12.3s.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The pinned software, a YAML file.")],
) -> None:
    """Scale compute to match a measured step or time per token, for use at other sizes and on other networks."""
    import yaml

    from netsim.experiment.studies.pin import pinned_software

    require_suffix(output, ".yaml", ".yml")
    require_replaceable(output, "software")
    with working():
        software = pinned_software(experiment, step_time)
    text = f"# Pinned to a measured time\n{yaml.safe_dump(software, sort_keys=False)}"
    write_signed(output, text, Signature("software"))
    print(f"software.scale: {software['scale']:.4g}")
    if not 2 / 3 < software["scale"] < 3 / 2:
        remark("warning: that is far from 1, so the experiment may not describe the run, or its network was slow")
    remark(f"software: {output}")


def _errors_by_test(measurements: list, misses: Any) -> Iterator[tuple]:
    """Yield a table row for each test: its collective, ranks and hosts, and the fitted model's errors."""
    tests = defaultdict(list)
    for each, miss in zip(measurements, misses, strict=True):
        tests[each.op, len(each.hosts), max(each.hosts) + 1].append((each.size, miss))
    for test, rows in tests.items():
        yield *test, f"{statistics.median(abs(miss) for _, miss in rows):.0%}", f"{max(rows)[1]:+.0%}"
