"""A streaming job, such as preparing a data set: each file is read, decoded, processed on a GPU, and written."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import simpy
from pydantic import Field

from netsim.errors import InputError, located, require_at_most
from netsim.network import Network
from netsim.settings import Count, Settings, one_of
from netsim.topology.hardware import TopologySpec
from netsim.topology.node import Gpu
from netsim.units import PS_PER_S, SIZE, seconds
from netsim.workload.base import Outcome, Workload, WorkloadSpec, delivery_metrics, generator
from netsim.workload.storage.client import MAX_REQUESTS, MESSAGES_IN_A_RUN, Client, requests_for, require_storage
from netsim.workload.storage.dataset import DataSet, DataSpec, Worker
from netsim.workload.storage.devices import Extent, Process
from netsim.workload.storage.stages import Reading, Stretch, totals

_FEWEST_ROUNDS = 12  # files for each worker, before a rate is extrapolated
_FIRST_OUTPUT = 2**42  # a file number after the data set's


class KernelSpec(Settings):
    flops_per_byte: Annotated[float, Field(ge=0, le=1e12)] = 0.0
    memory_passes: Annotated[float, Field(ge=0, le=1e6)] = 2.0  # one read and one write

    def cost(self, gpu: Gpu) -> tuple[float, str]:
        """Picoseconds for each byte, and the stage that takes them."""
        memory = self.memory_passes * 8 * PS_PER_S / (gpu.memory_bandwidth * gpu.memory_efficiency)
        return max((self.flops_per_byte / (gpu.teraflops * gpu.matmul_efficiency), "gpu"), (memory, "gpu_memory"))


class StreamSpec(WorkloadSpec):
    data: DataSpec
    source: Annotated[str, one_of(["storage", "host", "gpu"])] = "storage"
    passes: Count = 1
    kernel: KernelSpec | None = None
    output_share: Annotated[float, Field(ge=0, le=1e3)] = 0.0  # bytes written for each byte processed
    arrival_rate: Annotated[float, Field(ge=1e-6, le=1e12)] | None = None  # files a second
    simulated_files: Count | None = None

    @property
    def files(self) -> int:
        """Over all passes."""
        return self.data.file_count * self.passes

    def prepare(self, topology: TopologySpec, seed: int) -> Workload:
        storage, data = require_storage(topology, "data"), self.data
        places, node = self.place(self.ranks_or_all(topology), topology, seed), topology.servers(0).node
        if self.source != "storage" and not self.kernel:
            raise InputError(f"kernel: data in {self.source} memory need one; add it, as in `kernel: {{}}`")
        if self.source == "host" and not node.pcie:
            raise InputError("source: the topology's node has no `pcie` to bring data from the host; add it")
        if data.prefetch != DataSpec.model_fields["prefetch"].default:
            raise InputError("data.prefetch: a stream's workers take one file at a time; use more `workers`")
        resident, room = data.file_count * data.file_size, len(places) * node.gpu.memory
        if self.source == "gpu" and resident > room:
            raise InputError(
                f"source: {resident / 1e9:,.0f} GB do not fit the {room / 1e9:,.0f} GB of {len(places)} GPUs; "
                "use more GPUs, or less data and more `passes`"
            )
        workers = len(places) * data.workers
        each = max(data.requests(storage, data.samples_per_file), 1) if self.source == "storage" else 1
        each += requests_for(storage, 0, data.file_size * self.output_share)
        wanted, files = self.simulated_files or MESSAGES_IN_A_RUN // each, self.files
        simulated = min(max(wanted // workers, _FEWEST_ROUNDS) * workers, files) if wanted < files else files
        with located("simulated_files"):
            remedy = "use fewer or smaller files, or fewer ranks or workers"
            require_at_most(simulated * each, MAX_REQUESTS, "requests to simulate", remedy)
        if self.passes > 1 and storage.client_cache and self.source == "storage" and simulated < files:
            raise InputError(
                "passes: with a `client_cache` the first is no guide to the others; raise `simulated_files` to "
                f"{files:,}, or run one pass with and one without `data.warm_cache`"
            )
        return Stream(places, self, simulated)


@dataclass
class Stream(Workload):
    places: np.ndarray
    spec: StreamSpec
    simulated: int  # files
    _begun: int = 0
    _done: int = 0

    @property
    def rough_bytes(self) -> float:
        return self.simulated * self.spec.data.file_size * (1 + self.spec.output_share)

    @property
    def is_extrapolated(self) -> bool:
        return self.simulated < self.spec.files

    def progress(self, network: Network) -> float:
        return self._done / self.simulated

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        spec, env, seed = self.spec, network.env, network.model.spec.seed
        self._client = client = Client(network, self.simulated)
        self._workers, self._arrivals = len(self.places) * spec.data.workers, generator(seed, "arrivals")
        self._last_arrival = float(env.now)
        self._gpu_free = dict.fromkeys(self.places.tolist(), 0.0)
        self._start = self._steady_from = Reading(client)
        self._steady: Stretch | None = None
        data = DataSet(spec.data, seed)
        workers = [Worker(data, client, place) for _ in range(spec.data.workers) for place in self.places.tolist()]
        yield env.all_of([env.process(self._work(worker)) for worker in workers])
        return self._outcome(network, int(env.now) - self._start.time)

    @property
    def _steady_files(self) -> range:
        """After the first few rounds of all workers, and before any runs out of work."""
        rounds = self.simulated // self._workers
        return range(max(rounds // 5, 3) * self._workers, (rounds - 1) * self._workers)

    def _work(self, worker: Worker) -> Process:
        spec, client, place = self.spec, self._client, worker.place
        while self._begun < self.simulated:
            number, self._begun = self._begun, self._begun + 1
            if spec.arrival_rate:
                self._last_arrival += self._arrivals.exponential(PS_PER_S / spec.arrival_rate)
                yield from client.work("arrivals", max(self._last_arrival - client.env.now, 0))
            if spec.source == "storage":
                size = yield from worker.load(spec.data.samples_per_file)
            else:
                samples, size = spec.data.samples_per_file, worker.data.size_of(next(worker.data.order))
                yield from worker.decode(samples, size)
                size = spec.data.on_the_gpu(samples, size)
            output = min(round(size * spec.output_share), SIZE.largest)
            if spec.kernel:
                yield from client.copy(place, size * (spec.source != "gpu"))
                yield from self._on_gpu(place, size, spec.kernel)
                yield from client.copy(place, output, to_host=True)
            if output:
                yield from client.write(place, [Extent(_FIRST_OUTPUT + number, 0, output)], opening=True)
            self._count_done()

    def _on_gpu(self, place: int, size: int, kernel: KernelSpec) -> Process:
        gpu, now = self._client.network.servers.node.gpu, self._client.env.now
        per_byte, stage = kernel.cost(gpu)
        duration = (size * per_byte + gpu.kernel_overhead) / self._client.network.gpu_speed(place)
        self._gpu_free[place] = max(self._gpu_free[place], now) + duration
        yield from self._client.work(stage, self._gpu_free[place] - now)
        self._client.moved["gpu_time"] += round(duration)

    def _count_done(self) -> None:
        self._done += 1
        if self.is_extrapolated and self._done == self._steady_files.start:
            self._steady_from = Reading(self._client)
        elif self.is_extrapolated and self._done == self._steady_files.stop:
            self._steady = Stretch(self._client, self._steady_from, self._workers)

    def _outcome(self, network: Network, duration: int) -> Outcome:
        spec, client, notes = self.spec, self._client, []
        stretch = self._steady or Stretch(client, self._start, self._workers)
        total = seconds(duration)
        if self._steady:
            # The files that were timed may be larger or smaller than the mean.
            taken = stretch.moved["read"] + stretch.moved["cached"] or stretch.moved["decoded"]
            relative_size = taken / len(self._steady_files) / spec.data.file_size
            mean_files = len(self._steady_files) * (1 + (relative_size - 1) * stretch.share_by_size)
            total += (spec.files - self.simulated) * seconds(stretch.duration) / mean_files
            notes.append("extrapolated: the first files were simulated, and the rest go at their steady rate")
        busy = min(stretch.moved["gpu_time"] / len(self.places) / stretch.duration, 1.0)
        if spec.kernel:
            stretch.utilisation[spec.kernel.cost(network.servers.node.gpu)[1]] = busy
        stalls = stretch.stalls(total * (1 - busy))
        metrics = {
            "completion_time_s": total,
            "ranks": len(self.places),
            "simulated_share": self.simulated / spec.files,
            "files_per_s": spec.files / total,
            "processed_bytes_per_s": spec.files * spec.data.file_size / total,
            "compute_s": total * busy,
            "exposed_communication_s": stalls["stall_network_s"],
            **{key: value for key, value in stretch.metrics().items() if not key.startswith("gpu")},
            **stalls,
            "gpu_utilisation": busy if spec.kernel else None,
            **totals(client),
            **delivery_metrics(network.engine.meter, duration),
        }
        return Outcome(metrics, network.engine.link_use(), duration, notes)
