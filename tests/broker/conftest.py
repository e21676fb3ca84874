import pytest

from seckill.broker import open_broker
from seckill.runtime.settings import Settings


@pytest.fixture(params=["kafka", "rabbitmq"])
def broker_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
async def connect(broker_url, prefix):
    """Opens clients that share nothing but the server, as separate processes would."""
    opened = []

    def connect(**settings):
        opened.append(open_broker(Settings(**{"broker_url": broker_url, "prefix": prefix} | settings)))
        return opened[-1]

    yield connect
    for broker in opened:
        await broker.close()


@pytest.fixture
async def broker(connect):
    """A client, with the queue "drop" provisioned."""
    broker = connect()
    await broker.provision("drop", 2)
    return broker
