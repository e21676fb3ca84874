import pytest

from tests.operator.harness import CRD, Namespace, Release


@pytest.fixture(scope="session")
def crd(kubeconfig):
    cluster = Namespace(kubeconfig, "default")
    cluster.kubectl("apply", "-f", str(CRD))
    cluster.kubectl("wait", "--for=condition=Established", "--timeout=60s", "-f", str(CRD))


@pytest.fixture(scope="module")
def namespace(kubeconfig, crd):
    return Namespace.create(kubeconfig)


@pytest.fixture(scope="module")
def release(module_servers, namespace, redis_url, kafka_url, mysql):
    """The real order and inventory services, and an operator that has only the chart's Role. No pod ever runs."""
    database_url = mysql.create_database(namespace.name.replace("-", "_"))
    release = Release(module_servers, namespace, redis_url=redis_url, broker_url=kafka_url, database_url=database_url)
    yield release
    release.close()
