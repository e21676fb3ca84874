"""What is particular to Kafka, and the parts of kafka-python's network layer that broker/kafka/network.py relies on."""

import socket
import threading

import pytest
from kafka import KafkaAdminClient, KafkaProducer, errors

from seckill.broker.kafka import offsets, topics
from seckill.broker.kafka.network import connect as connect_client
from seckill.broker.names import queue_names
from seckill_cli.stack.folder import LOOPBACK, free_port
from tests.broker.helpers import connections_to
from tests.support.waiting import eventually_async


@pytest.fixture
def broker_url(kafka_url):
    return kafka_url


@pytest.fixture
def config(kafka_url):
    return {"bootstrap_servers": kafka_url.removeprefix("kafka://")}


@pytest.fixture
def admin(config):
    with connect_client(KafkaAdminClient, config) as client:
        yield client


@pytest.fixture
def topic(broker, admin, prefix):
    return topics.require(admin, queue_names(prefix, "drop").orders)


async def test_an_idle_connection_is_kept_alive(kafka_url, connect):
    others, broker = connections_to(kafka_url), connect()
    await broker.provision("drop", 1)
    await broker.publish("drop", b"record")
    kept_alive = set()
    for each in connections_to(kafka_url) - others:
        with socket.fromfd(each.fd, each.family, each.type) as connection:
            kept_alive.add(connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
    assert kept_alive == {1}


async def test_closing_leaves_no_connection(kafka_url, connect):
    others, broker = connections_to(kafka_url), connect()
    await broker.provision("drop", 1)
    await broker.publish("drop", b"record")
    await broker.drain("drop", lambda _: broker.backlog("drop"))
    await broker.close()
    await eventually_async(lambda: connections_to(kafka_url) <= others)


def test_a_chosen_broker_describes_a_topic_as_the_admin_client_does(admin, topic):
    assert topics.Topic.parse(admin.network.describe_topic_at(topic.partitions[0].leader, topic.name)) == topic


def test_an_end_from_a_leader_of_another_epoch_is_not_trusted(admin, topic):
    assert offsets.find_unread(admin, topic, {}) == {}
    topic.partitions[0] = topic.partitions[0]._replace(epoch=topic.partitions[0].epoch + 1)
    with pytest.raises(errors.StaleMetadata, match="has changed"):
        offsets.find_unread(admin, topic, {})


def test_an_end_is_not_trusted_while_an_in_sync_replica_sees_the_topic_otherwise(admin, topic, monkeypatch):
    leader, describe = topic.partitions[0].leader, admin.network.describe_topic_at
    monkeypatch.setattr(admin.network, "describe_topic_at", lambda _, name: describe(leader, name))
    topic.partitions[0] = topic.partitions[0]._replace(in_sync=frozenset({leader, leader + 1}))
    with pytest.raises(errors.StaleMetadata, match="disagree"):
        offsets.find_unread(admin, topic, {})


def test_a_client_that_cannot_connect_says_why_and_leaves_no_thread():
    config = {"bootstrap_servers": f"{LOOPBACK}:{free_port()}", "bootstrap_timeout_ms": 1000, "client_id": "refused"}
    with pytest.raises(errors.KafkaConnectionError, match=r"(?i)refused"):
        connect_client(KafkaAdminClient, config)
    assert not [thread for thread in threading.enumerate() if "refused" in thread.name]


def test_a_client_does_not_ask_for_missing_topics_to_be_created(config):
    with connect_client(KafkaProducer, config) as producer:
        assert producer.network.cluster.metadata_request().allow_auto_topic_creation is False
