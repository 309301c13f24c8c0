"""The hops of relayed streams across their nodes, as streams of their own for the engines that have packets.

A relay passes data on as it comes, so the hop runs beside its stream, and the stream's gates wait for both.
"""

from dataclasses import replace

import numpy as np

from netsim.network.packets import RELAY_CHANNEL
from netsim.network.schedule import NO_STREAM
from netsim.network.streams import StreamSet
from netsim.topology.wiring import NOT_RELAYED, Wiring, relay_of


def with_relay_hops(stream_set: StreamSet, wiring: Wiring) -> StreamSet:
    """Return a set in which each relayed stream has its hops right behind it."""
    given = stream_set.streams
    hops_first, hops_last = given["relayed_from"] != NOT_RELAYED, given["relayed_to"] != NOT_RELAYED
    copies = 1 + hops_first.astype(np.int64) + hops_last
    if not (copies > 1).any():
        return stream_set
    place = np.append(0, np.cumsum(copies))
    streams, gates = np.repeat(given, copies), stream_set.gates.copy()
    for name in ("follows", "leads"):
        streams[name] = np.append(place[:-1], NO_STREAM)[streams[name]]
    first, last = place[:-1][hops_first] + 1, place[1:][hops_last] - 1
    streams["src"][first], streams["dst"][first] = (
        streams["relayed_from"][first],
        relay_of(wiring, streams["src"][first].astype(np.int64)),
    )
    streams["src"][last], streams["dst"][last] = (
        relay_of(wiring, streams["dst"][last].astype(np.int64)),
        streams["relayed_to"][last],
    )

    hops = np.append(first, last)
    one_message = {"parts": 1, "count": 1, "first_part": 0, "lag": 0, "follows": NO_STREAM, "leads": NO_STREAM}
    for name, value in {**one_message, "channel": RELAY_CHANNEL, "bytes": streams["total_bytes"][hops]}.items():
        streams[name][hops] = value
    np.add.at(gates["pending"], np.append(streams["sender_gate"][hops], streams["receiver_gate"][hops]), 1)
    gates["streams"] = place[gates["first_stream"] + gates["streams"]] - place[gates["first_stream"]]
    gates["first_stream"] = place[gates["first_stream"]]
    return replace(stream_set, streams=streams, gates=gates)
