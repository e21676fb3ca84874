"""Puts the operator together: a watch and a periodic list of the cluster, a poll of the sales, and the reconcilers."""

import asyncio
import logging
import sys
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

from kubernetes.aio.config import ConfigException
from prometheus_client import REGISTRY

from seckill.runtime.process import Process
from seckill.sale.refusals import Refusal
from seckill_operator.gauges import EventGauges
from seckill_operator.kube.cluster import connect
from seckill_operator.kube.watch import watch
from seckill_operator.reconcile.context import TemplateFile, World
from seckill_operator.reconcile.controller import Controller
from seckill_operator.services import Services

log = logging.getLogger(__name__)

POLL_EVERY_S = 1
RELIST_EVERY_S = 30
READ_TEMPLATE_EVERY_S = 5


async def main(process: Process) -> None:
    process.require(
        "worker_template", "inventory_target", "order_target", "image_target", "internal_token", "broker_url"
    )
    settings = process.settings
    template = TemplateFile(Path(settings.worker_template))
    try:
        await template.read()
        async with connect(settings.namespace) as cluster, aclosing(Services(settings)) as services:
            world = World(cluster, services, template)
            if await _first_list(process, world):
                await _operate(process, world)
    except ConfigException as error:
        sys.exit(f"Set KUBECONFIG, or run the operator in a pod with a service account: {error}")
    except Refusal as refusal:
        sys.exit(refusal.detail)


async def _first_list(process: Process, world: World) -> bool:
    """Waits for the CRD and the Role, which may be installed after the pod. Kopf looks for a CRD only once."""
    logged = ""
    while not process.stopping.is_set():
        try:
            await asyncio.gather(*(mirror.relist() for mirror in world.mirrors))
        except Refusal as refusal:
            if refusal.detail != logged:
                log.warning("Waiting for the SeckillEvent CRD and the operator's Role: %s", refusal.detail)
            logged = refusal.detail
            await asyncio.sleep(1)
        else:
            return True
    return False


async def _operate(process: Process, world: World) -> None:
    # A failure is kept in the world, and each event reports it.
    with suppress(Refusal):
        await world.list_sales()
    controller = Controller(world, process.spawn)
    controller.start()
    REGISTRY.register(EventGauges(world.events))
    process.is_alive = lambda: all(mirror.watch_delivers for mirror in world.mirrors)
    watching = asyncio.create_task(watch(world.cluster, world.mirrors))
    watching.add_done_callback(lambda _: process.stopping.set())
    process.every(POLL_EVERY_S, controller.poll, "Listing the sales")
    process.every(READ_TEMPLATE_EVERY_S, world.template.read, "Reading the worker template")
    for mirror in world.mirrors:
        process.every(RELIST_EVERY_S, mirror.relist, f"Listing the {mirror.kind.plural}")
    if surge := process.settings.surge:
        process.every(POLL_EVERY_S, partial(controller.resize_surge, surge), "Scaling for the warm-up")
    try:
        await process.serve_until_stopped()
    finally:
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching
        await process.end_background_work()
