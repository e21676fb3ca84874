import os

import pytest

from seckill.runtime.settings import Settings
from seckill.runtime.stores.redis import connect_redis
from tests.image.seaweed import BUCKET, SeaweedFS


@pytest.fixture(autouse=True)
def no_outside_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def redis(redis_url):
    client = connect_redis(Settings(redis_url=redis_url))
    yield client
    await client.aclose()


@pytest.fixture(scope="session", autouse=True)
def starting_seaweed(request, session_servers):
    """SeaweedFS takes no write in its first 15 s, which pass while other tests run."""
    server = session_servers.define(SeaweedFS)
    if any({"store_url", "seaweed"} & set(test.fixturenames) for test in request.session.items):
        server.spawn()
    return server


@pytest.fixture(scope="session")
def seaweed(starting_seaweed):
    starting_seaweed.wait_ready()
    starting_seaweed.create_bucket()
    return starting_seaweed


@pytest.fixture(params=["folder", "s3"])
def store_url(request, no_outside_credentials, monkeypatch, tmp_path, prefix):
    if request.param == "folder":
        return (tmp_path / "product images").as_uri()
    for name, value in request.getfixturevalue("seaweed").variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{prefix}"
