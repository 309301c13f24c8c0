"""A point of a latency curve runs until it is precise, and netsim finds the load at which a network saturates."""

import numpy as np
import pytest
from helpers import idle_time, run, run_one, switch, synthetic, to_the_first, warnings_of

import netsim
from netsim import InputError
from netsim.experiment.execution import settling
from netsim.experiment.execution.plan import make_plan

PACKET_TIME_S = 4096 * 8 / 400e9


def duration_of(results, row=0):
    return netsim.picoseconds(results.settings(row)["workload"]["duration"])


def latency_in_one_switch(ports, load):
    """An output-queued switch's mean wait, from Karol, Hluchyj and Morgan (1987), equation 21."""
    return idle_time(4096, 1) / 1e12 + (ports - 1) / ports * load / (2 * (1 - load)) * PACKET_TIME_S


@pytest.mark.parametrize("precision", [0.01, 0.04])
def test_a_point_is_as_precise_as_was_asked_and_its_interval_says_so(precision):
    workload = synthetic("uniform", 0.9, include_self=True, precision=precision)
    table = run(switch(8), workload, sweep={"seed": list(range(10))}).table
    errors = (table["latency_mean_s"] / latency_in_one_switch(8, 0.9) - 1).abs()
    assert (table["latency_mean_s_ci95"] <= precision * table["latency_mean_s"]).all()
    assert (errors <= precision).sum() >= 9
    assert not any("precision" in text or "lengthens" in text for texts in table["warnings"] for text in texts)


def test_a_large_network_needs_a_shorter_window_and_a_busy_one_a_longer():
    large, busy = run(switch(1024), synthetic("uniform", 0.5)), run(switch(8), synthetic("uniform", 0.9))
    assert duration_of(large) < netsim.picoseconds("30us") < netsim.picoseconds("200us") < duration_of(busy)
    assert large.table["latency_mean_s"][0] == pytest.approx(latency_in_one_switch(1023, 0.5), rel=0.005)


def test_a_given_duration_is_kept_and_overrules_the_precision():
    results = run(switch(8), synthetic("uniform", 0.9, duration="50us", precision="1%"))
    assert duration_of(results) == netsim.picoseconds("50us")
    assert "workload.precision has no effect" in warnings_of(results.records()[0])


def test_each_job_is_measured_precisely():
    jobs = [synthetic("uniform", load, ranks=4, name=name) for name, load in (("light", 0.2), ("busy", 0.9))]
    record = run_one(switch(8), {"kind": "jobs", "jobs": jobs})
    assert 0 < record["busy_latency_mean_s_ci95"] <= 0.02 * record["busy_latency_mean_s"]


def test_the_plot_of_one_seed_shows_each_runs_own_interval():
    results = run(switch(8), synthetic("uniform", 0.5), sweep={"workload.load": [0.3, 0.8]})
    (bars,) = results.plot().collections
    shares = [np.ptp(bar[:, 1]) / 2 / bar[:, 1].mean() for bar in bars.get_segments()]
    assert shares == pytest.approx(list(results.table["latency_mean_s_ci95"] / results.table["latency_mean_s"]))


@pytest.mark.parametrize(
    ("topology", "pattern", "more", "expected"),
    [
        (switch(4), "shift", {}, 1),
        (switch(5), to_the_first, {}, 1 / 4),
        (switch(16), "hotspot", {"hotspot_share": 0.3}, 1 / (15 * 0.3 + 0.7)),  # far below what it accepts at full load
        (switch(2, switch={"queueing": "fifo"}), "uniform", {"include_self": True}, 0.75),  # Karol and others, table I
    ],
)
def test_the_saturation_load_is_that_which_fills_the_bottleneck(topology, pattern, more, expected):
    results = run(topology, synthetic(pattern, "saturation", **more))
    (record,), (again,) = results.records(), netsim.run(results.settings(0), quiet=True).records()
    assert record["saturation_load"] == pytest.approx(expected, rel=0.04)
    assert (again["offered_load"], again["saturated"]) == (record["saturation_load"], False)


def test_a_saturation_load_joins_the_curve_of_the_loads_that_were_given():
    results = run(switch(5), synthetic(to_the_first, 0.1), sweep={"workload.load": [0.1, "Saturation", 0.2]})
    assert results.table["latency_mean_s"].isna().tolist() == [False, True, False]
    drawn = max((line.get_xdata() for line in results.plot("accepted_load").lines), key=len)
    assert sorted(drawn) == [0.1, 0.2, results.table["saturation_load"][1]]


def test_a_job_cannot_ask_for_its_saturation_load():
    with pytest.raises(InputError, match="only for a lone synthetic workload"):
        run(switch(4), {"kind": "jobs", "jobs": [synthetic("uniform", "saturation")]})


def test_a_network_that_changes_has_no_saturation_load():
    with pytest.raises(InputError, match="needs a network that does not change"):
        run(switch(4), synthetic("uniform", "saturation"), faults={"switches": ["switch"], "speed": 0.5, "at": "1ms"})


@pytest.mark.parametrize(
    ("topology", "precision", "more"),
    [(switch(4), 0.2, {}), (switch(4, latency="100us"), 0.04, {}), (switch(4), 0.04, {"link_loss": 1e-4})],
)
def test_a_coarse_precision_long_links_and_rare_losses_leave_the_saturation_load(topology, precision, more):
    record = run_one(topology, synthetic(to_the_first, "saturation", precision=precision), **more)
    assert record["saturation_load"] == pytest.approx(1 / 3, rel=precision + 0.02)


def test_the_estimate_of_a_search_grows_with_its_precision():
    experiment = {"topology": switch(4), "workload": synthetic("uniform", "saturation")}
    coarse, fine = make_plan(experiment | {"sweep": {"workload.precision": [0.02, 0.002]}}).runs
    assert fine.rough_seconds == pytest.approx(100 * coarse.rough_seconds, rel=0.01)


@pytest.mark.parametrize(("lengths", "is_told"), [({}, True), ({"duration": "100us"}, False)])
def test_a_precision_that_a_fault_leaves_no_time_for_is_told(lengths, is_told):
    faults = {"switches": ["switch"], "speed": 0.99, "at": "150us"}
    record = run_one(switch(8), synthetic("uniform", 0.9, **lengths), faults=faults)
    assert ("mean latency is not known to the 2% of `precision`" in warnings_of(record)) == is_told


def test_a_saturated_network_gets_the_whole_first_duration_however_large(monkeypatch):
    monkeypatch.setattr(settling, "MAX_PACKETS", 5000)
    assert duration_of(run(switch(512), synthetic("hotspot", 0.9))) == netsim.picoseconds("100us")
