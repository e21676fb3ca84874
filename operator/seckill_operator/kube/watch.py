"""Kopf, feeding the mirrors.

Only its plain event handlers are used. Its change handlers keep state in annotations, and its timers and daemons add
a finalizer, which would leave a namespace stuck once the operator is gone.
"""

import asyncio
import logging
from collections.abc import Iterable
from typing import Any, cast

import kopf

from seckill_operator.desired.spec import Json
from seckill_operator.kube.cluster import FIELD_MANAGER, Cluster
from seckill_operator.kube.mirror import Mirror


async def watch(cluster: Cluster, mirrors: Iterable[Mirror]) -> None:
    """Returns on SIGTERM or SIGINT, which Kopf takes over, and raises if a watch fails for good."""
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.networking.request_timeout = 30
    settings.networking.connect_timeout = 5
    settings.watching.server_timeout = 50
    settings.watching.client_timeout = 60
    # At INFO it has a line for each call of a handler.
    logging.getLogger("kopf").setLevel(logging.WARNING)

    registry = kopf.OperatorRegistry()
    for mirror in mirrors:
        _feed(mirror, registry, settings)

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        """Called again after a 401, when the client has read the pod's rotated token."""
        configuration = cluster.configuration
        header = await configuration.get_api_key_with_prefix("BearerToken")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            token=header.split()[-1] if header else None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
        )

    # kopf.operator() would also wait for, and then cancel, every other task of the process.
    tasks = await kopf.spawn_tasks(
        registry=registry,
        settings=settings,
        namespaces=[cluster.namespace],
        standalone=True,
        identity=cast(Any, FIELD_MANAGER),
    )
    try:
        finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in finished:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _feed(mirror: Mirror, registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings) -> None:
    kind = mirror.kind
    if mirror.label_selector:
        settings.watching.label_selectors[kind.group, kind.version, kind.plural] = mirror.label_selector

    @kopf.on.event(kind.group, kind.version, kind.plural, id=kind.plural, registry=registry)
    async def hear(*, event: kopf.RawEvent, **_: Any) -> None:
        mirror.hear(cast(Json, event["object"]), deleted=event["type"] == "DELETED")
