"""The kinds of Kubernetes object that the operator touches. They are fixed, so it needs no discovery to write them."""

from typing import NamedTuple


class Kind(NamedTuple):
    group: str
    version: str
    plural: str
    name: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(self, namespace: str, *rest: str) -> str:
        return "/".join(
            ("/apis" if self.group else "/api", self.api_version, "namespaces", namespace, self.plural, *rest)
        )


SECKILL_EVENTS = Kind("seckill.dev", "v1alpha1", "seckillevents", "SeckillEvent")
DEPLOYMENTS = Kind("apps", "v1", "deployments", "Deployment")
CONFIG_MAPS = Kind("", "v1", "configmaps", "ConfigMap")
KUBE_EVENTS = Kind("", "v1", "events", "Event")
"""Kubernetes Events. A plain "event" in this package is always a SeckillEvent."""
