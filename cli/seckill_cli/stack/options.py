"""What a person can choose about a stack."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from seckill_cli.stack.folder import Folder, StackError

ROLES = ("order", "image", "inventory", "gateway", "operator")
DEFAULT_STORES = {"broker": "kafka", "database": "mysql"}


@dataclass(frozen=True)
class Options:
    broker: str = ""
    database: str = ""
    """Empty, each is what the folder had before, or else the default."""
    redis_url: str = ""
    broker_url: str = ""
    database_url: str = ""
    """Each names an outside store, which the stack uses instead of starting its own."""
    take_database: str = ""
    """The code that moves another release's database to this stack."""
    observe: bool = False
    alertmanager: str = ""
    replicas: Mapping[str, int] = field(default_factory=dict)

    def settled_for(self, folder: Folder) -> Self:
        """Refuses another kind of store than the folder's, since accepted orders would stay behind in the old one."""
        kinds = {}
        for store, default in DEFAULT_STORES.items():
            wanted, before = getattr(self, store), folder.recall(store)
            if getattr(self, f"{store}_url"):
                if wanted:
                    raise StackError(f"Give either --{store} or --{store}-url.")
            elif wanted and before and wanted != before:
                raise StackError(
                    f"{folder.path} holds the data of --{store} {before}. For {wanted}, use another --dir."
                )
            else:
                kinds[store] = wanted or before or default
        return replace(self, broker=kinds.get("broker", ""), database=kinds.get("database", ""))

    @property
    def tool_sets(self) -> list[str]:
        observers = ["jaeger", "prometheus"] if self.observe else []
        return [name for name in ("kubernetes", "redis", self.broker, self.database, *observers) if name]
