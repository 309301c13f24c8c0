"""Puts a search's outcome into words and figures: what to build, how sure that is, and what would change it."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from netsim.experiment.results.flat import IDLE_SWEEP
from netsim.experiment.results.hdf5 import DESIGN_VERSION
from netsim.experiment.studies.design.clusters import jobs_of
from netsim.experiment.studies.design.options import (
    GAIN_OF_A_LAYOUT,
    RESOLUTION,
    Option,
    choice,
    front_of,
    meeting,
    nearest,
    within_budget,
)
from netsim.experiment.studies.design.runs import NON_BLOCKING, Runs
from netsim.experiment.studies.design.study import Study
from netsim.network.technologies import TECHNOLOGIES
from netsim.topology.cost import Item, bill_of_materials
from netsim.topology.fabric import build_fabric
from netsim.topology.kinds import topology_spec
from netsim.workload.training.estimates import in_words

_PARTS = {"nics_cost_usd": "NICs", "switches_cost_usd": "switches", "cables_cost_usd": "cables and optics"}
_PLACEMENTS = {
    "packed": "on neighbouring servers",
    "fragments": "on a few runs of neighbouring servers",
    "random_nodes": "on scattered servers",
    "random": "on scattered GPUs",
}
_ENOUGH_WITHIN_TARGETS = 0.9
_MOST_PRICE_FACTOR, _MOST_PRICES_FOR_A_RIVAL = 4, 2


def verdict(study: Study, options: list[Option], failures: dict[str, str], runs: Runs) -> dict[str, Any]:
    """Return the design as it is stored and printed."""
    options = sorted((each for each in options if not each.error), key=lambda each: (each.cluster_cost_usd, each.time))
    finalists, names = [each for each in options if each.is_finalist], options[0].cluster.workloads
    chosen, best, front = choice(finalists, study), nearest(finalists, study), front_of(options)
    tied = [each for each in finalists if each is not best and _are_tied(each, best)]
    spec = topology_spec(best.settings["topology"])
    bill = bill_of_materials(build_fabric(spec.whole_graph(), spec), best.settings["technology"])
    placement = " and ".join(dict.fromkeys(each.placement for each in best.cluster.scenarios))
    workloads = [_about_workload(best, number, name, runs) for number, name in enumerate(names)]
    return {
        "format_version": DESIGN_VERSION,
        "recommended": chosen and chosen.name,
        "best": best.name,
        "reason": _reason(study, best, chosen is not None, options),
        "placement": placement,
        "risk": _trouble(best, workloads, runs) or _risk(best, within_budget(finalists, study), placement),
        "confidence": list(_confidence(study, best, tied, finalists)),
        "indistinguishable": [each.name for each in tied],
        "price_changes": list(_price_changes(study, best, [each for each in options if each.has_run]))
        if chosen
        else [],
        "assumptions": list(_assumptions(study, best, options, runs)),
        "slowdown": study.slowdown,
        "budget_usd": study.budget,
        "workloads": workloads,
        "bill_of_materials": list(map(_about_item, bill)),
        "candidates": [
            _about(each, runs)
            | {
                "cost_of_work": each.cost_of_work / best.cost_of_work,
                "on_front": each in front,
                "verdict": _why(each, best, study),
            }
            for each in options
        ],
        "dropped": [each.name for each in options if not each.has_run],
        "failures": failures,
    }


def _scenario_of(option: Option, workload: int) -> int:
    return next(number for number, each in enumerate(option.cluster.scenarios) if workload in each.prefixes)


def _about_workload(best: Option, number: int, name: str, runs: Runs) -> dict[str, Any]:
    scenario = best.cluster.scenarios[_scenario_of(best, number)]
    record, prefixes = runs.record(best.runs[_scenario_of(best, number)]), scenario.prefixes[number]
    shares = [share for each in prefixes if (share := record.get(f"{each}within_targets_share")) is not None]
    return {
        "name": name,
        "ideal_time_s": best.ideal_s[number],
        "confirmed_by": record["engine"],
        "run": record["run"],
        "prefixes": prefixes,
        "placement": scenario.placement,
        "within_targets_share": fmean(shares) if shares else None,
    }


def _about(option: Option, runs: Runs) -> dict[str, Any]:
    layouts: list[str | None] = []
    tokens: list[float | None] = []
    for number, time in enumerate(option.times_s):
        scenario = option.cluster.scenarios[index := _scenario_of(option, number)]
        request, prefixes = option.runs.get(index), scenario.prefixes[number]
        workload, record = (runs.workload(request), runs.record(request)) if request else (scenario.workload, {})
        jobs = {
            f"{job.get('name', f'job{each}')}_" if "jobs" in workload else "": job
            for each, job in enumerate(jobs_of(workload))
        }
        layouts.append(
            "; ".join(dict.fromkeys(filter(None, (_layout_of(jobs[each], record.get("ranks")) for each in prefixes))))
            or None
        )
        rate = sum(record.get(f"{each}tokens_per_s") or 0 for each in prefixes)
        is_training = all(jobs[each]["kind"] == "training" for each in prefixes)
        tokens.append(rate * (option.first_s[number] / time if is_training else 1) or None)
    described = next((runs.record(each)["network"] for each in option.runs.values()), None)
    return {
        "name": option.name,
        **option.settings,
        "network": described,
        "node": option.cluster.name or None,
        "gpus": option.cluster.gpus,
        **option.figures,
        "layouts": layouts,
        "tokens_per_s": tokens,
        "times_s": option.times_s,
        "time_s": option.time,
        "is_bound": not option.has_run,
        "slowdown": option.slowdown,
        "confirmed": option.is_finalist,
        "margin": option.margin if option.is_finalist else None,
        "screened_times_s": option.first_s,
        "times_by_seed_s": option.seeds_s,
        "times_by_placement_s": option.placements_s,
    }


def _layout_of(job: dict[str, Any], ranks: int | None) -> str:
    if job["kind"] == "training":
        parallel = job.get("parallel", {})
        replica = math.prod(parallel.get(axis, 1) for axis in ("tensor", "context", "pipeline"))
        data = {"data": (job.get("ranks") or ranks or replica) // replica}
        return "" if parallel.get("layout") else in_words(job | {"parallel": data | parallel})
    pools = {key: job[key] for key in ("replicas", "prefill", "decode") if key in job}
    return "; ".join(
        f"{key} {pool.get('count', 1)} x {in_words(pool).replace('data parallel', 'one GPU')}"
        for key, pool in pools.items()
    )


def _about_item(item: Item) -> dict[str, Any]:
    about = item._asdict()
    return {"bandwidth_bytes_per_s": about.pop("bandwidth") / 8 or None} | about


def _are_tied(option: Option, best: Option) -> bool:
    return option.is_finalist and abs(option.time / best.time - 1) <= option.margin + best.margin


def money(amount: float) -> str:
    """Write a sum of dollars."""
    return f"${amount / 1e6:,.{2 if amount < 1e8 else 1}f} M" if amount >= 1e6 else f"${amount:,.0f}"


def _loss(slowdown: float) -> str:
    return f"{max(slowdown - 1, 0):.{1 if slowdown < 1.2 else 0}%}"


def _reason(study: Study, best: Option, is_chosen: bool, options: list[Option]) -> str:
    within = f" within {money(study.budget)}" if study.budget else ""
    aim = f"within {100 * ((study.slowdown or 1) - 1):g}% of a {NON_BLOCKING}"
    if is_chosen and study.slowdown:
        cheapest = f"the cheapest network{within} that keeps every workload {aim}"
        passing = meeting([each for each in options if each.has_run], study)
        if any(each.cluster_cost_usd < best.cluster_cost_usd for each in passing):
            return f"Build {best.name}. It costs under {RESOLUTION:.0%} more than {cheapest}, and is safer."
        return f"Build {best.name}. It is {cheapest}."
    if is_chosen and study.budget:
        return f"Build {best.name}. No network{within} is over {RESOLUTION:.0%} faster, and none as fast is cheaper."
    if is_chosen:
        return f"Build {best.name}. It does the work at the least cost, with GPUs and energy counted."
    if study.budget and best.cost_usd > study.budget:
        return f"No network is{within}. The cheapest is {best.name}, at {money(best.cost_usd)}."
    slowest = best.cluster.workloads[int(np.argmax(np.divide(best.times_s, best.ideal_s)))]
    nearest_is = f"The nearest is {best.name}, where {slowest} takes {_loss(best.slowdown)} longer."
    if dearer := next((each for each in options if each.has_run and each.slowdown <= (study.slowdown or 0)), None):
        nearest_is += f" For {money(dearer.cost_usd)}, {dearer.name} would."
    return f"No network{within} keeps every workload {aim}. {nearest_is}"


def _trouble(best: Option, workloads: list[dict[str, Any]], runs: Runs) -> str:
    """Say what no network mends: a workload that does not fit memory, or that misses most of its targets."""
    for number, about in enumerate(workloads):
        index, name = _scenario_of(best, number), about["name"]
        if runs.record(best.runs[index]).get("fits_memory") is False:
            scenario = best.cluster.scenarios[index]
            return f"{scenario.name} does not fit the GPUs' memory, so these figures do not hold. Try `parallel: auto`."
        if (share := about["within_targets_share"]) is not None and share < _ENOUGH_WITHIN_TARGETS:
            return f"Only {share:.0%} of the requests of {name} keep to their targets. It may need more replicas."
    return ""


def _in_plain_words(placement: str) -> str:
    return f"{_PLACEMENTS[placement]} (`{placement}`)" if placement in _PLACEMENTS else f"placed `{placement}`"


def _risk(best: Option, affordable: list[Option], placement: str) -> str:
    """Say which placement the answer rests on, and what the worst of the others costs."""
    basis = f"The answer takes jobs to be {_in_plain_words(placement)}."
    if not best.placements_s:
        return f"{basis} No worse placement was tried."
    losses = {name: np.divide(times, best.times_s) for name, times in best.placements_s.items()}
    worst = max(losses, key=lambda name: losses[name].max())
    if losses[worst].max() <= 1 + RESOLUTION:
        return f"{basis} That matters little: {_in_plain_words(worst)}, none loses over {RESOLUTION:.0%}."
    loser = int(losses[worst].argmax())
    name = best.cluster.workloads[loser]
    text = f"{basis} If they are {_in_plain_words(worst)}, {name} takes {_loss(losses[worst].max())} longer."
    costs = {each: each.cost_with(own) for each in [best, *affordable] if (own := each.placements_s.get(worst))}
    safer = min(costs, key=costs.__getitem__)
    if costs[safer] * (1 + RESOLUTION) >= costs[best]:
        return text
    left = _loss(safer.placements_s[worst][loser] / best.times_s[loser])
    return f"{text} Then build {safer.name} instead, for {money(safer.cost_usd)}, which cuts that to {left}."


def _why(option: Option, best: Option, study: Study) -> str:
    """Say why an option is, or is not, recommended."""
    if option is best:
        return "recommended" if choice([best], study) else "the nearest"
    if study.budget and option.cost_usd > study.budget:
        return f"{money(option.cost_usd - study.budget)} over the budget"
    at_least, slower = "" if option.has_run else "at least ", option.time / best.time - 1
    if study.aims_at_least_cost:
        dearer = option.cost_of_work / best.cost_of_work - 1
        if dearer < RESOLUTION / 2:
            return "the work would cost no less" if not option.has_run else "as cheap for the work, but no safer"
        return f"the work costs {at_least}{dearer:.1%} more"
    if (more := option.cluster_cost_usd - best.cluster_cost_usd) >= 0:
        price = f"costs {money(more)} more in all" if more else "costs the same"
        if not option.has_run:
            return price
        if abs(slower) < RESOLUTION or _are_tied(option, best):
            return f"{price}, and is about as fast"
        return f"{price}, and is {abs(slower):.1%} {'slower' if slower > 0 else 'faster'}"
    if study.slowdown and option.has_run and option.slowdown <= study.slowdown:
        return f"saves only {money(-more)} in all, and loses more to a bad placement"
    if study.slowdown:
        return f"saves {money(-more)} in all, but loses {at_least}{_loss(option.slowdown)}"
    return f"saves {money(-more)} in all, but is {at_least}{_loss(1 + slower)} slower"


def _confidence(study: Study, best: Option, tied: list[Option], finalists: list[Option]) -> Iterator[str]:
    seeds = f"over {len(best.seeds_s)} seeds" if len(best.seeds_s) > 1 else "from one seed, which shows no spread"
    yield f"The choice's times have a margin of {best.margin:.1%}, {seeds}. That leaves out how real hardware differs."
    if tied:
        yield f"In speed it cannot be told apart from {' or '.join(each.name for each in tied)}."
    for option in (each for each in finalists if each.cluster_cost_usd <= best.cluster_cost_usd):
        if study.slowdown and abs(option.slowdown / study.slowdown - 1) <= option.margin:
            who = "Its loss" if option is best else f"The loss of the cheaper {option.name}"
            yield f"{who}, at {_loss(option.slowdown)}, is too close to the aim to say on which side of it that lies."


def _price_changes(study: Study, best: Option, options: list[Option]) -> Iterator[str]:
    """Yield, for each price, the smallest change that would make another option the choice."""
    counts_work = study.aims_at_least_cost
    weight = {each: each.time / each.cluster.mean_copies if counts_work else 1 for each in options}
    total = {each: each.cluster_cost_usd * weight[each] for each in options}
    rivals = [
        each
        for each in (options if counts_work else meeting(options, study))
        if each is not best and total[each] >= total[best]
    ]
    levers: list[tuple[str, str, str | None]] = [(name, part, None) for part, name in _PARTS.items()]
    levers += [("GPUs", "nodes_cost_usd", None), ("energy", "energy_cost_usd", None)]
    if len(study.technologies) > 1:
        levers += [(f"{TECHNOLOGIES[key].title} switches", "switches_cost_usd", key) for key in study.technologies]
    found = []
    for name, part, technology in levers:
        share = {
            each: each.figures[part] * weight[each] * (technology in (None, each.settings["technology"]))
            for each in options
        }
        changes = [
            ((total[rival] - total[best]) / (share[best] - share[rival]), rival)
            for rival in rivals
            if share[rival] != share[best]
        ]
        changes = [
            (change, rival) for change, rival in changes if 1 / _MOST_PRICE_FACTOR < 1 + change < _MOST_PRICE_FACTOR
        ]
        if changes:
            change, rival = min(changes, key=lambda each: abs(each[0]))
            amount = f"{abs(change):.0%}" if abs(change) >= 0.005 else "even slightly"
            direction = "more" if share[best] > share[rival] else "less"
            found.append((abs(change), rival, f"If {name} cost {amount} {direction}, build {rival.name}."))
    smallest: dict[Option, list[str]] = {}
    for _, rival, words in sorted(found, key=lambda each: each[0]):
        smallest.setdefault(rival, []).append(words)
    yield from (words for own in smallest.values() for words in own[:_MOST_PRICES_FOR_A_RIVAL])
    if not (found or study.budget):
        yield f"No single price changes the choice among those that ran, within a factor of {_MOST_PRICE_FACTOR}."
    if study.budget and best.cost_usd:
        yield f"If all prices rose by over {study.budget / best.cost_usd - 1:.1%}, it would be over the budget."
        faster = (each for each in options if each.cost_usd > study.budget and each.time < best.time * (1 - RESOLUTION))
        if not study.slowdown and (better := next(faster, None)):
            yield f"If they fell by {1 - study.budget / better.cost_usd:.0%}, the budget would buy {better.name}."


def _assumptions(study: Study, best: Option, options: list[Option], runs: Runs) -> Iterator[str]:
    prices = best.cluster.prices
    for cluster in dict.fromkeys(each.cluster for each in options):
        gpu = (prices.gpus or {})[cluster.priced_as]
        yield (
            f"{f'With {cluster.name}, there' if cluster.name else 'There'} are {cluster.gpus:,} GPUs. Each costs "
            f"{money(gpu.usd)} and draws {gpu.w:,.0f} W with its share of a server "
            f"(`prices.gpus.{cluster.priced_as}`)."
        )
        for scenario in cluster.scenarios:
            if scenario.gpus < cluster.gpus:
                yield f"{cluster.gpus - scenario.gpus:,} of those are paid for and idle under {scenario.name}."
        if cluster.name and not study.aims_at_least_cost and cluster is best.cluster:
            yield "A `slowdown` is against a switch with the same nodes, and a `budget` is for the network alone."
    yield f"Energy costs ${prices.energy_usd_per_kwh:g} a kWh, at full power for {prices.years:g} years."
    yield f"Prices are those of the list dated {prices.date}." + (
        f" These are estimates: {'; '.join(prices.estimates)}." if prices.estimates else ""
    )
    yield f"Switches have up to {study.radix} ports, and no link fails."
    if (ports := topology_spec(best.settings["topology"]).ports_per_nic) > 1:
        yield f"Each port of a NIC or a switch is split into {ports} slower ones, as planes need."
    if any("ZeRO-3" in (each or "") for each in _about(best, runs)["layouts"]):
        yield "ZeRO-3 is taken to have an efficient implementation. Some real ones are several times as slow."
    if len(best.cluster.workloads) > 1:
        yield "All workloads count equally: the work done follows the geometric mean of their times."
    if not all(each.has_run for each in options):
        yield (
            'A network that is marked "at least" was not run to the end. It is taken to be no faster than a '
            f"{NON_BLOCKING} or a fatter network of its shape, and to keep losing time if it did so early on. A tree "
            "is taken to be no faster on Ethernet than on InfiniBand, and RoCE to lose at least half as much as Ultra "
            "Ethernet."
        )
        if any(each.chooses_layouts for each in best.cluster.scenarios):
            yield (
                f"Candidates ran the best layouts for a {NON_BLOCKING}, unless they were finalists that lost over "
                f"{GAIN_OF_A_LAYOUT - 1:.0%}."
            )
    for number, scenario in enumerate(best.cluster.scenarios):
        if sum(map(len, scenario.prefixes.values())) > 1:
            yield f"These share the cluster: {scenario.name}."
        for warning in runs.record(best.runs[number])["warnings"]:
            if not warning.startswith(IDLE_SWEEP):  # the user did not write the search's sweep
                yield f"{scenario.name}: {warning}"
