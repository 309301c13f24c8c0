"""The JSON Schema takes what netsim takes, and finds mistakes."""

import json
import re

import jsonschema
import pytest
import yaml
from helpers import ROOT, cli

from netsim import catalogue
from netsim.experiment.spec.schema import experiment_schema

VALIDATOR = jsonschema.Draft7Validator(experiment_schema())
IN_DOCS = {
    name: text
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", page.read_text(), re.DOTALL)
    if re.search(r"^workload[:.]", text, re.MULTILINE)
}
EXPERIMENTS = IN_DOCS | {name: path.read_text() for name, path in catalogue.entries("experiments").items()}


def test_the_command_writes_a_valid_schema():
    jsonschema.Draft7Validator.check_schema(json.loads(cli("schema").stdout))


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_of_the_catalogue_and_the_manual_is_valid(name):
    VALIDATOR.validate(yaml.safe_load(EXPERIMENTS[name]))


@pytest.mark.parametrize(
    "text",
    [
        "topolgy: fat-tree-72",
        "engine: fast",
        "routing: adaptve",
        "routing: {kind: adaptve}",
        "workload: {kind: synthetic, pattern: unifrom}",
        "topology: {kind: fat_tree, bandwidth: 400}",
        "topology: {kind: fat_tree, groups: 3}",
        "topology: {kind: fat_tree, radix: many}",
        "topology: {kind: fat_tree, bandwidth: fast}",
        "workload: {kind: training, parallel: {tensor: 0}}",
        "workload: {kind: jobs, jobs: [{kind: collective, sise: 1MB}]}",
        "workload.lod: 0.5",
        "sweep: {technology: [roce, token_ring]}",
        "sweep: {seed: 3}",
        "cases: {one: {routing: adaptive, sede: 1}}",
        "plots: {yscale: cubic}",
    ],
)
def test_a_mistake_is_found(text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))
