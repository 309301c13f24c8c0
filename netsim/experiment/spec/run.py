"""The settings of one run, and its identity."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from netsim.network.engine import ENGINES
from netsim.network.features import Feature, Needs
from netsim.network.model import Model, build_model
from netsim.network.spec import NetworkSpec, Use
from netsim.network.technologies import DEFAULT_TECHNOLOGY, TECHNOLOGIES, with_switch_latency
from netsim.support import fingerprint, usercode
from netsim.support.errors import located
from netsim.support.settings import KeyProblem, Time, by_kind, choose, one_of
from netsim.support.watch import peek
from netsim.topology.fabric import Fabric
from netsim.topology.kinds import AnyTopology
from netsim.topology.spec import TopologySpec
from netsim.workload.base import WorkloadSpec
from netsim.workload.kinds import WORKLOADS


class RunSpec(NetworkSpec):
    """These are all the settings of one run."""

    topology: AnyTopology
    workload: Annotated[SerializeAsAny[WorkloadSpec], by_kind(WORKLOADS)]
    engine: Annotated[str, one_of(["auto", *ENGINES])] = "auto"
    sample_interval: Annotated[Time, Field(gt=0)] | None = None
    # Times, each with the share of a program's operations that must have ended by then, or else the run is stopped.
    milestones: Annotated[list[tuple[Time, float]], Field(max_length=1000)] | None = None

    @field_validator("topology")
    @classmethod
    def _switches_of_technology(cls, topology: TopologySpec, info: ValidationInfo) -> TopologySpec:
        return with_switch_latency(topology, info.data.get("technology", DEFAULT_TECHNOLOGY))

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        self.check(self.topology.switch)
        for name in self.topology.prices.technologies:
            with located("topology.prices.technologies"):
                choose(name, TECHNOLOGIES)
        for key, choice in self.workload.class_choices().items():
            for name in filter(None, vars(choice).values()):
                with located(f"workload.{key}"):
                    self.class_number(name)
        if clashes := {f"{each}_class" for each in self.classes or ()}.intersection(self.workload.job_names()):
            raise KeyProblem("workload", f"the job '{min(clashes)}' would share its metrics with a class; rename it")
        if self.seeks_saturation and any(fault.at or fault.until for fault in self.faults):
            raise KeyProblem(
                "faults", "`load: saturation` needs a network that does not change; remove `at` and `until`"
            )
        return self

    @property
    def seeks_saturation(self) -> bool:
        """Whether the run leaves its load for netsim to find."""
        return self.workload.kind == "synthetic" and isinstance(peek(self.workload, "load"), str)

    def needs_of_engine(self) -> Needs:
        """Say what the network and the workload need of an engine."""
        return self.needs(self.topology.switch) | self.workload.needs()

    def model(self, fabric: Fabric) -> Model:
        """Build the network's model on a fabric. Raises InputError if it cannot run."""
        use = Use(
            jobs=max(len(self.workload.job_names()), 1),
            keeps_accounts=self.keeps_accounts,
            has_packets=self.engine == "auto" or Feature.PACKETS in ENGINES[self.engine].supports,
            has_messages=Feature.OPEN_LOOP not in self.workload.needs(),
        )
        return build_model(fabric, self, use)

    @property
    def keeps_accounts(self) -> bool:
        """Whether the run's metrics or series need the traffic of each job and class counted apart."""
        return bool(self.sample_interval or self.classes) or self.workload.needs_accounts()

    def resolved(self) -> dict[str, Any]:
        """Return every setting, defaults included, as a valid experiment."""
        settings = self.model_dump(mode="json", exclude_none=True)
        keys = type(self.topology).model_fields
        settings["topology"] |= {key: value for key, value in self.topology.whole_sizes().items() if key in keys}
        return settings

    def input_files(self) -> list[Path]:
        """List the files whose content decides the result."""
        switch = self.topology.switch
        names = (self.routing.kind, switch.queue_mapping, switch.arbiter, self.transport.congestion_control)
        code = [path for name in names if usercode.names_function(name) for path in usercode.files_of(name)]
        return code + self.topology.input_files() + self.workload.input_files()

    def identity(self, hash_of_file: Callable[[Path], str]) -> str:
        """Return a hash of all that decides the result. It is the same wherever the input files lie."""
        files = [hash_of_file(path) for path in self.input_files()]
        settings = _without_folders(self.resolved() | {"threads": None})
        content = json.dumps([settings, files, model_fingerprint()], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:20]


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(each) for key, each in value.items() if key != "path"}
    if isinstance(value, list):
        return [_without_folders(each) for each in value]
    return value.rpartition(":")[2] if isinstance(value, str) and usercode.names_function(value) else value


def model_fingerprint() -> str:
    """Hash all the source that can change a result."""
    layers = ("support", "topology", "routing", "network", "collectives", "program", "engines", "models", "traces")
    return fingerprint.of_source(*layers, "workload", "experiment/results/measures.py", "experiment/execution")
