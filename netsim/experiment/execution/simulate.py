"""One run: build the network, play the workload, collect the figures."""

import gc
from collections.abc import Callable

import numpy as np
import simpy

from netsim.experiment.execution import settling
from netsim.experiment.execution.layouts import with_fastest_layouts
from netsim.experiment.execution.pace import FellBehind, Pace
from netsim.experiment.execution.saturation_search import SaturationSearch
from netsim.experiment.results.measures import MEASURES
from netsim.experiment.results.run import RunResult
from netsim.experiment.results.series import series_tables
from netsim.experiment.results.tables import tables_of
from netsim.experiment.spec.run import RunSpec
from netsim.experiment.spec.unused import unused_settings
from netsim.network import Network
from netsim.network.sampler import Sampler
from netsim.support import fingerprint
from netsim.support.errors import InputError, RunError
from netsim.support.kernel_cache import clock_without_compiling
from netsim.support.processes import collector_paused, run_to_end
from netsim.support.progress import task
from netsim.support.units import TIME
from netsim.support.watch import Usages, overrule, watching
from netsim.topology.cost import cost_and_power
from netsim.topology.fabric import Fabric, build_fabric
from netsim.topology.spec import TopologySpec
from netsim.workload.base import Lengths, Outcome, TooShort, play, wind_down

_IDLE_STORAGE = "has no effect beyond the endpoints that it takes: nothing reads or writes"
# Consecutive runs mostly share a fabric, and its routes are kept with it. So is the use made of its settings.
_last_fabric: dict[str, tuple[Fabric, Usages]] = {}


def failure(spec: RunSpec, error: str) -> RunResult:
    """Return the result of a run that could not finish."""
    metrics = {"status": "failed", "engine": spec.engine, "endpoints": spec.topology.whole_sizes()["endpoints"]}
    return RunResult(spec.resolved(), metrics, error)


@task("building the network")
def _fabric_of(topology: TopologySpec) -> tuple[Fabric, Usages]:
    key = topology.model_dump_json() + repr(fingerprint.stamps(topology.input_files()))
    if key not in _last_fabric:
        _last_fabric.clear()
        with watching(topology) as usages:
            fabric = build_fabric(topology.whole_graph(), topology)
            _ = cost_and_power(fabric), fabric.switch_latency  # both are kept, so later runs do not read their settings
        _last_fabric[key] = fabric, usages
    return _last_fabric[key]


def check_network(spec: RunSpec) -> None:
    """Build the network of a run, and raise InputError if that is impossible."""
    spec.model(_fabric_of(spec.topology)[0])


def simulate(spec: RunSpec, on_progress: Callable[[float], None] = lambda _: None) -> RunResult:
    """Do one run. Whatever goes wrong is this run's failure, and not the sweep's."""
    try:
        if spec.seeks_saturation:
            flight = spec.model(_fabric_of(spec.topology)[0]).longest_flight
            return SaturationSearch(spec, flight, _simulate_until_settled, on_progress).run()
        return with_fastest_layouts(spec, lambda each: _simulate_until_settled(each, on_progress))
    except FellBehind as error:
        return RunResult(spec.resolved(), failure(spec, "").metrics | {"status": "stopped"}, warnings=[str(error)])
    except (RunError, InputError) as error:
        return failure(spec, str(error))
    except MemoryError:
        return failure(spec, "ran out of memory; use fewer parallel runs (-j), or a smaller network")
    except Exception as error:
        return failure(spec, f"internal error: {type(error).__name__}: {error}")
    finally:
        # A network is a few objects in cycles, with large arrays, which the collector would let pile up.
        gc.collect(1)


@collector_paused()
def _simulate_until_settled(given: RunSpec, on_progress: Callable[[float], None]) -> RunResult:
    """Do a run, and do it again with longer times or more files for as long as its workload asks for that."""
    started, spec, lengthenings = clock_without_compiling(), given, 0
    result: RunResult | None = None
    while True:
        try:
            shorter, (result, requests) = result, _simulate(given, spec, on_progress)
            if shorter and not shorter.error:  # a setting may have had its effect by deciding the length
                result.unused = {key: why for key, why in result.unused.items() if key in shorter.unused}
        except TooShort as error:
            result, requests = failure(given, str(error)), [error.longer]
        except (RunError, MemoryError) as error:
            if result is None or result.error:
                raise
            result.warnings.append(f"a longer run, which might have settled, failed: {str(error) or 'out of memory'}")
            return result
        result.metrics["wall_time_s"] = clock_without_compiling() - started
        if not (lengths := settling.left_to_netsim(given, requests)):
            return result
        if lengthenings == settling.MAX_LENGTHENINGS or not (longer := settling.lengthened(given, spec, requests)):
            result.warnings.append(settling.at_the_cap(lengths))
            return result
        spec, lengthenings = longer, lengthenings + 1
        gc.collect(1)


