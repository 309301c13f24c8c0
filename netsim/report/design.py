"""A design's verdict, as tables and as a figure."""

from typing import Any

import yaml
from matplotlib.figure import Figure
from rich.table import Table

from netsim.experiment.studies.design.runs import NON_BLOCKING, duration_of
from netsim.experiment.studies.design.verdict import money
from netsim.network.technologies import TECHNOLOGIES
from netsim.program.timeline import DIMENSIONS
from netsim.report.comparisons import Dot, cost_figure
from netsim.report.tables import text_table
from netsim.report.wording import in_units
from netsim.support.metrics import Metric, declare

Design = dict[str, Any]
Candidate = dict[str, Any]
_MOST_SLOWDOWN_DRAWN = 2  # relative to the best; slower candidates would flatten the rest of the plot


declare(
    Metric("cost_of_work", "", "cost of the work, against the choice", "lower"),
    Metric("cluster_cost_usd", "USD", "cluster cost"),
)
_MOST_IN_A_SHORTLIST = 12


def as_latest(design: Design) -> Design:
    """Return a design with the keys of the latest version. Version 1 priced no nodes, and had one placement."""
    if design["format_version"] > 1:
        return design
    blank = [None] * len(design["workloads"])
    added = {"network": None, "node": None, "cluster_cost_usd": None, "cost_of_work": None, "is_bound": False}
    return design | {
        "risk": "",
        "workloads": [
            each | {"prefixes": [""], "placement": "as given", "within_targets_share": None}
            for each in design["workloads"]
        ],
        "candidates": [each | added | {"layouts": blank, "tokens_per_s": blank} for each in design["candidates"]],
    }


def best_of(design: Design) -> dict[str, Any]:
    """Return the recommended candidate, or the nearest if none is."""
    return next(each for each in design["candidates"] if each["name"] == design["best"])


def finalists(design: Design) -> list[Candidate]:
    """List the best candidate, and then the other finalists."""
    return sorted(
        (each for each in design["candidates"] if each["confirmed"]), key=lambda each: each["name"] != design["best"]
    )


def runners_up(design: Design) -> list[Candidate]:
    """List the candidates that are not finalists: from the best, with each family's best in the shortlist."""
    aims_at_work = not (design["slowdown"] or design["budget_usd"])
    others = [each for each in design["candidates"] if not each["confirmed"]]
    others.sort(key=lambda each: (each["is_bound"], each["cost_of_work"] if aims_at_work else not each["on_front"]))
    firsts = {each["topology"]["kind"]: each for each in reversed(others)}.values()
    shown = sorted(others, key=lambda each: each not in firsts)[:_MOST_IN_A_SHORTLIST]
    return sorted(others, key=lambda each: each not in shown)


def shortlist(design: Design) -> list[Candidate]:
    """List the runners-up that are shown at once."""
    return runners_up(design)[:_MOST_IN_A_SHORTLIST]


def headline_figures(design: Design) -> list[tuple[str, str]]:
    """Return the best candidate's costs and throughputs, each with what it is."""
    best = best_of(design)
    figures = [(money(best["cost_usd"]), "for the network")]
    if best["cluster_cost_usd"]:
        figures.append((money(best["cluster_cost_usd"]), f"with {best['gpus']:,} GPUs and their energy"))
    for each, time, tokens in zip(design["workloads"], best["times_s"], best["tokens_per_s"], strict=True):
        within = "" if each["within_targets_share"] is None else f", {each['within_targets_share']:.0%} within targets"
        figures.append(
            (f"{_tokens(tokens)} tokens/s" if tokens else in_units("s", time), f"for {each['name']}{within}")
        )
    return figures


def _tokens(rate: float) -> str:
    return f"{rate / 1e6:.3g} M" if rate >= 1e6 else f"{float(f'{rate:.3g}'):,g}"


def opening_lines(design: Design) -> list[str]:
    """Return the choice, its figures and its risk, for a terminal."""
    return [design["reason"], *(f"  {figure} {what}" for figure, what in headline_figures(design)), design["risk"]]


def _loss(candidate: Candidate) -> str:
    loss = f"{max(candidate['slowdown'] - 1, 0):.1%}"
    margin = f" ±{candidate['margin'] * candidate['slowdown']:.1%}" if candidate["margin"] else ""
    if candidate["is_bound"] and loss == "0.0%":
        return "not run"
    return f"at least {loss}" if candidate["is_bound"] else loss + margin


def _routing_and_transport(candidate: Candidate) -> tuple[str, str]:
    technology = TECHNOLOGIES[candidate["technology"]]
    routing = candidate.get("routing") or technology.routing
    routing = str(routing.get("kind", "") if isinstance(routing, dict) else routing).rpartition(":")[2]
    own = {"congestion_control": technology.congestion_control} | candidate.get("transport", {})
    control = str(own.pop("congestion_control")).rpartition(":")[2]
    words = [technology.title, "no congestion control" if control == "none" else control.upper()]
    words += [f"{key.replace('_', ' ')} {value}" for key, value in own.items() if key != "queue_pairs"]
    return (candidate["network"] or "").partition(", ")[2] or routing, ", ".join(words)


