"""The table of workload kinds."""

from typing import NamedTuple

from netsim.network.features import OPEN_LOOP_NEEDS, Needs
from netsim.workload.base import WorkloadSpec
from netsim.workload.collective import CollectiveSpec
from netsim.workload.fitted import FittedSpec
from netsim.workload.messages import MessagesSpec
from netsim.workload.storage.steps import LoaderSpec
from netsim.workload.storage.stream import FileStreamSpec
from netsim.workload.synthetic.background import BackgroundSpec
from netsim.workload.synthetic.flows import FlowsSpec
from netsim.workload.synthetic.spec import SyntheticSpec
from netsim.workload.trace import TraceSpec
from netsim.workload.training.spec import TrainingSpec


class Kind(NamedTuple):
    """A kind of workload declares its settings, and what it needs of an engine."""

    spec: type[WorkloadSpec]
    needs: Needs = {}  # noqa: RUF012
    as_job: type[WorkloadSpec] | None = None  # its settings beside other jobs, if those differ


# `jobs` is a list of any of these, and so is added to them in jobs/spec.py.
KINDS = {
    "synthetic": Kind(SyntheticSpec, OPEN_LOOP_NEEDS, as_job=BackgroundSpec),
    "flows": Kind(FlowsSpec),
    "messages": Kind(MessagesSpec),
    "collective": Kind(CollectiveSpec),
    "trace": Kind(TraceSpec),
    "training": Kind(TrainingSpec),
    "fitted": Kind(FittedSpec),
    "loader": Kind(LoaderSpec),
    "stream": Kind(FileStreamSpec),
}
