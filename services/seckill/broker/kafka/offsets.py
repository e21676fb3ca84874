"""Reads a topic from outside its group: how far the group has come, where the log ends, and what lies between."""

import asyncio
from dataclasses import dataclass
from typing import Any

from kafka import errors
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest
from kafka.record import MemoryRecords

from seckill.broker.kafka.cluster import Cluster, Topic, check
from seckill.broker.names import MAX_DELIVERY_BYTES

Offsets = dict[int, int]

_LATEST, _EARLIEST = -1, -2


@dataclass(frozen=True)
class Unread:
    topic: Topic
    coordinator: int
    ranges: dict[int, range]
    """The offsets still to be handled, for each partition that has any."""


async def find_unread(cluster: Cluster, topic: Topic, handled: Offsets) -> Unread:
    """Raises unless every partition's end is known for certain."""
    coordinator = await cluster.coordinator(topic.group)
    # Positions are read before ends, so a position past the end can only mean that the log was cut.
    committed = await _committed(cluster, topic, coordinator)
    ends = await _list_offsets(cluster, topic, _LATEST)
    await _confirm_leaders(cluster, topic)
    starts = {
        index: max((at for at in (committed.get(index, 0), handled.get(index, 0)) if 0 <= at <= end), default=0)
        for index, end in ends.items()
    }
    # What the group's members kept a drain from committing would otherwise stay in every other process's backlog.
    if ahead := {index: start for index, start in starts.items() if start > max(committed.get(index, 0), 0)}:
        await commit(cluster, topic, coordinator, ahead)
    if starts != ends:
        earliest = await _list_offsets(cluster, topic, _EARLIEST)
        starts = {index: max(start, earliest[index]) for index, start in starts.items()}
    return Unread(topic, coordinator, {i: range(starts[i], end) for i, end in ends.items() if starts[i] < end})


async def _committed(cluster: Cluster, topic: Topic, coordinator: int) -> Offsets:
    wanted = OffsetFetchRequest.OffsetFetchRequestTopic(name=topic.name, partition_indexes=list(topic.partitions))
    response = await cluster.send(coordinator, OffsetFetchRequest(group_id=topic.group, topics=[wanted], max_version=7))
    check(response.error_code, f"the group {topic.group}")
    return {p.partition_index: p.committed_offset for p in _partitions(topic, response.topics)}


async def _list_offsets(cluster: Cluster, topic: Topic, which: int) -> Offsets:
    """From version 5, a new leader refuses to answer until its high watermark has reached its predecessor's."""
    wanted = ListOffsetsRequest.ListOffsetsTopic
    offsets: Offsets = {}
    for leader, indexes in topic.by_leader().items():
        partitions = [
            wanted.ListOffsetsPartition(
                partition_index=index, current_leader_epoch=topic.partitions[index].epoch, timestamp=which
            )
            for index in indexes
        ]
        request = ListOffsetsRequest(
            replica_id=-1, topics=[wanted(name=topic.name, partitions=partitions)], min_version=5, max_version=6
        )
        response = await cluster.send(leader, request)
        offsets |= {p.partition_index: p.offset for p in _partitions(topic, response.topics)}
    if offsets.keys() != topic.partitions.keys() or min(offsets.values(), default=-1) < 0:
        raise errors.OffsetNotAvailableError(topic.name)
    return offsets


async def _confirm_leaders(cluster: Cluster, topic: Topic) -> None:
    """A deposed leader that has not heard of it reports an old end. Its successor is one of the in-sync replicas."""
    replicas = {node for partition in topic.partitions.values() for node in partition.in_sync}
    if len(replicas) > 1:
        views = await asyncio.gather(*(cluster.topic(topic.name, node=node) for node in replicas))
        if any(view != topic for view in views):
            raise errors.StaleMetadata(f"the brokers disagree about {topic.name}")


async def fetch(cluster: Cluster, topic: Topic, ranges: dict[int, range]) -> tuple[list[bytes], Offsets]:
    """One delivery from the front of the ranges, and the positions after it."""
    leader = topic.partitions[next(iter(ranges))].leader
    wanted = FetchRequest.FetchTopic
    partitions = [
        wanted.FetchPartition(
            partition=index,
            current_leader_epoch=topic.partitions[index].epoch,
            fetch_offset=offsets.start,
            partition_max_bytes=MAX_DELIVERY_BYTES,
        )
        for index, offsets in ranges.items()
        if topic.partitions[index].leader == leader
    ]
    request = FetchRequest(
        replica_id=-1,
        max_wait_ms=0,
        min_bytes=0,
        max_bytes=MAX_DELIVERY_BYTES,
        topics=[wanted(topic=topic.name, partitions=partitions)],
        max_version=12,
    )
    response = await cluster.send(leader, request)
    check(response.error_code, topic.name)
    records: list[bytes] = []
    positions: Offsets = {}
    for partition in _partitions(topic, response.responses):
        offsets = ranges[partition.partition_index]
        for batch in MemoryRecords(partition.records or b""):
            if not batch.validate_crc():
                raise errors.CorruptRecordError(topic.name)
            if not batch.is_control_batch:
                records += [bytes(record.value or b"") for record in batch if record.offset in offsets]
            positions[partition.partition_index] = min(batch.next_offset, offsets.stop)
    if not positions:
        raise errors.OffsetNotAvailableError(f"{topic.name} gave no records below its end")
    return records, positions


async def commit(cluster: Cluster, topic: Topic, coordinator: int, positions: Offsets) -> None:
    """Kafka takes this only while the group has no members. Otherwise they commit the same records in their time."""
    wanted = OffsetCommitRequest.OffsetCommitRequestTopic
    partitions = [
        wanted.OffsetCommitRequestPartition(partition_index=i, committed_offset=at) for i, at in positions.items()
    ]
    request = OffsetCommitRequest(
        group_id=topic.group, topics=[wanted(name=topic.name, partitions=partitions)], max_version=8
    )
    await cluster.send(coordinator, request)


def _partitions(topic: Topic, answers: list[Any]) -> list[Any]:
    partitions = [partition for answer in answers for partition in answer.partitions]
    for partition in partitions:
        check(partition.error_code, topic.name)
    return partitions
