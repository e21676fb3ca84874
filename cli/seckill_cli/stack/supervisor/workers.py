"""The stack's only stand-in: it runs each worker Deployment's replicas as local processes, as a node would as pods.

One thread watches the Deployments. Another makes the processes match, and writes each Deployment's status.
"""

import json
import logging
import shutil
import threading
from collections.abc import Callable, Mapping
from typing import Any

from kubernetes import client, config

from seckill_cli.stack.folder import Folder
from seckill_cli.stack.servers.kubernetes import NAMESPACE
from seckill_cli.stack.service import Service
from seckill_cli.stack.supervisor.restarter import Restarter, stop_together

log = logging.getLogger(__name__)

Json = dict[str, Any]

SELECTOR = "app.kubernetes.io/component=worker"
WATCH_S = 300
REQUEST_TIMEOUT_S = 10
RETRY_S = 0.5


def replicas_of(deployment: Json) -> dict[str, Json]:
    """The pod template of each process that should run, by its name."""
    template = deployment["spec"]["template"]
    event = template["metadata"]["labels"].get("seckill.dev/event", deployment["metadata"]["name"])
    count = 0 if deployment["metadata"].get("deletionTimestamp") else deployment["spec"]["replicas"]
    return {f"worker-{event}-{number}": template for number in range(1, count + 1)}


def status_of(deployment: Json, *, running: int, ready: int) -> Json:
    is_available = ready >= deployment["spec"]["replicas"]
    return {
        "observedGeneration": deployment["metadata"]["generation"],
        # The API server leaves out a count of zero.
        **dict.fromkeys(("replicas", "updatedReplicas"), running or None),
        **dict.fromkeys(("readyReplicas", "availableReplicas"), ready or None),
        "conditions": [{"type": "Available", "status": str(is_available)}],
    }


class WorkerDeployments:
    def __init__(
        self, folder: Folder, settings: Mapping[str, object], on_change: Callable[[list[Service]], None]
    ) -> None:
        self._folder, self._settings, self._on_change = folder, settings, on_change
        # Its replies are read as plain JSON, which its annotations do not cover.
        self._api: Any = client.AppsV1Api(config.new_client_from_config(str(folder.kubeconfig)))  # type: ignore[no-untyped-call]
        self._deployments: dict[str, Json] = {}
        self._running: dict[str, tuple[Json, Service, Restarter]] = {}
        self._changed = threading.Event()
        self._stopping = threading.Event()
        self._scaling = threading.Lock()
        for step in (self._watch, self._reconcile):
            threading.Thread(target=self._repeat, args=[step], daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._scale({})

    def _repeat(self, step: Callable[[], None]) -> None:
        failure = ""
        while not self._stopping.is_set():
            try:
                step()
                failure = ""
            except Exception as error:
                if type(error).__name__ != failure and not self._stopping.is_set():
                    log.warning("Following the worker Deployments failed: %s", error)
                failure = type(error).__name__
                self._stopping.wait(RETRY_S)
                self._changed.set()

    def _watch(self) -> None:
        request = self._api.list_namespaced_deployment
        query = {"namespace": NAMESPACE, "label_selector": SELECTOR, "_preload_content": False}
        listing = json.loads(request(**query, _request_timeout=REQUEST_TIMEOUT_S).data)
        deployments = {deployment["metadata"]["name"]: deployment for deployment in listing["items"]}
        self._publish(deployments)
        since = listing["metadata"]["resourceVersion"]
        events = request(
            **query, watch=True, resource_version=since, timeout_seconds=WATCH_S, _request_timeout=WATCH_S + 10
        )
        for event in map(json.loads, events):
            if event["type"] == "ERROR":
                raise ConnectionError(event["object"].get("message"))
            name = event["object"]["metadata"]["name"]
            deployments[name] = event["object"]
            if event["type"] == "DELETED":
                del deployments[name]
            self._publish(deployments)

    def _publish(self, deployments: dict[str, Json]) -> None:
        self._deployments = dict(deployments)
        self._changed.set()

    def _reconcile(self) -> None:
        self._changed.wait()
        self._changed.clear()
        deployments = self._deployments
        self._scale({name: pod for each in deployments.values() for name, pod in replicas_of(each).items()})
        for name, deployment in deployments.items():
            restarters = [self._running[replica][2] for replica in replicas_of(deployment) if replica in self._running]
            status = status_of(
                deployment, running=len(restarters), ready=sum(restarter.is_ready for restarter in restarters)
            )
            before = deployment.get("status", {})
            if any(before.get(field) != value for field, value in status.items() if field != "conditions"):
                self._api.patch_namespaced_deployment_status(
                    name, NAMESPACE, {"status": status}, _request_timeout=REQUEST_TIMEOUT_S
                )

    def _scale(self, wanted: dict[str, Json]) -> None:
        with self._scaling:
            if self._stopping.is_set():
                wanted = {}
            stale = [
                self._running.pop(name) for name in list(self._running) if wanted.get(name) != self._running[name][0]
            ]
            stop_together(restarter for _, _, restarter in stale)
            for _, worker, _ in stale:
                self._folder.forget_port(f"{worker.name}.admin")
                shutil.rmtree(worker.home, ignore_errors=True)
            missing = wanted.keys() - self._running.keys()
            for name in missing:
                container = wanted[name]["spec"]["containers"][0]
                own = {variable["name"]: variable.get("value", "") for variable in container.get("env", ())}
                worker = Service(self._folder, name, {**self._settings, **own})
                self._running[name] = wanted[name], worker, Restarter(worker, self._changed.set)
            if stale or missing:
                self._on_change([worker for _, worker, _ in self._running.values()])
