"""TLS, client certificates, logins and permissions on Kafka and RabbitMQ."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from kafka import KafkaAdminClient
from kafka import admin as acl

from seckill.broker import open_broker
from seckill.runtime.settings import Settings
from seckill.sale.refusals import Unavailable
from seckill_cli.stack.folder import LOOPBACK
from tests.broker.helpers import connections_to, drained, publish, receive_all, until_empty
from tests.support.documented_grants import kafka_operations, rabbitmq_permissions
from tests.support.waiting import eventually

PASSWORD = "p@ss-secret"
SESSION_MS = 3000


@pytest.fixture(scope="module")
def kafka(module_servers):
    """Its plain listener is the administrator's, and its other needs TLS, a client certificate and a login."""
    tls, node = module_servers.certificates(), module_servers.define("kafka")
    key = load_pem_private_key((tls / "tls.key").read_bytes(), None)
    pkcs8 = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tls / "keystore.pem").write_bytes(pkcs8 + (tls / "tls.crt").read_bytes())
    secured, module = f"{LOOPBACK}:{node.other_port('secured')}", "org.apache.kafka.common.security"
    plain = f'{module}.plain.PlainLoginModule required user_shop="{PASSWORD}";'
    node.config |= {
        "listeners": f"{node.options['listeners']},SASL_SSL://{secured}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "inter.broker.listener.name": "PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tls / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": tls / "ca.crt",
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{module}.scram.ScramLoginModule required;",
        "listener.name.sasl_ssl.plain.connections.max.reauth.ms": SESSION_MS,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    prefixed = acl.ACLResourcePatternType.PREFIXED
    grants = [
        acl.ACL(
            "User:shop",
            "*",
            acl.ACLOperation[operation],
            acl.ACLPermissionType.ALLOW,
            acl.ResourcePattern(acl.ResourceType[resource.upper()], prefix, prefixed),
        )
        for resource, prefix in [("Topic", "seckill."), ("Group", "seckill."), ("Topic", "nogroup.")]
        for operation in kafka_operations(resource)
    ]
    with KafkaAdminClient(bootstrap_servers=node.start().address) as client:
        login = acl.UserScramCredentialUpsertion("shop", acl.ScramMechanism.SCRAM_SHA_512, PASSWORD)
        client.alter_user_scram_credentials([login])
        assert not client.create_acls(grants)["failed"]
    return {"broker_url": f"kafkas://shop@{secured}", "broker_password": PASSWORD, "broker_tls_dir": tls}


@pytest.fixture(scope="module")
def rabbitmq(module_servers):
    tls, node = module_servers.certificates(), module_servers.define("rabbitmq")
    secured, definitions = f"{LOOPBACK}:{node.other_port('secured')}", tls / "definitions.json"
    accounts = {
        "users": [{"name": "shop", "password": PASSWORD, "tags": []}],
        "vhosts": [{"name": "sales"}, {"name": "private"}],
        "permissions": [{"user": "shop", "vhost": "sales"} | rabbitmq_permissions()],
    }
    definitions.write_text(json.dumps(accounts))
    node.config |= {
        "listeners.ssl.1": secured,
        "ssl_options.cacertfile": tls / "ca.crt",
        "ssl_options.certfile": tls / "tls.crt",
        "ssl_options.keyfile": tls / "tls.key",
        "ssl_options.verify": "verify_peer",
        "ssl_options.fail_if_no_peer_cert": "true",
        "load_definitions": definitions,
    }
    node.start()
    eventually(lambda: "startup complete" in node.log.read_text())
    return {"broker_url": f"amqps://shop@{secured}/sales", "broker_password": PASSWORD, "broker_tls_dir": tls}


@asynccontextmanager
async def client(settings):
    broker = open_broker(Settings(**settings))
    try:
        yield broker
    finally:
        await broker.close()


async def refusal(settings):
    async with client(settings) as broker:
        with pytest.raises(Unavailable) as raised:
            await broker.provision("refused", 1)
            await broker.backlog("refused")
    assert "\n" not in raised.value.detail
    assert "secret" not in raised.value.detail
    return raised.value.detail


@pytest.mark.parametrize(
    ("server", "mechanism"), [("kafka", "SCRAM-SHA-512"), ("kafka", "PLAIN"), ("rabbitmq", "PLAIN")]
)
async def test_a_queues_whole_life_needs_only_the_documented_permissions(request, server, mechanism):
    async with client(request.getfixturevalue(server) | {"kafka_sasl_mechanism": mechanism}) as broker:
        assert await broker.provision("drop", 1)
        assert await broker.provision("drop", 2)
        records = await publish(broker, 2, size=600_000)
        async with broker.subscribe("drop") as subscription:
            for delivery in await receive_all(subscription, records):
                await delivery.acknowledge()
            await until_empty(broker)
        records = await publish(broker, 2)
        assert await drained(broker) == records
        await broker.publish_dead_letter("drop", b"x", reason="why", trace_id="")
        await broker.remove("drop")
        assert await drained(broker) == []


async def test_a_login_is_renewed_on_its_connection_before_the_broker_ends_it(kafka):
    async with client(kafka | {"kafka_sasl_mechanism": "PLAIN"}) as broker:
        await broker.provision("drop", 1)
        records = await publish(broker, 1)
        before = connections_to(kafka["broker_url"])
        await asyncio.sleep(1.5 * SESSION_MS / 1000)
        records += await publish(broker, 1)
        assert connections_to(kafka["broker_url"]) == before
        assert sorted(await drained(broker)) == sorted(records)
        await broker.remove("drop")


@pytest.mark.parametrize("server", ["kafka", "rabbitmq"])
async def test_each_mistake_in_the_settings_is_named(request, server, module_servers, tmp_path, caplog):
    settings = request.getfixturevalue(server)
    url = settings["broker_url"]
    shutil.copy(settings["broker_tls_dir"] / "ca.crt", tmp_path)
    mistakes = [
        ({"broker_password": "wrong-secret"}, "SECKILL_BROKER_PASSWORD"),
        ({"broker_tls_dir": module_servers.certificates("other")}, "SECKILL_BROKER_TLS_DIR"),
        ({"broker_tls_dir": None}, "SECKILL_BROKER_TLS_DIR"),
        ({"broker_tls_dir": tmp_path}, "SECKILL_BROKER_"),
        ({"broker_tls_dir": None, "broker_url": url.replace("s://", "://")}, url.partition("//")[0]),
        ({"prefix": "foreign"}, "denied a permission"),
    ]
    if server == "kafka":
        mistakes += [
            ({"kafka_sasl_mechanism": "SCRAM-SHA-256"}, "SECKILL_KAFKA_SASL_MECHANISM"),
            ({"broker_url": url.replace("shop@", ""), "broker_password": ""}, "a user"),
            ({"prefix": "nogroup"}, "GroupAuthorizationFailed"),
        ]
    else:
        mistakes += [({"broker_url": url.replace("/sales", "/private")}, "virtual host")]
    lines = await asyncio.gather(*(refusal(settings | mistake) for mistake, _ in mistakes))
    for line, (_, expected) in zip(lines, mistakes, strict=True):
        assert line.lower().startswith(server)
        assert expected in line
    assert not caplog.records
