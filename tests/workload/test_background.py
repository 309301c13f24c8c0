"""Synthetic traffic as messages, beside jobs of other kinds."""

import pytest
from helpers import run, run_one, switch, synthetic, to_the_first, warnings_of

RATE = 50e9
CLASSES = {"low": {}, "high": {"priority": 1}}


def jobs(*each):
    return {"kind": "jobs", "jobs": list(each)}


def beside_an_incast(**background):
    """A megabyte goes to endpoint 0 from 10 us on, while three other endpoints send there too."""
    message = {"src": 1, "dst": 0, "size": "1MB"}
    front = {"name": "front", "kind": "messages", "placement": [0, 1], "messages": [message], "start": "10us"}
    return jobs(
        front, synthetic(to_the_first, 1, name="back", placement=[0, 2, 3, 4], message_size="64kB") | background
    )


@pytest.mark.parametrize("engine", ["packet", "flow", "simpy"])
@pytest.mark.parametrize("sampling", [{}, {"sample_interval": "10us"}])
def test_a_job_that_priority_starves_for_good_fails_the_run(sampling, engine):
    workload = beside_an_incast(traffic_class="high")
    (record,) = run(switch(5), workload, classes=CLASSES, engine=engine, **sampling).records()
    assert "job 'front' is starved" in record["error"]
    assert "'back' has a higher priority and never stops" in record["error"]


def test_a_job_that_an_arbiter_starves_for_good_fails_the_run():
    (record,) = run(switch(5, switch={"arbiter": lambda contender: -contender.input}), beside_an_incast()).records()
    assert "job 'front' is starved" in record["error"]
    assert "the arbiter" in record["error"]


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_a_starved_job_waits_for_background_traffic_that_stops(engine):
    workload = beside_an_incast(traffic_class="high", stop="1ms")
    workload["jobs"].append(synthetic("shift", 0.5, traffic_class="high", ranks=2, message_size="64kB"))
    record = run_one(switch(7), workload, classes=CLASSES, engine=engine)
    assert record["completion_time_s"] == pytest.approx(1e-3 + 1e6 / RATE, rel=0.01)


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_a_job_gets_what_a_higher_priority_leaves(engine):
    record = run_one(switch(5), beside_an_incast(traffic_class="high", load=0.32), classes=CLASSES, engine=engine)
    assert record["front_time_s"] == pytest.approx(
        1e6 / (RATE * (1 - 3 * 0.32)), rel=0.05 if engine == "flow" else 0.03
    )


LATE_BYTE = {"kind": "messages", "ranks": 2, "messages": [{"src": 0, "dst": 1, "size": 1, "start": "2ms"}]}


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_throughput_is_counted_up_to_the_stop(engine):
    # Eight messages are under way at the stop, which take the receiver's link as long again.
    incast = synthetic(to_the_first, 1, name="back", ranks=9, message_size="1MB", stop="160us")
    record = run_one(switch(11), jobs(LATE_BYTE, incast), engine=engine)
    # On `flow`, a message that ends takes its last bytes out of a queue a little ahead of their turn.
    buffer = 2**17 if engine == "flow" else 0
    assert 0.85 * RATE < record["back_throughput_bytes_per_s"] <= RATE + buffer / 160e-6
    assert record["back_bytes_delivered"] > RATE * 160e-6


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"stop": "50us"}, "back: each rank had time for 0.18 messages of 4MiB"),  # 50 us x 0.3 x RATE / 4 MiB
        ({"start": "3ms"}, "back: it sent nothing"),
        ({"stop": "50us", "message_size": "50kB"}, ""),
    ],
)
def test_too_few_background_messages_are_warned_of(settings, warning):
    record = run_one(switch(4), jobs(LATE_BYTE, synthetic("shift", 0.3, name="back", **settings)), engine="flow")
    assert warning in warnings_of(record)
    assert ("back:" in warnings_of(record)) == bool(warning)
