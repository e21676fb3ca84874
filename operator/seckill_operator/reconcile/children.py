"""One object that an event owns, kept as its manifest says with as few writes as can be.

The API server fills in and normalises what is applied, so a manifest cannot be compared with the live object.
Instead the answer to the last apply is remembered, and the object is applied again when it or the manifest moves.
"""

from contextlib import suppress
from time import monotonic

from kopf import Resource

from seckill.sale.refusals import Code, Refusal
from seckill_operator.desired.manifests import TEMPLATE_ANNOTATION, annotation, belongs_to, child_name
from seckill_operator.desired.spec import Json
from seckill_operator.kube.cluster import ObjectNotFound
from seckill_operator.kube.informer import version_of
from seckill_operator.reconcile.context import ReconcileContext

# During an upgrade two operators hold two templates. Without this they would roll the workers back and forth.
YIELD_TO_PEER_S = 30
# Limits the writes in a conflict with anything else that insists on a field, such as an autoscaler.
REPAIR_EVERY_S = 1


class Child:
    def __init__(self, context: ReconcileContext, kind: Resource, event: str) -> None:
        self._context, self._kind, self._event = context, kind, event
        self._informer, self._name = context.children[kind], child_name(kind, event)
        self._manifest: Json | None = None
        self._result: Json | None = None
        self._applied_at = float("-inf")
        self._peer_seen_at: float | None = None
        self.is_settled = False
        """Whether the last reconcile left nothing for later."""

    @property
    def live(self) -> Json | None:
        return self._informer.objects.get(self._name)

    async def reconcile(self, manifest: Json, *, trust_existing: bool) -> None:
        """With `trust_existing`, an object that this process has never applied is left as it is."""
        live = self.live
        self.is_settled = trust_existing and live is not None and not self._result
        if self.is_settled:
            return
        if self._result and manifest == self._manifest:
            self.is_settled = live is not None and _managed_fields(live) == _managed_fields(self._result)
            if self.is_settled or monotonic() - self._applied_at < REPAIR_EVERY_S:
                return
        if self._yields_to_peer(manifest):
            return
        if not (live and belongs_to(live, self._event)):
            await self._check_name_is_free()
        self._result = await self._context.cluster.apply(self._kind, manifest)
        self._manifest, self._applied_at, self._peer_seen_at = manifest, monotonic(), None
        self._informer.put(self._result)

    async def delete(self) -> None:
        if (live := self.live) and belongs_to(live, self._event):
            with suppress(ObjectNotFound):
                await self._context.cluster.delete(self._kind, self._name, uid=live["metadata"]["uid"])
            self._informer.drop(self._name, up_to_version=version_of(live))

    async def _check_name_is_free(self) -> None:
        """The namespace may be the shop's too, and its `checkout-worker` is not the workers of an event `checkout`."""
        found = await self._context.cluster.get(self._kind, self._name)
        if found is None or belongs_to(found, self._event):
            return
        if not self._result or self._result["metadata"]["uid"] != found["metadata"]["uid"]:
            detail = (
                f"The {self._kind.kind} {self._name} exists and is not this event's. Remove it or rename the event."
            )
            raise Refusal(Code.WRONG_STATE, detail)

    def _yields_to_peer(self, manifest: Json) -> bool:
        """Whether another operator has replaced the very template that this one had applied."""
        wanted, applied, live = (
            annotation(each, TEMPLATE_ANNOTATION) for each in (manifest, self._manifest, self.live)
        )
        if wanted != applied or live in ("", wanted):
            self._peer_seen_at = None
            return False
        now = monotonic()
        if self._peer_seen_at is None:
            self._peer_seen_at = now
        return now - self._peer_seen_at < YIELD_TO_PEER_S


def _managed_fields(body: Json) -> list[object]:
    """Leaves out what controllers write: the status, and the Deployment's revision."""
    metadata = body["metadata"]
    own = {name: value for name, value in metadata.get("annotations", {}).items() if name.startswith("seckill.dev/")}
    return [body.get("spec"), body.get("data"), own, *map(metadata.get, ("uid", "labels", "ownerReferences"))]
