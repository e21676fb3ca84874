"""What the operator concludes from a real API server's answers, and what it does with a bad template."""

from dataclasses import replace

import pytest

from seckill.sale.refusals import Refusal
from seckill_operator.desired.kinds import SECKILL_EVENTS
from seckill_operator.kube.cluster import connect
from seckill_operator.kube.informer import LISTS_AHEAD_OF_A_DEAD_WATCH, Informer
from seckill_operator.reconcile.context import TemplateFile


@pytest.fixture
async def cluster(namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig))
    async with connect(namespace.name) as cluster:
        yield cluster


async def test_a_missing_crd_does_not_prove_that_a_resource_is_gone(cluster):
    assert await cluster.get(SECKILL_EVENTS, "absent") is None
    for unserved in (replace(SECKILL_EVENTS, group="other.dev"), replace(SECKILL_EVENTS, plural="others")):
        with pytest.raises(Refusal):
            await cluster.get(unserved, "absent")


async def test_a_forbidden_answer_does_not_prove_it_either(namespace, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(namespace.operator_kubeconfig(tmp_path / "kubeconfig", rules=[])))
    async with connect(namespace.name) as cluster:
        with pytest.raises(Refusal, match='cannot get resource "seckillevents"'):
            await cluster.get(SECKILL_EVENTS, "absent")


async def test_the_list_makes_up_for_a_silent_watch_and_exposes_it(cluster, namespace):
    informer = Informer(cluster, SECKILL_EVENTS)
    deleted = namespace.create_event(wait=False)
    informer.on_watch_event(namespace.get(SECKILL_EVENTS, deleted), deleted=False)
    for _ in range(LISTS_AHEAD_OF_A_DEAD_WATCH):
        await informer.relist()
    assert informer.watch_is_alive, "a watch with nothing to say is not dead"

    namespace.delete(SECKILL_EVENTS, deleted)
    created = namespace.create_event(wait=False)
    for _ in range(LISTS_AHEAD_OF_A_DEAD_WATCH):
        await informer.relist()
    assert created in informer.objects and deleted not in informer.objects
    assert not informer.watch_is_alive
    informer.on_watch_event(namespace.get(SECKILL_EVENTS, created), deleted=False)
    assert informer.watch_is_alive


async def test_late_news_of_a_deletion_spares_the_successor(cluster, namespace):
    informer = Informer(cluster, SECKILL_EVENTS)
    name = namespace.create_event(wait=False)
    first = namespace.get(SECKILL_EVENTS, name)
    namespace.delete(SECKILL_EVENTS, name)
    namespace.create_event(name, wait=False)
    second = await informer.fetch(name)
    for deleted in (False, True):
        informer.on_watch_event(first, deleted=deleted)
        assert informer.objects[name] is second


@pytest.mark.parametrize("text", ["", "spec: [", "spec: {containers: []}", "kind: Deployment\nspec: {template: {}}"])
async def test_a_bad_template_is_named_and_the_last_good_one_stays(tmp_path, text):
    path = tmp_path / "worker.yaml"
    path.write_text("spec: {containers: [{name: worker}]}")
    template = TemplateFile(path)
    await template.read()
    path.write_text(text)
    with pytest.raises(Refusal, match=r"SECKILL_WORKER_TEMPLATE .* is unusable: it is not"):
        await template.read()
    assert template.current.pod == {"spec": {"containers": [{"name": "worker"}]}}
