"""A namespace on a real API server, and a release's processes for it."""

import asyncio
import json
import ssl
import subprocess
import time
import uuid
from contextlib import closing
from pathlib import Path

import aio_pika
import grpc
import urllib3
import yaml
from kafka import KafkaAdminClient
from prometheus_client.parser import text_string_to_metric_families

from seckill.broker import open_broker
from seckill.broker.names import queue_names
from seckill.runtime.settings import Settings
from seckill.v1.inventory_pb2 import Attempt, ListSalesRequest, PurchaseStreamRequest
from seckill.v1.inventory_pb2_grpc import InventoryServiceStub
from seckill_cli.stack.folder import free_port
from seckill_cli.stack.tools import tool
from seckill_operator.desired.kinds import KUBE_EVENTS, SECKILL_EVENTS
from seckill_operator.desired.status import condition, is_ready
from tests.support.stack import from_now
from tests.support.waiting import eventually

FILES = Path(__file__).parents[2] / "charts/seckill/files"
CRD = FILES / "seckillevents.yaml"
TOKEN = "the-internal-token-of-this-test"
# The API server rewrites the CPU as 500m, so the live object never equals this.
TEMPLATE = {
    "metadata": {"labels": {"team": "shop"}},
    "spec": {"containers": [{"name": "worker", "image": "seckill:1", "resources": {"requests": {"cpu": 0.5}}}]},
}


def manifest(name, *, stock=10, **spec):
    window = {"startsAt": from_now(minutes=-1), "endsAt": from_now(hours=1)}
    return {
        "apiVersion": "seckill.dev/v1alpha1",
        "kind": "SeckillEvent",
        "metadata": {"name": name},
        "spec": {**window, "items": [{"sku": "shoe", "stock": stock}], **spec},
    }


