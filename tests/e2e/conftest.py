"""tests/e2e/run describes the variables that choose the cluster and the image."""

import os

import pytest
import trustme

from tests.e2e.node_stores import images_volume, start_stores
from tests.e2e.release import CRD, Release

RELEASES = pytest.StashKey[list]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        report.sections += [(each.namespace, each.describe()) for each in item.config.stash.get(RELEASES, [])]
    return report


@pytest.fixture(scope="session")
def image():
    return os.environ.get("E2E_IMAGE") or pytest.fail("Start these tests with make e2e.")


@pytest.fixture(scope="session")
def next_image(image):
    return os.environ.get("E2E_NEXT_IMAGE", image)


@pytest.fixture(scope="session")
def new_release(image, session_servers, tmp_path_factory, pytestconfig):
    """Prepares a namespace and values, and installs nothing. On the node, releases share the stores' servers."""
    node_ip = os.environ.get("E2E_NODE_IP")
    stores = node_ip and start_stores(session_servers, node_ip)
    releases = pytestconfig.stash.setdefault(RELEASES, [])

    def prepare(database="seckill"):
        release = Release(image)
        releases.append(release)
        if stores:
            url = f"{stores['database-url'].rpartition('/')[0]}/{database}"
            release.create_secret("stores", stores | {"database-url": url})
            release.values |= {store: {"existingSecret": "stores"} for store in ("redis", "broker", "database")}
            release.values["broker"]["kafka"] = {"saslMechanism": "PLAIN"}
            release.apply(images_volume(release.namespace, tmp_path_factory.mktemp("images")))
        return release

    yield prepare
    for release in releases:
        release.delete()
        if release.values["crd"]["install"]:
            release.kubectl("delete", CRD, "--ignore-not-found", "--wait=false")


@pytest.fixture(scope="session")
def release(new_release):
    """Installed by Helm, with TLS on its gRPC calls."""
    release = new_release()
    authority = trustme.CA()
    leaf = authority.issue_cert(
        *(f"seckill-{name}.{release.namespace}.svc" for name in ("inventory", "order", "image"))
    )
    pems = {"ca.crt": authority.cert_pem, "tls.crt": leaf.cert_chain_pems[0], "tls.key": leaf.private_key_pem}
    release.create_secret("grpc-tls", {name: pem.bytes().decode() for name, pem in pems.items()})
    release.values["grpc"] = {"tlsSecret": "grpc-tls"}
    release.helm("install", "--wait")
    return release


@pytest.fixture(scope="session")
def second(release, new_release):
    """Beside the first, and not yet installed."""
    return new_release(database="second")
