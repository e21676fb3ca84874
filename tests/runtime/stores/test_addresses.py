"""A store's URL and TLS folder, as people type and mount them."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from seckill.broker import open_broker
from seckill.broker.names import queue_names
from seckill.runtime.settings import BadSetting, Settings
from seckill.runtime.stores.addresses import Address
from seckill.runtime.stores.database import database_url, open_engine
from seckill.runtime.stores.redis import REDIS, connect_redis

OPENERS = {"redis": connect_redis, "broker": open_broker, "database": open_engine}
seeded = settings(derandomize=True, deadline=None, database=None)


def parse(url):
    return Address.parse(REDIS, SecretStr(url), SecretStr(""), None, default_ports={"redis": 6379}, tls_schemes=())


@seeded
@given(st.text(), st.text())
def test_any_encoded_login_comes_back_unchanged(user, password):
    address = parse(f"redis://{quote(user, safe='')}:{quote(password, safe='')}@a:1, [::1]/0\n")
    assert (address.username, address.password) == (user, password)
    assert (address.hosts, address.path) == ([("a", 1), ("::1", 6379)], ["0"])


def test_a_password_with_unescaped_punctuation_is_understood():
    assert parse("redis://me:a/b?c#d@e:f@localhost").password == "a/b?c#d@e:f"


def test_the_password_setting_replaces_the_urls():
    url = database_url(Settings(database_url="mysql://me:old@localhost/shop", database_password="p@ss/%41"))
    assert url.password == "p@ss/%41"


@seeded
@given(
    st.sets(st.tuples(*[st.text("ab.-_", min_size=1, max_size=3).map(lambda end: "x" * 120 + end)] * 2), max_size=20)
)
def test_queue_names_never_collide(pairs):
    names = [name for pair in pairs for name in queue_names(*pair)]
    assert len({name.replace("_", ".") for name in names}) == 2 * len(pairs)
    assert all(len(name) <= 127 for name in names)


@pytest.mark.parametrize(
    ("store", "url", "complaint"),
    [
        ("redis", "", "must start with"),
        ("redis", "me:hunter2@localhost", "must start with"),
        ("redis", "redis://me:hunter2", "HOST:PORT"),
        ("redis", "redis://:hunter2@localhost:99999", "HOST:PORT"),
        ("redis", "redis://localhost:1,localhost:2", "several hosts"),
        ("redis", "redis://localhost/one", "must be a number"),
        ("redis", "redis://localhost?password=hunter2", "no options"),
        ("redis", "redis+sentinel://:hunter2@localhost", "the name"),
        ("redis", "redis+cluster://localhost/1", "only database 0"),
        ("broker", "localhost:9092", "kafka://"),
        ("broker", "kafka://localhost:9092,", "HOST:PORT"),
        ("broker", "kafka://me@localhost", "password"),
        ("broker", "amqp://localhost", "user"),
        ("database", "hunter2", "must look like"),
        ("database", "mysql://me:hunter2/shop", "must look like"),
        ("database", "mysql://me:a@hunter2@localhost/shop", "%40"),
        ("database", "sqlite:///shop", "must start with"),
    ],
)
def test_a_malformed_url_is_refused_by_name_without_its_password(store, url, complaint):
    with pytest.raises(BadSetting, match=complaint) as raised:
        OPENERS[store](Settings(**{f"{store}_url": url}))
    assert f"SECKILL_{store.upper()}_URL" in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["rediss://localhost", "kafkas://localhost", "postgresql://localhost/shop"])
@pytest.mark.parametrize("files", [[], ["ca.pem"], ["tls.crt"], ["ca.crt"]])
def test_an_incomplete_or_unreadable_tls_folder_is_refused(url, files, tmp_path):
    store = {"r": "redis", "k": "broker", "p": "database"}[url[0]]
    for name in files:
        (tmp_path / name).write_text("not PEM")
    with pytest.raises(BadSetting, match=f"SECKILL_{store.upper()}_TLS_DIR must hold"):
        OPENERS[store](Settings(**{f"{store}_url": url, f"{store}_tls_dir": tmp_path}))


def test_a_tls_folder_is_never_silently_ignored(tmp_path):
    with pytest.raises(BadSetting, match="without TLS"):
        connect_redis(Settings(redis_url="redis://localhost", redis_tls_dir=tmp_path))
