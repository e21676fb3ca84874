from contextlib import closing

import pytest

from tests.operator.harness import Namespace, Release


@pytest.fixture(scope="module")
def namespace(kubeconfig):
    namespace = Namespace.create(kubeconfig)
    namespace.install_crd()
    return namespace


@pytest.fixture(scope="module")
def release(module_servers, namespace, redis_url, kafka_url, mysql):
    """The real order and inventory services, and an operator that has only the chart's Role. No pod ever runs."""
    stores = {"redis_url": redis_url, "broker_url": kafka_url, "database_url": mysql.create_database(namespace.name)}
    with closing(Release(module_servers, namespace, **stores)) as release:
        yield release
