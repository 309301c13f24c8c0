"""The table of workload kinds."""

from netsim.support.settings import Kinds

# The settings class of each kind. A run imports only the kinds that it names.
KINDS = Kinds(
    synthetic="netsim.workload.synthetic.spec:SyntheticSpec",
    flows="netsim.workload.synthetic.flows:FlowsSpec",
    messages="netsim.workload.messages:MessagesSpec",
    collective="netsim.workload.collective:CollectiveSpec",
    trace="netsim.workload.trace:TraceSpec",
    training="netsim.workload.training.spec:TrainingSpec",
    serving="netsim.workload.serving.spec:ServingSpec",
    fitted="netsim.workload.trace:FittedSpec",
    loader="netsim.workload.storage.steps:LoaderSpec",
    stream="netsim.workload.storage.stream:FileStreamSpec",
)
# This one holds workloads of the kinds above.
WORKLOADS = Kinds(**KINDS.classes, jobs="netsim.workload.jobs.spec:JobsSpec")
