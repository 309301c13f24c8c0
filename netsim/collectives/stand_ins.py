"""Streams between ranks that stand in for those through reducing switches, which the engines do not have.

A switch that reduces takes one copy from each member and returns one. If each member sends that much to the next, every
link of the members carries the same load. In a tree, so does one uplink of each leaf, as the reduction's tree would.
"""

import numpy as np

from netsim.network.schedule import Schedule, streams
from netsim.support.compiled import Records


def with_stand_ins(schedule: Schedule) -> Schedule:
    """Return a schedule among the real ranks alone. Its stages run at once, as they do in NCCL's pipeline."""
    given = schedule.streams
    switch = np.maximum(given["src"], given["dst"])
    is_real = switch < schedule.ranks
    real = given[is_real]
    real["phase"], real["follows"] = 0, np.append(np.cumsum(is_real) - 1, -1)[real["follows"]]
    order = np.flatnonzero(~is_real)[np.argsort(switch[~is_real], kind="stable")]
    by_switch = np.split(given[order], np.flatnonzero(np.diff(switch[order])) + 1)
    return Schedule.of(
        schedule.ranks, real, *(_round_the_members(own, schedule.ranks) for own in by_switch if own["bytes"].any())
    )


def _round_the_members(own: Records, ranks: int) -> Records:
    """Return what stands in for one switch. Empty messages to one member and back make all wait for the slowest."""
    sent = own[own["src"] < ranks]
    members, first, which = np.unique(sent["src"], return_index=True, return_inverse=True)
    sizes = np.zeros(len(members), np.int64)
    np.add.at(sizes, which, sent["bytes"])
    members, sizes, channel = members[np.argsort(first)], sizes[np.argsort(first)], sent["channel"][0]
    leader = np.full(len(members) - 1, members[0])
    pieces = [
        streams(members, np.roll(members, -1), sizes, channel=channel),
        streams(members[1:], leader, 0, channel=channel, phase=1),
        streams(leader, members[1:], 0, channel=channel, phase=2),
    ]
    return np.concatenate(pieces, dtype=own.dtype)
