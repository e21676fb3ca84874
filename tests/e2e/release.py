"""One release in a namespace of its own that enforces the restricted Pod Security Standard.

Everything goes through helm and kubectl, and requests are made from inside pods, so that any cluster will do.
"""

import csv
import json
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.chart.rendering import CHART, CommandFailed, run
from tests.support.waiting import eventually

PATIENCE_S = 400
CRD = "crd/seckillevents.seckill.dev"

_REQUEST = """
import http.client, os, sys
port, method, path = sys.argv[1:]
connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)
headers = {"Authorization": "Bearer " + os.environ.get("SECKILL_SHOP_TOKEN", "")}
connection.request(method, path, bytes.fromhex(sys.stdin.read()) or None, headers)
response = connection.getresponse()
sys.stdout.write(response.read().decode(errors="replace"))
sys.exit(response.status >= 400)
"""


def until(check):
    return eventually(check, PATIENCE_S, interval_s=1, retry=(CommandFailed,))


def from_now(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat(timespec="seconds")


def image_values(reference):
    repository, _, tag = reference.rpartition(":")
    return {"repository": repository, "tag": tag}


class Release:
    def __init__(self, image):
        self.namespace = f"seckill-e2e-{uuid.uuid4().hex[:6]}"
        self.image = image
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}})
        self.values = {"image": image_values(image), "crd": {"install": not self.exists(CRD)}}

    def kubectl(self, *arguments, stdin=None):
        return run("kubectl", "-n", self.namespace, *arguments, stdin=stdin, timeout_s=PATIENCE_S + 30)

    def helm(self, command, *arguments):
        """For the commands that take the chart and its values."""
        values = ("-f", Path(__file__).with_name("values.yaml"), "-f", "-")
        options = ("-n", self.namespace, "--timeout", f"{PATIENCE_S}s", *values, *arguments)
        return run("helm", command, "seckill", CHART, *options, stdin=json.dumps(self.values), timeout_s=2 * PATIENCE_S)

    def apply(self, manifest):
        self.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json"))

    def exists(self, name):
        return bool(self.kubectl("get", name, "--ignore-not-found", "-o", "name"))

    def create_secret(self, name, keys):
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys})

    def pods(self, component, *labels):
        """The names of those that are ready and not stopping."""
        selector = ",".join([f"app.kubernetes.io/component={component}", *labels])
        return [
            pod["metadata"]["name"]
            for pod in self.get("pods", "-l", selector)["items"]
            if "deletionTimestamp" not in pod["metadata"]
            and any(
                each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", [])
            )
        ]

    def python(self, pod, *arguments, stdin=""):
        return self.kubectl("exec", "-i", pod, "--", "python", *arguments, stdin=stdin)

    def request(self, pod, port, path, method="GET", body=b""):
        return self.python(pod, "-S", "-c", _REQUEST, port, method, path, stdin=body.hex())

    def shop(self, path, method="GET", body=b""):
        return self.request(until(lambda: self.pods("gateway"))[0], 8081, path, method, body)

    def metric(self, pod, name):
        families = text_string_to_metric_families(self.request(pod, 9090, "/metrics"))
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def apply_event(self, name, **spec):
        spec = {"startsAt": from_now(minutes=-1), "endsAt": from_now(hours=2), "deletionPolicy": "Delete", **spec}
        self.apply(
            {"apiVersion": "seckill.dev/v1alpha1", "kind": "SeckillEvent", "metadata": {"name": name}, "spec": spec}
        )
        self.wait_until_in_force(name)

    def edit_event(self, name, **spec):
        self.kubectl("patch", "seckillevent", name, "--type=merge", "-p", json.dumps({"spec": spec}))
        self.wait_until_in_force(name)

    def wait_until_in_force(self, name):
        def in_force():
            event = self.get("seckillevent", name)
            status = event.get("status", {})
            assert status.get("observedGeneration") == event["metadata"]["generation"], status
            assert any(each["type"] == "Ready" and each["status"] == "True" for each in status["conditions"]), status
            return True

        until(in_force)

    def replicas(self, deployment):
        return self.get("deployment", deployment)["spec"]["replicas"]

    def sale(self, event):
        return json.loads(self.shop(f"/v1/events/{event}"))

    def stored_ids(self, event):
        """Once the backlog is gone and the audit balances."""
        until(lambda: self.sale(event)["backlog"] == 0)
        until(lambda: json.loads(self.shop(f"/v1/events/{event}/audit?thorough=true"))["balanced"])
        return sorted(row["id"] for row in csv.DictReader(self.shop(f"/v1/events/{event}/orders.csv").splitlines()))

    def start_job(self, name, *python_arguments):
        """Runs Python beside the release, as a shop's buyers."""
        secret = {"secretKeyRef": {"name": "seckill-generated", "key": "buyer-secret"}}
        container = {
            "name": "crowd",
            "image": self.image,
            "command": ["python", *map(str, python_arguments)],
            "env": [
                {"name": "SECKILL_URL", "value": "http://seckill-gateway"},
                {"name": "SECKILL_BUYER_SECRET", "valueFrom": secret},
            ],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        restricted = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        pod = {"restartPolicy": "Never", "securityContext": restricted, "containers": [container]}
        spec = {"backoffLimit": 0, "activeDeadlineSeconds": 3 * PATIENCE_S, "template": {"spec": pod}}
        self.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})

    def job_output(self, name):
        status = until(lambda: (s := self.get("job", name)["status"]).keys() & {"succeeded", "failed"} and s)
        output = self.kubectl("logs", f"job/{name}")
        assert status.get("succeeded"), output[:2000]
        return output

    def crowd(self, event, buyers):
        name = f"crowd-{uuid.uuid4().hex[:6]}"
        options = (
            "--event",
            event,
            "--sku",
            "shoe",
            "--buyers",
            buyers,
            "--connections",
            32,
            "--prefix",
            name,
            "--ids",
        )
        self.start_job(name, "-m", "seckill_cli.crowd", *options)
        return json.loads(self.job_output(name))

    def describe(self):
        """What explains a failure."""
        parts = [self.kubectl("get", "pods,deployments,jobs,pvc")]
        parts.append(self.kubectl("get", "events", "--field-selector=type=Warning"))
        for pod in self.kubectl("get", "pods", "-o", "name").split():
            with suppress(CommandFailed):
                parts.append(
                    f"--- {pod}\n{self.kubectl('logs', pod, '--all-containers', '--ignore-errors', '--tail=15')}"
                )
        return "\n".join(parts)

    def delete(self):
        self.kubectl("delete", "namespace", self.namespace, "--ignore-not-found", "--wait=false")
