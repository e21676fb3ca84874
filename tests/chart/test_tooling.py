"""Skaffold and the workflows cannot run here, so their files are checked instead."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.chart.rendering import ROOT, render, run

SKAFFOLD = yaml.safe_load((ROOT / "skaffold.yaml").read_text())


def with_profile(name):
    """Applies the profile's patches, which the schema alone would not look into."""
    config = json.loads(json.dumps(SKAFFOLD))
    (profile,) = [profile for profile in config.pop("profiles") if profile["name"] == name]
    for patch in profile["patches"]:
        *path, last = patch["path"].split("/")[1:]
        parent = config
        for step in path:
            parent = parent[int(step) if step.isdigit() else step]
        assert patch["op"] == "add"
        parent[last] = patch["value"]
    return config


@pytest.mark.skipif("SKAFFOLD_SCHEMA" not in os.environ, reason="Set SKAFFOLD_SCHEMA to Skaffold's v4beta13.json.")
def test_skaffold_yaml_matches_skaffolds_schema():
    path = Path(os.environ["SKAFFOLD_SCHEMA"])
    validator = jsonschema.Draft7Validator(json.loads(path.read_text()))
    for config in (SKAFFOLD, with_profile("dev"), with_profile("load-test")):
        validator.validate(config)
    assert not validator.is_valid(SKAFFOLD | {"deploy": {"helm": {"release": []}}})


@pytest.mark.parametrize("profile", ["dev", "load-test"])
def test_the_chart_takes_each_profiles_values(profile):
    (release,) = with_profile(profile)["deploy"]["helm"]["releases"]
    values = release["setValues"] | dict.fromkeys(release["setValueTemplates"], "built")
    manifests = render({}, *(f"--set={name}={value}" for name, value in values.items()))
    assert manifests.container("worker")["image"] == "built:built"
    forwarded = [forward for each in SKAFFOLD["profiles"] for forward in each.get("portForward", [])]
    for forward in forwarded:
        assert manifests.all("Service")[forward["resourceName"]]["spec"]["ports"][0]["port"] == forward["port"]


def test_the_workflows_pass_actionlint():
    workflows = list((ROOT / ".github/workflows").glob("*.yaml"))
    assert workflows
    assert run("actionlint", *workflows) == ""
