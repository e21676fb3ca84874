"""TLS, logins and grants on MySQL and PostgreSQL."""

import shutil
from contextlib import closing

import pytest
import trustme
from sqlalchemy import make_url, text

from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import Database
from seckill.sale.refusals import Unavailable
from tests.support.documented_grants import mysql_privileges

CIPHER = {
    "mysql": "SELECT variable_value FROM performance_schema.session_status WHERE variable_name = 'Ssl_cipher'",
    "postgresql": "SELECT cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
}


@pytest.fixture(scope="module", params=["mysql", "postgresql"])
def secured(request, module_servers, tmp_path_factory):
    """The user "shop" has the documented grants, and must show a certificate that names no other host than its own."""
    tls, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    files = {"ca.crt": authority.cert_pem, "tls.crt": leaf.cert_chain_pems[0], "tls.key": leaf.private_key_pem}
    for name, pem in files.items():
        pem.write_to_path(tls / name)
        (tls / name).chmod(0o600)
    if request.param == "mysql":
        options = dict(zip(["ssl-ca", "ssl-cert", "ssl-key"], [tls / name for name in files], strict=True))
        server = module_servers.start("mysql", options)
        server.execute("CREATE USER shop IDENTIFIED BY 'p@ss-secret' REQUIRE X509")
        server.execute("CREATE DATABASE shop")
        server.execute(f"GRANT {mysql_privileges()} ON shop.* TO shop")
    else:
        rules = tmp_path_factory.mktemp("rules") / "pg_hba.conf"
        rules.write_text(
            "hostssl all shop all scram-sha-256 clientcert=verify-ca\nhost all seckill all scram-sha-256\n"
        )
        options = dict(
            zip(["ssl_ca_file", "ssl_cert_file", "ssl_key_file"], [tls / name for name in files], strict=True)
        )
        server = module_servers.start("postgresql", options | {"ssl": "on", "hba_file": rules})
        server.execute("CREATE USER shop PASSWORD 'p@ss-secret'")
        server.execute("CREATE DATABASE shop OWNER shop")
    url = f"{request.param}://shop@{server.address}/shop"
    return {"database_url": url, "database_password": "p@ss-secret", "database_tls_dir": tls}


async def ask(settings, statement="SELECT 1"):
    with closing(Database(Settings(**settings))) as database:
        return await database.transact(lambda connection: connection.scalar(text(statement)))


async def refusal(settings, statement="SELECT 1"):
    with pytest.raises(Unavailable) as raised:
        await ask(settings, statement)
    assert "\n" not in raised.value.detail
    assert "secret" not in raised.value.detail
    return raised.value.detail


async def test_the_documented_grants_can_migrate_over_verified_tls(secured, module_servers):
    module_servers.service("migrate", wait=False, **secured)
    assert module_servers.programs[-1].process.wait(120) == 0, module_servers.programs[-1].log.read_text()
    assert await ask(secured, "SELECT count(*) FROM alembic_version") > 0
    assert await ask(secured, CIPHER[make_url(secured["database_url"]).drivername])


async def test_each_mistake_in_the_settings_is_named(secured, module_servers, tmp_path):
    assert "SECKILL_DATABASE_PASSWORD" in await refusal(secured | {"database_password": "wrong-secret"})
    for mistake in [
        {"database_tls_dir": module_servers.certificates("other")},
        {"database_tls_dir": None, "database_tls": True},
        {"database_url": secured["database_url"].replace("127.0.0.1", "localhost")},
    ]:
        assert "SECKILL_DATABASE_TLS_DIR" in await refusal(secured | mistake)
    shutil.copy(secured["database_tls_dir"] / "ca.crt", tmp_path)
    assert "SECKILL_DATABASE_" in await refusal(secured | {"database_tls_dir": tmp_path})
    forbidden = "mysql.user" if secured["database_url"].startswith("mysql") else "pg_authid"
    assert "denied a permission" in await refusal(secured, f"SELECT count(*) FROM {forbidden}")


async def test_a_server_without_tls_is_refused_when_tls_is_asked_for(database_url):
    assert "SECKILL_DATABASE_TLS_DIR" in await refusal({"database_url": database_url, "database_tls": True})
