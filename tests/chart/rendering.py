"""Renders the chart, and reads from the result what a pod would see."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path

import yaml

from seckill_cli.stack.tools import tool

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/seckill"
IMAGE = {"repository": "example.test/seckill"}


class CommandFailed(Exception):
    pass


def run(program, *arguments, stdin=None, timeout_s=120):
    command = [tool(program), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout_s)
    if done.returncode:
        raise CommandFailed(f"{program} {' '.join(command[1:])[:200]}\n{done.stdout}{done.stderr}")
    return done.stdout


@cache
def _template(values, *arguments):
    return run("helm", "template", "-f", "-", *arguments, stdin=values)


def render(values=None, *arguments, release="seckill", namespace="shop"):
    values = json.dumps({"image": IMAGE, **(values or {})})
    return Manifests(_template(values, release, CHART, "--namespace", namespace, *arguments))


class Manifests:
    def __init__(self, text):
        self.text = text
        self.objects = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]

    def all(self, kind):
        return {each["metadata"]["name"]: each for each in self.objects if each["kind"] == kind}

    @property
    def pods(self):
        """Every pod template by component, the workers' included. A surge pod stands behind its base."""
        pods = [each["spec"]["template"] for each in self.objects if "template" in each.get("spec", {})]
        files = [each["data"] for each in self.all("ConfigMap").values()]
        pods += [yaml.safe_load(data["worker.yaml"]) for data in files if "worker.yaml" in data]
        return {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod for pod in reversed(pods)}

    def container(self, component):
        if component == "migrate":
            return self.pods["worker"]["spec"]["initContainers"][0]
        return self.pods[component]["spec"]["containers"][0]


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)


def environment(container, secrets):
    """As the kubelet builds it. `secrets` holds the keys of all Secrets."""
    variables = {}
    for variable in container.get("env", []):
        if "value" in variable:
            variables[variable["name"]] = expand(variable["value"], variables)
        elif (key := variable["valueFrom"].get("secretKeyRef")) and (key["key"] in secrets or not key.get("optional")):
            variables[variable["name"]] = secrets[key["key"]]
    return variables


def secret_keys(container):
    sources = [variable.get("valueFrom", {}) for variable in container.get("env", [])]
    return {source["secretKeyRef"]["key"] for source in sources if "secretKeyRef" in source}
