"""Synthetic traffic as messages, so that it can run beside other jobs on any engine."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import simpy
from pydantic import Field, field_validator

from netsim.network import Network
from netsim.network.sources import Traffic, destination, prepare_draws
from netsim.support.errors import BadValue
from netsim.support.settings import Size, Time, used_only
from netsim.support.units import NEVER, PS_PER_S, SIZE, seconds
from netsim.topology.spec import TopologySpec
from netsim.workload.delivery import account_metrics
from netsim.workload.synthetic.spec import SyntheticSpec

_FEWEST_MESSAGES = 10  # of each rank, for one more or less to matter little


@dataclass
class Background:
    """A background job. Each rank has one message in flight at a time, so a congested network slows the job."""

    name: str
    network: Network  # as this job sees it
    traffic: Traffic
    size: int  # of a message
    start: int
    stop: int
    _bytes_by_stop: int | None = None

    @property
    def senders(self) -> list[int]:
        """The places that send."""
        return np.flatnonzero(self.traffic.sources["count"]).tolist()

    def interval(self, src: int) -> int:
        """Return the time from one message of a place to the next, if the network keeps up."""
        bandwidth = int(self.network.fabric.bandwidth[self.network.servers.nic_of(src)])
        bandwidth *= self.network.servers.wiring.stripes
        return max(round(self.size * 8 * PS_PER_S / bandwidth / self.traffic.offers[0].load), 1)

    def run(self, on_message: Callable[[], None]) -> Generator[simpy.Event, Any, None]:
        """Send from `start` to `stop`, as a SimPy process, and call `on_message` after each message."""
        env = self.network.env
        prepare_draws(self.traffic)
        yield env.timeout(self.start)
        for src in self.senders:
            env.process(self._keep_sending(src, on_message))
        if self.stop != NEVER:
            yield env.timeout(self.stop - self.start)
            self._bytes_by_stop = self.figures()["bytes_delivered"]

    def figures(self) -> dict[str, Any]:
        """Return its metrics so far. What arrives after `stop` counts in its bytes, and not in its throughput."""
        (accounts, histograms), (job, _) = self.network.counters().by_account, self.network.job_and_class
        figures = account_metrics(accounts[job], histograms[job], self._sending_time)
        if self._bytes_by_stop is not None:
            figures["throughput_bytes_per_s"] = self._bytes_by_stop / seconds(self._sending_time)
        return figures

    def warnings(self) -> list[str]:
        """Warn if the job sent too few messages to offer its load accurately."""
        if not self._sending_time:
            return ["it sent nothing, since the other jobs had ended by its `start`"]
        interval = max(map(self.interval, self.senders))
        if self._sending_time >= _FEWEST_MESSAGES * interval:
            return []
        return [
            f"each rank had time for {self._sending_time / interval:.2g} messages of {SIZE.format(self.size)}, so the "
            "load that it really offered may be far from `load`; lower its `message_size`"
        ]

    @property
    def _sending_time(self) -> int:
        return max(min(self.stop, self.network.now) - self.start, 0)

    def _keep_sending(self, src: int, on_message: Callable[[], None]) -> Generator[simpy.Event, Any, None]:
        network, traffic, interval = self.network, self.traffic, self.interval(src)
        # Sources start spread over one interval, or all would send at the same moments.
        yield network.env.timeout(int(np.random.default_rng([traffic.offers[0].seed, src]).integers(interval)))
        while network.now < self.stop:
            yield network.send(src, int(destination(traffic, src)), self.size) & network.env.timeout(interval)
            traffic.sources[src].created += 1
            on_message()


class BackgroundSpec(SyntheticSpec):
    """The settings of synthetic traffic as a job. Beside other kinds of job, it is sent as messages between GPUs."""

    message_size: Annotated[Size, Field(gt=0)] = used_only(SIZE.parse("4MiB"), "beside jobs that are not synthetic")
    stop: Time | None = None

    @field_validator("load")
    @classmethod
    def _is_given(cls, load: float | str) -> float:
        if isinstance(load, str):
            raise BadValue(f"`{load}` is found only for a lone synthetic workload, and not for a job; give a number")
        return load

    def needs_accounts(self) -> bool:
        return True

    def capacity(self, topology: TopologySpec) -> int:
        return topology.places

    def places_in_a_node(self, topology: TopologySpec) -> int:
        return topology.servers(0).node.gpus