def _simulate(given: RunSpec, spec: RunSpec, on_progress: Callable[[float], None]) -> tuple[RunResult, list[Lengths]]:
    """Return the result of `spec`, which is the given run or a longer one, and its requests for a longer run."""
    fabric, usages = _fabric_of(spec.topology)
    spec = spec.model_copy(update={"topology": fabric.hardware})  # equal, and the very one that the fabric reads
    with watching(spec, usages) as usages:
        network = Network(simpy.Environment(), spec.model(fabric), engine=spec.engine)
        network = network.for_job(0, spec.workload.traffic_class)
        workload = spec.workload.prepare(spec.topology, spec.seed)
        sampler = Sampler(network, spec.sample_interval, *workload.window) if spec.sample_interval else None
        pace = Pace(network.env, workload, spec.milestones)
        outcome = play(workload, network, on_progress)
        cost_and_power(fabric, spec.technology)  # so that its prices count as read
        _overrule_idle_hardware(fabric, outcome, spec.workload.kind)
        if not workload.uses_storage:
            overrule(spec.topology, "storage", _IDLE_STORAGE)
    metrics = {"status": "ok", "engine": spec.engine, "endpoints": network.endpoints, **outcome.metrics}
    for measure in MEASURES:
        metrics |= measure(network, outcome)
    is_used, end = outcome.link_use["busy_time"] > 0, max(network.now, outcome.stands_for)
    warnings = [
        *spec.topology.notes(),
        *spec.workload.placement_notes(workload.places, spec.topology),
        *network.warnings,
        *network.fault_timeline.without_effect(outcome.measured_from, end, is_used, network.computing_places),
        *outcome.warnings,
        *(text for key, text in outcome.imprecise.items() if settling.is_left_to_netsim(given, key)),
        *network.engine_warnings(),
    ]
    # A study of storage need not tell networks apart, but one of jobs is about the network that they share.
    if not workload.uses_storage or spec.workload.job_names():
        warnings += _traffic_warnings(network, is_used, len(workload.places) < spec.workload.capacity(spec.topology))
    tables = tables_of(network, outcome) | pace.table()
    if sampler:
        prefixes = [outcome.job_prefixes[name] for name in spec.workload.job_names()]
        tables |= series_tables(network, sampler.finish(), prefixes, tables)
        if sampler.interval != spec.sample_interval:
            warnings.append(f"to bound their memory, the series have an interval of {TIME.format(sampler.interval)}")
    tables.pop("decoded", None)  # only the series need it
    # Last, since it moves the network on.
    run_to_end(network.env, wind_down(network), workload.describe_stall)
    settings = settling.with_defaults(spec, outcome.lengths).resolved()
    return RunResult(settings, metrics, "", warnings, tables, unused_settings(spec, usages)), outcome.longer


def _overrule_idle_hardware(fabric: Fabric, outcome: Outcome, workload_kind: str) -> None:
    """Note the hardware that was built, and so read, but that no traffic used."""
    hardware, idle = fabric.hardware, "has no effect on this run: no traffic crosses those links"
    used = {fabric.link_classes[index] for index in np.unique(fabric.link_class[outcome.link_use["busy_time"] > 0])}
    # NCCL weighs NVLink's speed when it chooses, even if it then sends nothing there.
    has_nccl = hardware.node and hardware.node.nccl and workload_kind not in ("synthetic", "messages", "flows")
    # Serving scales its samples of collectives by the latency of a long route, to which NVLink adds.
    serves = "requests" in outcome.tables
    for name in set(fabric.link_classes) - used:
        if name in hardware.links:
            overrule(hardware.links[name], "bandwidth", "has no effect on times: no traffic crosses those links")
            overrule(hardware.links[name], "latency", idle)
        elif hardware.node and name == "scale_up" and not (has_nccl or serves or fabric.servers.planes > 1):
            overrule(hardware.node, name, idle)
        elif hardware.node and hardware.node.pcie and name == "pcie":
            overrule(hardware.node.pcie, "latency", idle)


def _traffic_warnings(network: Network, is_used: np.ndarray, has_free_places: bool) -> list[str]:
    """Warn if the traffic cannot tell one network from another."""
    between_switches = network.fabric.between_switches
    if not (is_used.any() or network.meter.tallies["longest"].any()):
        return ["the workload has no communication between endpoints, so the network has no effect on it"]
    stays_in_switches = between_switches.any() and is_used.any() and not is_used[between_switches].any()
    is_about_transport = network.counts_congestion and not network.settings.choices(network.fabric.switch).is_plain
    if stays_in_switches and not (is_about_transport and is_used[network.fabric.in_network].any()):
        remedy = "use more ranks, or `placement: spread`" if has_free_places else "try `placement: random`"
        return [f"no traffic crosses a link between switches, so this run cannot tell networks apart; {remedy}"]
    return []
