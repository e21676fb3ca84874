"""The queue of orders. The URL picks the broker, and only that broker's client is imported."""

from seckill.broker.interface import Broker
from seckill.runtime.settings import Settings
from seckill.runtime.stores.addresses import Address, Store


def open_broker(settings: Settings) -> Broker:
    """Connects on first use, so it succeeds while the broker is down."""
    address = Address.parse(
        Store("The broker", "SECKILL_BROKER"),
        settings.broker_url,
        settings.broker_password,
        settings.broker_tls_dir,
        default_ports={"kafka": 9092, "kafkas": 9093, "amqp": 5672, "amqps": 5671},
        tls_schemes=("kafkas", "amqps"),
    )
    if address.scheme.startswith("amqp"):
        from seckill.broker.rabbitmq.broker import RabbitMQBroker

        return RabbitMQBroker(address, settings)
    from seckill.broker.kafka.broker import KafkaBroker

    return KafkaBroker(address, settings)
