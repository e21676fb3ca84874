"""A cache of the objects of one kind, so that a reconcile with nothing to do makes no request.

The watch, the answers to the operator's own requests and a periodic list all feed it, and the newest version wins.
The list catches deletions that a restarted watch does not report, and shows whether the watch still delivers.
"""

from collections.abc import Callable

from kopf import Resource

from seckill_operator.desired.spec import Json
from seckill_operator.kube.cluster import Cluster

# Longer, at one list every 30 s, than the timeouts after which a silent watch reconnects by itself.
LISTS_AHEAD_OF_A_DEAD_WATCH = 4


def version_of(body: Json) -> int:
    return int(body["metadata"]["resourceVersion"])


class Informer:
    def __init__(self, cluster: Cluster, kind: Resource, label_selector: str | None = None) -> None:
        self.kind, self.label_selector = kind, label_selector
        self.objects: dict[str, Json] = {}
        self.on_change: Callable[[str], None] = lambda name: None
        self._cluster = cluster
        self._watched_version = 0
        self._lists_ahead = 0

    @property
    def watch_is_alive(self) -> bool:
        return self._lists_ahead < LISTS_AHEAD_OF_A_DEAD_WATCH

    def on_watch_event(self, body: Json, *, deleted: bool) -> None:
        self._watched_version = max(self._watched_version, version_of(body))
        self._lists_ahead = 0
        if deleted:
            self.drop(body["metadata"]["name"], up_to_version=version_of(body))
        else:
            self.put(body)

    def put(self, body: Json) -> Json:
        """Returns the newest version known."""
        name = body["metadata"]["name"]
        if name not in self.objects or version_of(body) > version_of(self.objects[name]):
            body["metadata"].pop("managedFields", None)
            self.objects[name] = body
            self.on_change(name)
        return self.objects[name]

    def drop(self, name: str, *, up_to_version: int) -> None:
        if name in self.objects and version_of(self.objects[name]) <= up_to_version:
            del self.objects[name]
            self.on_change(name)

    async def fetch(self, name: str) -> Json | None:
        """Asks the API server, for a decision that a stale copy must not make."""
        known = self.objects.get(name)
        if body := await self._cluster.get(self.kind, name):
            return self.put(body)
        if known:
            self.drop(name, up_to_version=version_of(known))
        return None

    async def relist(self) -> None:
        listing = await self._cluster.list(self.kind, self.label_selector)
        for name in self.objects.keys() - {body["metadata"]["name"] for body in listing["items"]}:
            self.drop(name, up_to_version=version_of(listing))
        for body in listing["items"]:
            self.put(body)
        ahead = any(version_of(body) > self._watched_version for body in listing["items"])
        self._lists_ahead = self._lists_ahead + 1 if ahead else 0
