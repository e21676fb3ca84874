import pytest

from tests.gateway.scripted import Client, Services


@pytest.fixture(scope="session")
def _scripted_services():
    services = Services()
    yield services
    services.server.stop(0)


@pytest.fixture
def services(_scripted_services):
    _scripted_services.reset()
    return _scripted_services


@pytest.fixture(scope="session")
def _shared_gateway(session_servers, _scripted_services):
    return Client(
        session_servers,
        _scripted_services,
        buyer_secret_previous="previous" * 4,
        shop_token_previous="old-shop-token",
        cors_origins="https://Shop.example/, https://m.shop.example:443",
    )


@pytest.fixture
def gateway(_shared_gateway, services):
    return _shared_gateway
