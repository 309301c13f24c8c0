"""Each congestion control against values worked out from its rules."""

import numpy as np
import pytest

from netsim.network.transport.congestion import ACK, NACK, START, TIMER, dcqcn, dcqcn_nic, nscc
from netsim.network.transport.congestion.signal import FLOW, Signal, Tuning
from netsim.support.compiled import records
from netsim.support.units import NEVER

US, LINE = 10**6, 100e9
# 100 Gb/s for 12 us is 150 kB, the network for which NSCC's gains are stated.
TUNING = Tuning(4096, 4160, 12 * US, 0.0, target_delay=9 * US, bandwidth_delay=150_000.0, backs_off=True)._replace(
    recovery_stages=5, gain=1 / 256, additive_increase=40e6, hyper_increase=200e6, min_rate=1e9
)


def started(control, **intervals):
    flow = records(1, FLOW, window=np.inf, rate=LINE, line_rate=LINE, timer=NEVER)[0]

    def tell(kind, now, size=4160, round_trip=12 * US, is_marked=False, is_full=True):
        control.react(Signal(kind, now, flow, TUNING._replace(**intervals), size, round_trip, is_marked, is_full))

    tell(START, 0)
    return flow, tell


def test_the_papers_dcqcn_halves_its_rate_and_recovers_in_five_stages_before_it_probes():
    flow, tell = started(dcqcn, alpha_interval=55 * US, decrease_interval=50 * US, increase_interval=55 * US)
    tell(ACK, US, is_marked=True)
    tell(ACK, 40 * US, is_marked=True)
    assert flow.rate == LINE / 2
    tell(ACK, 51 * US, is_marked=True)
    rates = []
    for _ in range(6):
        tell(TIMER, flow.timer)
        rates.append(flow.rate)
    recovering = [50e9 - 25e9 / 2**stage for stage in range(1, 6)]
    assert rates == pytest.approx([*recovering, (recovering[-1] + 50e9 + 40e6) / 2])


def test_the_nics_dcqcn_cuts_on_its_timer_by_an_alpha_that_has_decayed():
    flow, tell = started(dcqcn_nic, alpha_interval=US, decrease_interval=4 * US, increase_interval=300 * US)
    tell(ACK, US, is_marked=True)
    assert (flow.rate, flow.timer) == (LINE, 5 * US)
    tell(TIMER, flow.timer)
    cut = LINE * (1 - (255 / 256) ** 4 / 2)
    assert (flow.rate, flow.timer) == (pytest.approx(cut), 305 * US)
    tell(TIMER, flow.timer)
    assert flow.rate == pytest.approx((cut + LINE) / 2)


def test_nscc_starts_at_its_ceiling_and_gives_up_a_packet_for_each_trim():
    flow, tell = started(nscc)
    assert flow.window == 225_000
    tell(NACK, US)
    assert flow.window == 225_000 - 4160


@pytest.mark.parametrize(("delay", "gain"), [(3 * US, 4 * 6 / 12), (10 * US, 5)])
def test_nscc_grows_in_proportion_to_the_delay_that_is_to_spare_and_else_by_a_fair_step(delay, gain):
    flow, tell = started(nscc)
    flow.window = 100_000
    tell(ACK, US, size=9 * 4160, round_trip=12 * US + delay)
    assert flow.window == pytest.approx(100_000 + gain * 4096 * 9 * 4160 / 100_000)


def test_nscc_cuts_by_how_far_the_mean_delay_is_over_its_target():
    flow, tell = started(nscc)
    flow.nscc.mean_delay = 12 * US
    tell(ACK, 13 * US, round_trip=24 * US, is_marked=True)
    assert flow.window == pytest.approx(225_000 * (1 - 0.8 * 3 / 12) + 0.15 * 4096)


@pytest.mark.parametrize(("is_full", "ceiling"), [(True, 112_500), (False, 225_000)])
def test_nscc_learns_its_round_trip_from_full_packets_alone(is_full, ceiling):
    flow, tell = started(nscc)
    tell(ACK, US, round_trip=6 * US, is_full=is_full)
    assert flow.window == ceiling