def finalist_rows(design: Design) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of a table with a column for each finalist."""
    shown = finalists(design)
    routings, transports = zip(*map(_routing_and_transport, shown), strict=True)
    rows = [
        ["verdict", *(each["verdict"] for each in shown)],
        ["network's cost", *(money(each["cost_usd"]) for each in shown)],
        ["network's power", *(in_units("W", each["power_w"]) for each in shown)],
        ["routing", *routings],
        ["transport", *transports],
        [f"loss against a {NON_BLOCKING}", *map(_loss, shown)],
    ]
    for number, workload in enumerate(design["workloads"]):
        name = workload["name"]
        rows.append([f"{name}: layout", *(each["layouts"][number] or "" for each in shown)])
        rows.append([f"{name}: time", *(in_units("s", each["times_s"][number]) for each in shown)])
        for placement in best_of(design)["times_by_placement_s"]:
            times = (each["times_by_placement_s"].get(placement) for each in shown)
            rows.append(
                [f"{name}: time with {placement}", *(in_units("s", own[number]) if own else "" for own in times)]
            )
    return ["", *(f"{number}. {each['name']}" for number, each in enumerate(shown, start=1))], [
        row for row in rows if any(row[1:])
    ]


def candidate_rows(candidates: list[Candidate]) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of a table of some candidates."""
    rows = [[each["name"], money(each["cost_usd"]), _loss(each), each["verdict"]] for each in candidates]
    return ["network", "its cost", "loss", "why not"], rows


def finalists_table(design: Design) -> Table:
    """Return the finalists as a table for a terminal."""
    return text_table(*finalist_rows(design))


def candidates_table(design: Design) -> Table:
    """Return the shortlist as a table for a terminal."""
    return text_table(*candidate_rows(shortlist(design)))


def bill_rows(design: Design) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of the bill of materials, with its total."""
    best, rows = best_of(design), []
    for item in design["bill_of_materials"]:
        cost, rate = item["cost_usd"], item["bandwidth_bytes_per_s"]
        speed = f"{8 * rate / 1e9:g} Gb/s" if rate else ""
        prices = [f"${cost / item['quantity']:,.0f}", f"${cost:,.0f}"] if cost else ["", ""]
        power = in_units("W", item["power_w"]) if item["power_w"] else ""
        rows.append([item["name"], speed, f"{item['quantity']:,.0f}", *prices, power])
    total = ["total", "", "", "", f"${best['cost_usd']:,.0f}", in_units("W", best["power_w"])]
    return ["part", "speed", "quantity", "each", "cost", "power"], [*rows, total]


def experiment_text(design: Design) -> str:
    """Return the best candidate as lines of an experiment file."""
    settings = {
        key: value
        for key, value in best_of(design).items()
        if key in ("topology", "technology", "routing", "transport")
    }
    lines = (
        yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=999) for value in settings.values()
    )
    return "".join(f"{key}: {line.strip()[1:-1]}\n" for key, line in zip(settings, lines, strict=True))


def front_figure(design: Design, time: str) -> Figure:
    """Draw what the study aims at against the cost, for the candidates that ran. `time` names their times."""
    numbers = {each["name"]: number for number, each in enumerate(finalists(design), start=1)}
    best = best_of(design)
    shows_work = best["cost_of_work"] and not (design["slowdown"] or design["budget_usd"])
    score, price = "cost_of_work" if shows_work else "time_s", "cluster_cost_usd" if best["node"] else "cost_usd"
    dots = [
        Dot(
            each[price],
            each[score],
            numbers.get(each["name"]),
            TECHNOLOGIES[each["technology"]].title,
            each[score] * (each["margin"] or 0),
            each["name"] == design["recommended"],
            not each["confirmed"],
        )
        for each in design["candidates"]
        if each["confirmed"] or (each[score] <= _MOST_SLOWDOWN_DRAWN * best[score] and not each["is_bound"])
    ]
    figure = cost_figure(dots, price, score if shows_work else time)
    figure.axes[0].set_xlabel(figure.axes[0].get_xlabel().replace("Cost", "The network's cost"))
    return figure


def bottleneck(workload: dict[str, Any], record: dict[str, Any]) -> str:
    """Describe a workload's bottleneck, from its run on the best candidate."""
    prefix = workload["prefixes"][0]
    time = duration_of(record, prefix)
    exposed = {dimension: record.get(f"{prefix}exposed_{dimension}_s") or 0 for dimension in DIMENSIONS}
    worst, share = max(exposed, key=exposed.__getitem__), (record.get(f"{prefix}exposed_communication_s") or 0) / time
    text = f"{workload['name']} waits for communication for {share:.0%} of its time"
    text += f", most of all for {worst} traffic." if exposed[worst] else "."
    text += f" The busiest links are {record['busiest_links']}." if record["busiest_links"] else ""
    return text + (f" There, {record['congestion']}." if record.get("congestion") else "")
