"""The packet engine against curves measured with BookSim 2; docs/validation.md discusses the differences."""

import pytest
from helpers import run_one

from benchmarks.accuracy.booksim_cases import CYCLE_S, SATURATION_TOLERANCES, curves, experiment, point_on_curve

CURVES = curves()
OVERLOADED = [key for key, curve in CURVES.items() if curve["offered"].iloc[-1] == 1]
OBLIVIOUS = [key for key in CURVES if key[1] != "ugal"]
UGAL = [key for key in CURVES if key[1] == "ugal"]


def short_run(key, load):
    network, routing, pattern, switch = key
    cycles = 1000 if network == "dragonfly1056" else 4000
    return run_one(**experiment(network, switch, pattern, load, cycles, cycles, routing))


def near_the_knee(key):
    curve, share = CURVES[key], 0.8 if key[0] == "torus8x8" else 0.9
    return curve[curve["offered"] <= share * curve["accepted"].iloc[-1]].iloc[-1]


@pytest.mark.slow
@pytest.mark.parametrize("key", OVERLOADED, ids="-".join)
def test_every_network_saturates_within_its_published_distance_of_booksim(key):
    accepted = run_one(**point_on_curve(key, 1.0))["accepted_load"]
    assert accepted == pytest.approx(CURVES[key]["accepted"].iloc[-1], rel=SATURATION_TOLERANCES[key])


@pytest.mark.parametrize("key", OBLIVIOUS, ids="-".join)
def test_latency_near_the_knee_matches_booksim(key):
    point = near_the_knee(key)
    assert short_run(key, point["offered"])["latency_mean_s"] / CYCLE_S == pytest.approx(point["latency"], rel=0.05)


@pytest.mark.parametrize("switch", ["iq", "oq"])
def test_ugal_keeps_uniform_traffic_as_quick_as_booksims_minimal_routing(switch):
    point = near_the_knee(("dragonfly72", "minimal", "uniform", switch))
    record = short_run(("dragonfly72", "ugal", "uniform", switch), point["offered"])
    assert record["latency_mean_s"] / CYCLE_S == pytest.approx(point["latency"], rel=0.02)


@pytest.mark.parametrize("key", [key for key in UGAL if key[2] == "next_group"], ids="-".join)
def test_ugal_carries_booksims_highest_stable_next_group_load_over_as_many_hops(key):
    network, routing, pattern, switch = key
    point = CURVES[key].dropna(subset="latency").iloc[-1]
    record = run_one(**experiment(network, switch, pattern, point["offered"], 3000, 3000, routing))
    assert record["accepted_load"] == pytest.approx(point["offered"], rel=0.015)  # the reference's test of stability
    assert record["hops_mean"] == pytest.approx(point["hops"], rel=0.03)
