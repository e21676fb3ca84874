"""Reads a topic from outside its group: how far the group has come, where the log ends, and what lies between.

Each function blocks on the client that it is given.
"""

from kafka import KafkaAdminClient, KafkaConsumer, OffsetAndMetadata, OffsetSpec, TopicPartition, errors

from seckill.broker.kafka.topics import Topic

Offsets = dict[int, int]


def find_unread(admin: KafkaAdminClient, topic: Topic, handled: Offsets) -> dict[int, range]:
    """The offsets still to be handled, for each partition that has any. Raises unless every end is certain."""
    # Positions are read before ends, so a position past the end can only mean that the log was cut.
    positions = admin.list_group_offsets({topic.group: [TopicPartition(topic.name, i) for i in topic.partitions]})
    committed = {partition.partition: position.offset for partition, position in positions[topic.group].items()}
    ends = _list_offsets(admin, topic, OffsetSpec.LATEST)
    _confirm_leaders(admin, topic)
    starts = {
        index: max((at for at in (committed.get(index, 0), handled.get(index, 0)) if 0 <= at <= end), default=0)
        for index, end in ends.items()
    }
    # What the group's members kept a drain from committing would otherwise stay in every other process's backlog.
    # And a position past the end must go back, or it would hide new records once the log has grown to it.
    commit(admin, topic, {index: start for index, start in starts.items() if start != max(committed.get(index, 0), 0)})
    if starts != ends:
        earliest = _list_offsets(admin, topic, OffsetSpec.EARLIEST)
        starts = {index: max(start, earliest[index]) for index, start in starts.items()}
    return {index: range(starts[index], end) for index, end in ends.items() if starts[index] < end}


def _list_offsets(admin: KafkaAdminClient, topic: Topic, which: OffsetSpec) -> Offsets:
    """A new leader refuses to answer until its high watermark has reached its predecessor's."""
    answers = admin.list_partition_offsets({TopicPartition(topic.name, index): which for index in topic.partitions})
    offsets = {partition.partition: answer.offset for partition, answer in answers.items()}
    if offsets.keys() != topic.partitions.keys() or min(offsets.values(), default=-1) < 0:
        raise errors.OffsetNotAvailableError(topic.name)
    # An end comes with the epoch of the leader that gave it, which must be the one that is confirmed afterwards.
    if which == OffsetSpec.LATEST and any(
        answer.leader_epoch != topic.partitions[partition.partition].epoch for partition, answer in answers.items()
    ):
        raise errors.StaleMetadata(f"a leader of {topic.name} has changed")
    return offsets


def _confirm_leaders(admin: KafkaAdminClient, topic: Topic) -> None:
    """A deposed leader that has not heard of it reports an old end. Its successor is one of the in-sync replicas."""
    replicas = {broker_id for partition in topic.partitions.values() for broker_id in partition.in_sync}
    views = (Topic.parse(admin.network.describe_topic_at(broker_id, topic.name)) for broker_id in replicas)
    if len(replicas) > 1 and any(view != topic for view in views):
        raise errors.StaleMetadata(f"the brokers disagree about {topic.name}")


def fetch(consumer: KafkaConsumer, partition: TopicPartition, offsets: range) -> tuple[list[bytes], int]:
    """One delivery from the front of the range, and the position after it."""
    consumer.assign([partition])
    consumer.seek(partition, offsets.start)
    fetched = consumer.poll(3000).get(partition, [])
    if (position := consumer.position(partition, 1000) or 0) <= offsets.start:
        raise errors.OffsetNotAvailableError(f"{partition.topic} gave no records below its end")
    return [bytes(r.value or b"") for r in fetched if r.offset in offsets], min(position, offsets.stop)


def commit(admin: KafkaAdminClient, topic: Topic, positions: Offsets) -> None:
    """Kafka takes this only while the group has no members. Otherwise they commit the same records in their time."""
    offsets = {TopicPartition(topic.name, index): OffsetAndMetadata(at, "", -1) for index, at in positions.items()}
    admin.alter_group_offsets(topic.group, offsets)
