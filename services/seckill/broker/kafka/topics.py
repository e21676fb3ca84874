"""Describing, creating, growing and deleting topics. Each function blocks on the admin client that it is given."""

from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from kafka import KafkaAdminClient, errors

from seckill.broker.names import RETENTION_MS

CONTROLLER_TIMEOUT_MS = 5000
# Set on each topic, since a cluster's own defaults may discard records early.
TOPIC_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": str(RETENTION_MS),
    "retention.bytes": "-1",
    "unclean.leader.election.enable": "false",
}


class Partition(NamedTuple):
    leader: int
    epoch: int
    in_sync: frozenset[int]


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    partitions: dict[int, Partition]

    @classmethod
    def parse(cls, described: dict[str, Any]) -> "Topic":
        _check(described["error_code"], described["name"])
        partitions = {
            p["partition_index"]: Partition(p["leader_id"], p["leader_epoch"], frozenset(p["isr_nodes"]))
            for p in described["partitions"]
        }
        return cls(described["name"], UUID(str(described["topic_id"])).hex, partitions)

    @property
    def group(self) -> str:
        """With the id in its name, a position in a deleted topic can never pass for one in its successor."""
        return f"{self.name}.{self.id}"


def describe(admin: KafkaAdminClient, *names: str) -> dict[str, Topic]:
    """Those of the topics that the answering broker knows of."""
    unknown = errors.UnknownTopicOrPartitionError.errno
    return {t["name"]: Topic.parse(t) for t in admin.describe_topics(list(names)) if t["error_code"] != unknown}


def require(admin: KafkaAdminClient, name: str) -> Topic:
    if topic := describe(admin, name).get(name):
        return topic
    raise errors.UnknownTopicOrPartitionError(f"the topic {name} does not exist")


def create(admin: KafkaAdminClient, partitions: dict[str, int], replicas: int, validate_only: bool) -> dict[str, Any]:
    """A result for each topic, for `was_created`. With no `replicas`, the size of the cluster decides."""
    # Kafka 4 also lists the brokers that are down, so that an outage cannot thin out a new topic.
    replicas = replicas or min(3, len(admin.describe_cluster()["brokers"]))
    config = TOPIC_CONFIG | {"min.insync.replicas": str(min(2, replicas))}
    wanted = {
        name: {"num_partitions": count, "replication_factor": replicas, "configs": config}
        for name, count in partitions.items()
    }
    response = admin.create_topics(wanted, CONTROLLER_TIMEOUT_MS, validate_only, raise_errors=False)
    return {result["name"]: result for result in response["topics"]}


def was_created(result: dict[str, Any]) -> bool:
    """False if the topic existed."""
    if (code := result["error_code"]) == errors.TopicAlreadyExistsError.errno:
        return False
    hint = " (SECKILL_KAFKA_REPLICAS)" if code == errors.InvalidReplicationFactorError.errno else ""
    _check(code, f"creating {result['name']}{hint}: {result['error_message']}")
    return True


def grow(admin: KafkaAdminClient, name: str, partitions: int) -> bool:
    """False if the topic had that many."""
    (result,) = admin.create_partitions({name: partitions}, CONTROLLER_TIMEOUT_MS, raise_errors=False).results
    if result.error_code == errors.InvalidPartitionsError.errno:
        return False
    _check(result.error_code, f"adding partitions to {name}: {result.error_message}")
    return True


def delete(admin: KafkaAdminClient, names: list[str], groups: list[str]) -> None:
    # A group with members cannot be deleted. It loses its positions with the topic, and expires.
    admin.delete_groups(groups)
    for result in admin.delete_topics(names, CONTROLLER_TIMEOUT_MS, raise_errors=False)["topics"]:
        if result["error_code"] != errors.UnknownTopicOrPartitionError.errno:
            _check(result["error_code"], f"deleting {result['name']}")


def _check(code: int, subject: str) -> None:
    if code:
        raise errors.for_code(code)(subject)
