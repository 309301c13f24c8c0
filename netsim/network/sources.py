"""Open-loop sources: when each packet is created, and where it goes. Both packet-level engines call this code.

If the NIC has one queue, a source holds only its next packet, so saturation takes no extra memory. With several queues,
all of a source's packets wait in the NIC, since a later packet may pass an earlier one.
"""

import math
from typing import NamedTuple

import numpy as np

from netsim.routing.draws import ARRIVAL, DESTINATION, HOTSPOT, draw, draw_with, fraction, key_of
from netsim.support.compiled import Record, Records, inlined, kernel, record_type, records
from netsim.support.units import MAX_TIME, NEVER

ARRIVALS = ("bernoulli", "poisson", "periodic")
_BERNOULLI, _POISSON = 0, 1
NO_SKIP = 2**31 - 1

SOURCE = record_type(
    next_time="i8",  # when its next packet is, or was, created
    created="i8",  # how many packets came before the next one
    slot="i8",  # a packet's time on its link
    arrival_key="i8",  # of its draws of times
    destination_key="i8",
    first="i4",  # the index in `destinations` of its first destination
    count="i4",  # the number of destinations, from which each packet draws one
    skip="i4",  # the index of its own endpoint among them, which is stepped over, or NO_SKIP
    endpoint="i4",
    job="i4",
    waiting="i4",  # its packets in the NIC's queues
)
# What all sources of one job share.
OFFER = record_type(
    load="f8",
    log_idle="f8",  # the logarithm of the chance that a slot has no packet
    seed="i8",
    start="i8",
    stop="i8",  # from this time on, no packet is created
    abandon="i8",  # from this time on, packets that have not left are dropped
    hotspot_share="f8",
    hotspot="i4",
    arrivals="i2",
    account="i2",
)


class Traffic(NamedTuple):
    """The open-loop sources of all jobs. A job has a source at every endpoint, silent if it has no destinations."""

    sources: Records  # job by job
    destinations: np.ndarray
    offers: Records  # by job


def traffic_of_one_job(sources: Records, destinations: np.ndarray, **offer: float) -> Traffic:
    """Return the traffic of sources at the endpoints from 0 on. `offer` has fields of OFFER."""
    sources["endpoint"] = np.arange(len(sources))
    return Traffic(sources, destinations.astype(np.int32), records(1, OFFER, stop=NEVER, abandon=NEVER, **offer))


def silence(endpoints: int) -> Traffic:
    """Return traffic that has no packets."""
    return traffic_of_one_job(records(endpoints, SOURCE, next_time=NEVER), np.zeros(0), load=1)


def started(jobs: list[Traffic], packet_time: np.ndarray, now: int) -> Traffic:
    """Join the traffic of some jobs, and draw each source's first packet. `packet_time` is by endpoint."""
    sources = records((len(jobs), len(packet_time)), SOURCE)
    listed = 0
    for number, (own, job) in enumerate(zip(sources, jobs, strict=True)):
        own[: len(job.sources)] = job.sources
        own["first"] += listed
        own["skip"][own["skip"] != NO_SKIP] += listed
        own["job"], own["endpoint"], own["slot"] = number, np.arange(len(own)), packet_time
        listed += len(job.destinations)
    offers = np.concatenate([job.offers for job in jobs], dtype=OFFER)
    traffic = Traffic(sources.ravel(), np.concatenate([job.destinations for job in jobs]), offers)
    _start_sources(traffic, now)
    return traffic


def fall_silent(traffic: Traffic, now: int) -> None:
    """Stop sources that are running, and drop the packets that they have not sent."""
    traffic.sources["next_time"] = NEVER
    traffic.offers["abandon"] = np.minimum(traffic.offers["abandon"], now)


@inlined
def destination(traffic: Traffic, index: int) -> int:
    """Return the destination of a source's next packet."""
    source = traffic.sources[index]
    offer, src = traffic.offers[source.job], int(source.endpoint)
    if offer.hotspot_share > 0 and src != offer.hotspot:  # noqa: SIM102
        if fraction(draw(offer.seed, HOTSPOT, src, source.created, 0)) < offer.hotspot_share:
            return offer.hotspot
    listed = source.first + draw_with(source.destination_key, source.created) % int(source.count)
    return traffic.destinations[listed + 1 if listed >= source.skip else listed]


@inlined
def _gap(offer: Record, source: Record) -> int:
    """Draw the time until a source's next packet."""
    mean = source.slot / offer.load
    chance = fraction(draw_with(source.arrival_key, source.created))
    if offer.arrivals == _POISSON:
        return int(min(-math.log(chance) * mean, MAX_TIME))
    if offer.arrivals != _BERNOULLI:
        return int(min(mean * chance if source.created == 0 else mean, MAX_TIME))
    empty_slots = math.log(chance) / offer.log_idle
    return (int(min(empty_slots, MAX_TIME / source.slot)) + (source.created > 0)) * source.slot


@inlined
def _wait_for_next(traffic: Traffic, source: Record) -> None:
    offer = traffic.offers[source.job]
    source.next_time += _gap(offer, source)
    if source.next_time >= offer.stop:
        source.next_time = NEVER


@inlined
def take_packet(traffic: Traffic, index: int) -> None:
    """Move a source on to its next packet."""
    source = traffic.sources[index]
    source.created += 1
    _wait_for_next(traffic, source)


@inlined
def next_source(traffic: Traffic, endpoint: int, queues: int, now: int) -> tuple[int, int]:
    """Return the source at an endpoint whose packet the NIC takes next, and that packet's creation time.

    With one queue, a second packet of a source could not pass its first, so it stays with the source.
    """
    first, earliest = endpoint, NEVER
    for index in range(endpoint, len(traffic.sources), len(traffic.sources) // len(traffic.offers)):
        source = traffic.sources[index]
        is_live = now < traffic.offers[source.job].abandon
        if is_live and source.next_time < earliest and (queues > 1 or not source.waiting):
            first, earliest = index, source.next_time
    return first, earliest


@kernel
def prepare_draws(traffic: Traffic) -> None:
    """Work out the parts of the sources' draws that are the same for every packet. The seeds must be final."""
    for offer in traffic.offers:
        offer.log_idle = -math.inf if offer.load >= 1 else math.log1p(-offer.load)
    for source in traffic.sources:
        seed, endpoint = traffic.offers[source.job].seed, int(source.endpoint)
        source.arrival_key = key_of(seed, ARRIVAL, endpoint, 0)
        source.destination_key = key_of(seed, DESTINATION, endpoint, 0)


@kernel
def _start_sources(traffic: Traffic, now: int) -> None:
    prepare_draws(traffic)
    for source in traffic.sources:
        source.next_time = now + traffic.offers[source.job].start if source.count else NEVER
        if source.count:
            _wait_for_next(traffic, source)


@kernel
def _skip_to(traffic: Traffic, time: int) -> None:
    for index in range(len(traffic.sources)):
        while traffic.sources[index].next_time < time:
            take_packet(traffic, index)


def created_before(traffic: Traffic, time: int, job: int = 0) -> int:
    """Count a job's packets that are created before a time, sent or not. Its sources must not have passed that time."""
    ahead = traffic._replace(sources=traffic.sources[traffic.sources["job"] == job])
    _skip_to(ahead, time)
    return int(ahead.sources["created"].sum())
