import pytest
from helpers import switch, write_yaml

from netsim import InputError, catalogue
from netsim.experiment.execution.plan import make_plan

PLAIN = """\
topology: {kind: fat_tree, radix: 12, levels: 2, bandwidth: 400Gb/s, oversubscription: 2}
workload: {kind: synthetic, load: 0.1}
"""


def plan(tmp_path, text, **overrides):
    (tmp_path / "study.yaml").write_text(text, encoding="utf-8", newline="")
    return make_plan(tmp_path / "study.yaml", overrides)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("0.1", "1e-1").replace("400Gb/s", "400 Gbps"),
        PLAIN.replace("oversubscription: 2", "oversubscription: 2:1").replace("12", "012"),
        PLAIN.replace("fat_tree", "Fat-Tree") + "routing: Adaptive\nseed: 1\nengine: packet\npacket_size: 4096\n",
    ],
)
def test_the_same_experiment_however_it_is_typed(tmp_path, text):
    assert plan(tmp_path, text).runs[0].id == plan(tmp_path, PLAIN).runs[0].id


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))
HUNDRED = list(range(1, 101))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "routng: ecmp", "routng: unknown key; did you mean 'routing'"),
        (PLAIN.replace("radix", "radx"), "topology.radx: unknown key; did you mean 'radix'"),
        (PLAIN + "sweep: {workload.lode: [1]}", "workload.lode: unknown key; did you mean 'load'"),
        (PLAIN + "cases: {a: {seeed: 1}}", "cases.a: seeed: unknown key; did you mean 'seed'"),
        (PLAIN + "routing: adaptiv", "routing.kind: .*did you mean 'adaptive'"),
        (PLAIN + "routing: {kind: ecmp, threshold: 1}", "routing.threshold: only `adaptive`"),
        (PLAIN + "seed: 1\nseed: 2", "line 4: duplicate key 'seed', first on line 3"),
        (PLAIN.replace("400Gb/s", "400"), "topology.bandwidth: 400 has no unit; write a rate like 400Gb/s"),
        (PLAIN.replace("400Gb/s", "400ns"), "topology.bandwidth: 'ns' is not a unit of rate"),
        (PLAIN.replace("0.1", "1.5"), "workload.load: .*at most 1"),
        (PLAIN.replace("0.1", "0.1, ranks: 97"), "workload.ranks: 97 ranks do not fit"),
        (PLAIN.replace("0.1", "0.1, duration: 100h"), "workload: .* packets is past the limit"),
        (PLAIN + "topology.switch.buffer: 1KiB", "topology.switch.buffer: 1KiB cannot hold one packet"),
        (PLAIN + "sweep: {topology.endpoints: [998, 999]}", r"at most 96 endpoints.*topology.endpoints = 998"),
        (PLAIN + "sweep: {seed: 3}", "sweep.seed: expected a list"),
        (PLAIN + "sweep: {'seed, routing': [1]}", "list of 2 values"),
        (PLAIN + f"sweep: {{seed: {HUNDRED}, packet_size: {HUNDRED}, header_size: {HUNDRED}}}", "1,000,000 runs"),
        (PLAIN + "cases: {a: {workload: {load: 0.2}}}", "workload.kind: .*a dotted key changes one setting"),
        (PLAIN + "routing: gone.py:route", "gone.py does not exist"),
        ("topology: dragonfly-73\nworkload: uniform", "topology: .*did you mean 'dragonfly-72'"),
        ("topology: dragonfly-72", "workload: this key is required"),
        (PLAIN + "seed: [1", "line 3: not valid YAML"),
        ("", "holds no settings"),
        (BOMB, "after expanding aliases is past the limit"),
        ("a: &a [*a]", "alias to itself"),
        ("a: " + "[" * 5000, "levels of nesting"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_names_the_file_the_key_and_the_remedy(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"study\.yaml: .*{message}"):
        plan(tmp_path, text)


def test_cases_sweeps_and_zipped_keys_multiply_out(tmp_path):
    text = PLAIN + (
        "cases:\n  no: {sweep: {seed: [7]}}\n  small: {topology: dragonfly-72, sweep: {topology.groups: [2, 3]}}\n"
        "sweep:\n  seed: [1, 2]\n  'routing, workload.load': [[ecmp, 0.2], [spray, 0.3]]\n"
    )
    runs = plan(tmp_path, text).runs
    assert [run.case for run in runs] == ["no"] * 2 + ["small"] * 8
    assert {(run.spec.routing.kind, run.spec.workload.load) for run in runs} == {("ecmp", 0.2), ("spray", 0.3)}
    assert {(run.spec.seed, run.spec.topology.places) for run in runs} == {(7, 96), (1, 16), (1, 24), (2, 16), (2, 24)}


def test_dotted_keys_apply_after_swept_sections_and_names(tmp_path):
    text = "workload: uniform\ntopology.bandwidth: 100Gb/s\nsweep: {topology: [dragonfly-72, fat-tree-72]}"
    found = [(run.spec.topology.kind, run.spec.topology.bandwidth) for run in plan(tmp_path, text).runs]
    assert found == [("dragonfly", 10**11), ("fat_tree", 10**11)]


def test_an_override_pins_a_swept_key_or_sweeps_a_new_one(tmp_path):
    text = PLAIN + "sweep: {workload.load: [0.1, 0.2, 0.3]}"
    runs = plan(tmp_path, text, **{"workload.load": 0.7, "sweep.seed": [4, 5]}).runs
    assert [(run.spec.workload.load, run.swept) for run in runs] == [(0.7, {"seed": 4}), (0.7, {"seed": 5})]


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "a" / "b" / "m.csv").write_text("src,dst,size\n0,1,5\n")
    write_yaml(tmp_path / "a" / "b" / "load.yaml", {"kind": "messages", "path": "m.csv"})
    path = write_yaml(tmp_path / "a" / "study.yaml", {"topology": switch(2), "workload": "b/load.yaml"})
    assert make_plan(path).runs[0].spec.workload.path == tmp_path / "a" / "b" / "m.csv"


@pytest.mark.slow
@pytest.mark.parametrize("name", catalogue.entries("experiments"))
def test_resolved_settings_of_catalogue_experiments_are_the_same_run(name):
    runs = make_plan(name).runs
    for run in (runs[0], runs[-1]):
        assert make_plan(run.spec.resolved()).runs[0].id == run.id


@pytest.mark.parametrize("name", catalogue.entries("topologies"))
def test_catalogue_topologies_are_valid(name):
    assert make_plan({"topology": name, "workload": "uniform"}).runs[0].spec.topology.places > 1


@pytest.mark.parametrize("name", catalogue.entries("workloads"))
def test_catalogue_workloads_are_valid(name):
    storage = {"topology.storage": "lustre", "topology.storage.placement": "separate"}  # so that it displaces no GPUs
    assert len(make_plan({"topology": "dgx-superpod-h100", **storage, "workload": name}).runs) == 1


def test_a_case_that_spells_a_key_out_beats_a_dotted_key_above_it(tmp_path):
    text = (
        PLAIN
        + "workload.load: 0.2\ncases: {a: {}, b: {workload: {kind: synthetic, load: 0.7}}, c: {workload: uniform}}"
    )
    assert [run.spec.workload.load for run in plan(tmp_path, text).runs] == [0.2, 0.7, 0.2]


@pytest.mark.parametrize("key", ["cases.a.routing", "sweeps.seed", "names", "load"])
def test_no_override_is_dropped_silently(tmp_path, key):
    with pytest.raises(InputError, match=f"--set: {key}: unknown key"):
        plan(tmp_path, PLAIN, **{key: 1})
