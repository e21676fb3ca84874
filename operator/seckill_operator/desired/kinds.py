"""The kinds of Kubernetes object that the operator touches. They are fixed, so it needs no discovery to write them."""

from kopf import Resource

SECKILL_EVENTS = Resource("seckill.dev", "v1alpha1", "seckillevents", "SeckillEvent", namespaced=True)
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment", namespaced=True)
CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap", namespaced=True)
KUBE_EVENTS = Resource("", "v1", "events", "Event", namespaced=True)
"""Kubernetes Events. A plain "event" in this package is always a SeckillEvent."""
