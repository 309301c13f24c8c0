"""A switch has two processes for each of its ports: one receives and routes, and the other sends."""

import operator

import simpy

from netsim.engines.simpy.buffers import Arbitration, InputQueues, OutputQueues
from netsim.engines.simpy.link import Link
from netsim.engines.simpy.wakeup import Process
from netsim.network.instant import FORWARD, at
from netsim.network.meter import change_depth
from netsim.network.model import Model
from netsim.network.spec import buffer_of
from netsim.routing.deadlock import change_channel
from netsim.routing.hop import Hop, target_switch
from netsim.routing.policies.table import checked_port
from netsim.routing.route import route, routing_failure
from netsim.support.compiled import Record, Records
from netsim.support.errors import RunError


class Switch:
    """A switch. Making one starts the processes of its ports."""

    def __init__(
        self,
        env: simpy.Environment,
        model: Model,
        node: int,
        links: list[Link],
        loads: Records,
        arbitration: Arbitration,
    ) -> None:
        self.env = env
        self.model = model
        self.routes = model.routes
        self.node = node
        self.links = links  # every link of the network, by sending port
        self.loads = loads
        self.arbitration = arbitration
        organisation = InputQueues if buffer_of(model.fabric.switch).queues_at_input else OutputQueues
        self.buffer = organisation(env, links, arbitration, model.routes.seed)
        self.packet_hops = 0
        for port in range(model.fabric.first_port[node], model.fabric.first_port[node + 1]):
            env.process(self.input_port(self._link_into(port)))
            env.process(self.output_port(links[port]))

    def input_port(self, link: Link) -> Process:
        """Wait for a packet, choose its output, and queue it."""
        while True:
            packet = yield from link.receive()
            packet.out_port = self._route(packet, link.stage)
            out = self.links[packet.out_port]
            # Cut-through to a faster link must wait, or the packet's tail would leave before it has arrived.
            lag = link.time_for(packet.bytes) - out.time_for(packet.bytes)
            if lag > 0:
                yield at(self.env, int(self.env.now) + lag, FORWARD + link.far_port)
            self._begin_waiting(packet)
            self.buffer.put(packet)

    def _begin_waiting(self, packet: Record) -> None:
        """Count a packet towards its output's load, and wake that output."""
        out = self.links[packet.out_port]
        if out.load.queued_time == 0:
            out.waiting_since = int(self.env.now)
            # To routing, a port that is idle from before now is stalled, and this port has not had its turn yet.
            out.load.busy_until = max(int(out.load.busy_until), out.waiting_since)
        out.load.queued_time += out.time_for(packet.bytes)
        change_depth(out.depth, packet.bytes, int(self.env.now))
        packet.time = self.env.now
        out.sender.notify()

    def output_port(self, link: Link) -> Process:
        """Wait until some packet can go, choose one, and send it."""
        while True:
            packet = self.buffer.take(link.port)
            if packet is None:
                yield from link.sender.wait()
                continue
            in_port = int(packet.in_port)
            self._link_into(in_port).flow_control.on_depart(packet)
            link.load.queued_time -= link.time_for(packet.bytes)
            change_depth(link.depth, -packet.bytes, int(self.env.now))
            self.arbitration.on_send(link.port, packet)
            packet.hops += 1
            self.packet_hops += 1
            yield from link.send(packet)
            self.buffer.on_sent(in_port)

    def _link_into(self, port: int) -> Link:
        return self.links[self.links[port].far_port]

    def _route(self, packet: Record, in_stage: int) -> int:
        """Return the port by which a packet leaves."""
        return self._checked(
            self._ask_routing(Hop(self.routes, self.loads, self.node, packet, int(self.env.now)), in_stage)
        )

    def _ask_routing(self, hop: Hop, in_stage: int) -> int:
        """Return a port, or a negative number for a failure. A user's own routing runs here as plain Python."""
        if not self.model.users_routing or target_switch(hop) == self.node:
            return route(hop, in_stage)
        try:
            port = operator.index(self.model.users_routing(hop))
        except Exception as error:
            raise RunError(f"the routing function raised {type(error).__name__}: {error}") from error
        return change_channel(hop, checked_port(hop, port), in_stage)

    def _checked(self, port: int) -> int:
        if port < 0:
            raise routing_failure(port, self.routes, self.model.fabric.names[self.node])
        return port