class Namespace:
    """As an administrator. Reads go over HTTP, which is far cheaper to repeat than kubectl."""

    def __init__(self, kubeconfig, name):
        self.kubeconfig, self.name = kubeconfig, name
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._server = cluster["server"]
        self._authorization = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
        self._http = urllib3.PoolManager(
            ssl_context=ssl.create_default_context(cafile=cluster["certificate-authority"])
        )

    @classmethod
    def create(cls, kubeconfig):
        namespace = cls(kubeconfig, f"n{uuid.uuid4().hex[:10]}")
        namespace.kubectl("create", "namespace", namespace.name)
        return namespace

    def kubectl(self, *arguments, input=None, check=True):
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig.parent}/cache", f"-n={self.name}"]
        command = [tool("kubectl"), *options, *arguments]
        done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=120)
        assert not (check and done.returncode), done.stderr
        return done

    def install_crd(self):
        self.kubectl("apply", "-f", str(CRD))
        # `kubectl wait` fails on a CRD that has no conditions yet, and discovery lags behind Established.
        eventually(lambda: self.kubectl("get", "seckillevents"))

    def request(self, method, kind, name=None, *, body=None):
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        url = kind.get_url(server=self._server, namespace=self.name, name=name)
        headers = self._authorization | {"Content-Type": media}
        answer = self._http.request(method, url, headers=headers, body=body and json.dumps(body), timeout=60)
        if method == "GET" and answer.status == 404:
            return None
        assert answer.status < 300, answer.data
        return answer.json()

    def get(self, kind, name):
        return self.request("GET", kind, name)

    def patch(self, kind, name, body):
        return self.request("PATCH", kind, name, body=body)

    def delete(self, kind, name):
        self.request("DELETE", kind, name)

    def create_event(self, name=None, *, wait=True, **spec):
        name = name or f"e{uuid.uuid4().hex[:10]}"
        self.request("POST", SECKILL_EVENTS, body=manifest(name, **spec))
        if wait:
            self.wait_ready(name)
        return name

    def edit_event(self, name, **spec):
        self.patch(SECKILL_EVENTS, name, {"spec": spec})
        self.wait_ready(name)

    def wait_ready(self, name):
        def ready():
            resource = self.get(SECKILL_EVENTS, name)
            assert is_ready(resource), resource["status"]
            return resource

        return eventually(ready)

    def wait_status(self, name, **fields):
        def reached():
            status = self.get(SECKILL_EVENTS, name)["status"]
            assert {field: status.get(field) for field in fields} == fields, status
            return status

        return eventually(reached)

    def wait_condition(self, name, kind, **fields):
        def reached():
            found = condition(self.get(SECKILL_EVENTS, name)["status"], kind)
            assert fields.items() <= found.items(), found
            return found

        return eventually(reached)

    def kube_events(self, name):
        """The reasons of the Kubernetes Events about it, sorted."""
        return sorted(
            n["reason"] for n in self.request("GET", KUBE_EVENTS)["items"] if n["involvedObject"]["name"] == name
        )

    def grant(self, rules):
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "operator"}}
        self.kubectl("apply", "-f", "-", input=json.dumps(role | {"rules": rules}))

    def operator_kubeconfig(self, path, rules):
        self.grant(rules)
        self.kubectl("create", "serviceaccount", "operator")
        self.kubectl("create", "rolebinding", "operator", "--role=operator", f"--serviceaccount={self.name}:operator")
        config = yaml.safe_load(self.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", "operator").stdout.strip()}
        path.write_text(json.dumps(config))
        return path


def role_rules():
    surge = {"apiGroups": ["apps"], "resources": ["deployments/scale"], "verbs": ["get", "patch"]}
    return [*yaml.safe_load((FILES / "operator-rules.yaml").read_text()), surge | {"resourceNames": ["surge"]}]


class Release:
    def __init__(self, servers, namespace, *, redis_url, broker_url, database_url):
        self.servers, self.namespace = servers, namespace
        self.template = servers.folder.data / "worker.yaml"
        self.template.write_text(yaml.safe_dump(TEMPLATE))
        common = {"prefix": namespace.name, "internal_token": TOKEN, "broker_url": broker_url}
        self.stores = {"redis_url": redis_url, "database_url": servers.migrate(database_url)}
        self.order = servers.service("order", wait=False, **common, **self.stores)
        common["order_target"] = self.order.address
        self.inventory = servers.service("inventory", wait=False, **common, **self.stores)
        self.settings = common | {
            "namespace": namespace.name,
            "worker_template": self.template,
            "inventory_target": self.inventory.address,
            "surge": json.dumps({"surge": 3}),
            "image_target": f"127.0.0.1:{free_port()}",
            "KUBECONFIG": namespace.operator_kubeconfig(servers.folder.data / "operator.kubeconfig", role_rules()),
        }
        self.operator = self.start_operator(wait=False)
        for service in (self.order, self.inventory, self.operator):
            service.wait_ready()
        self._channel = grpc.insecure_channel(self.inventory.address, [("grpc.enable_http_proxy", 0)])

    def start_operator(self, **settings):
        return self.servers.service("operator", **self.settings | settings)

    def call(self, method, request):
        call = getattr(InventoryServiceStub(self._channel), method)
        return call(request, timeout=60, metadata=[("authorization", f"Bearer {TOKEN}")], wait_for_ready=True)

    def sale(self, event):
        return next(
            (s for s in self.call("ListSales", ListSalesRequest()).sales if s.definition.event.name == event), None
        )

    def buy(self, event, buyers=1, *, sku="shoe"):
        """The outcomes for that many new buyers."""
        attempts = [
            Attempt(buyer=uuid.uuid4().hex, key="key", sku=sku, quantity=1, trace_id=uuid.uuid4().hex)
            for _ in range(buyers)
        ]
        request = PurchaseStreamRequest(purchase={"event": event, "attempts": attempts})
        [response] = self.call("PurchaseStream", iter([request]))
        return list(response.purchase.outcomes)

    def is_quiet(self, *operators):
        """Whether they write nothing for longer than the pause between two status writes."""
        before = [metric(operator, "seckill_operator_writes_total") for operator in operators]
        time.sleep(2.5)
        return before == [metric(operator, "seckill_operator_writes_total") for operator in operators]

    def close(self):
        self._channel.close()


def on_broker(release, action):
    async def run():
        broker = open_broker(Settings(prefix=release.settings["prefix"], broker_url=release.settings["broker_url"]))
        try:
            return await action(broker)
        finally:
            await broker.close()

    return asyncio.run(run())


def has_topics(release, event):
    """Asks the broker itself, since Seckill's interface takes a missing queue for an empty one."""
    url = release.settings["broker_url"]
    names = queue_names(release.settings.get("prefix", Settings.model_fields["prefix"].default), event)
    if url.startswith("kafka://"):
        with closing(KafkaAdminClient(bootstrap_servers=url.removeprefix("kafka://"))) as admin:
            return not set(names).isdisjoint(admin.list_topics())

    async def queue_exists():
        async with await aio_pika.connect(url) as connection:
            try:
                await (await connection.channel()).declare_queue(f"{names.orders}.0", passive=True)
            except aio_pika.exceptions.ChannelNotFoundEntity:
                return False
            return True

    return asyncio.run(queue_exists())


def metric(service, name, **labels):
    """The sum over the matching samples, or None if there is none."""
    text = urllib3.request("GET", f"http://{service.admin_address}/metrics", timeout=60).data.decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
    return sum(values) if values else None
