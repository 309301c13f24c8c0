"""Which engine runs an experiment."""

from collections.abc import Callable
from contextlib import suppress

from netsim.compiled import cache_folder
from netsim.errors import InputError, located, require_at_most
from netsim.experiment.simulate import simulate
from netsim.experiment.spec import RunSpec
from netsim.network.model import ONLY_FLOW_CHANGES
from netsim.routing.spec import compiled_routing
from netsim.settings import parse

MAX_PACKETS = 10**11  # in one run: about a day's work
_QUICK_PACKETS = 5_000_000  # a few seconds' work


def _needs_packets(spec: RunSpec) -> str | None:
    if spec.workload.kind == "synthetic":
        return "synthetic traffic"
    if spec.routing.users_function():
        return "your own routing"
    return "`fifo` switches" if spec.topology.switch.queueing == "fifo" else None


def choose_engine(specs: list[RunSpec], packets: list[float]) -> tuple[list[RunSpec], str | None]:
    """One engine for all that say `auto`, so that they compare; and why."""
    undecided = [(spec, count) for spec, count in zip(specs, packets, strict=True) if spec.engine == "auto"]
    if not undecided:
        return specs, None
    if any(spec.changes_mid_run for spec, _ in undecided):
        return _with_engine(specs, "flow"), "engine: flow, since only it can simulate faults that come during a run"
    need, most = next(filter(None, (_needs_packets(spec) for spec, _ in undecided)), None), max(c for _, c in undecided)
    engine = "packet" if need or most <= _QUICK_PACKETS else "flow"
    reason = f"only it can simulate {need}" if need else f"the largest run is about {most:,.0f} packets"
    note = f"engine: {engine}, since {reason}" + (
        "; `engine: packet` has more detail, and is slower" * (engine == "flow")
    )
    return _with_engine(specs, engine), note


def _with_engine(specs: list[RunSpec], engine: str) -> list[RunSpec]:
    return [spec.model_copy(update={"engine": engine}) if spec.engine == "auto" else spec for spec in specs]


def check_engine(spec: RunSpec, packets: float) -> None:
    if spec.engine == "flow":
        if need := _needs_packets(spec):
            raise InputError(f"engine: `flow` has no packets, so it cannot simulate {need}; use `packet`")
        return
    if spec.changes_mid_run:
        raise InputError(f"engine: {ONLY_FLOW_CHANGES}")
    with located("workload"):
        require_at_most(packets, MAX_PACKETS, "packets", "simulate less traffic, raise packet_size, or use `flow`")
    function = spec.routing.users_function()
    if function and spec.engine == "packet":
        with located("routing"):
            compiled_routing(function)


def compile_once(engine: str, say: Callable[[str], None]) -> None:
    """Fill the cache with a tiny run, rather than have every worker compile the same code."""
    folder = cache_folder()
    if folder is None:
        say("there is no writable cache folder, so the engine is compiled every time; set NETSIM_CACHE to one")
    elif not (folder / engine).exists():
        say(f"compiling the {engine} engine: about half a minute, this once")
        workload = {"kind": "synthetic", "warmup": "1us", "duration": "1us"}
        workload = {"kind": "collective", "op": "barrier"} if engine == "flow" else workload
        tiny = {"topology": {"kind": "fat_tree", "radix": 2}, "workload": workload, "engine": engine}
        if not simulate(parse(RunSpec, tiny)).error:
            with suppress(OSError):
                (folder / engine).touch()
