"""Stores for the node of node.sh, which can pull no image and has no StorageClass.

Redis, Kafka and MySQL run there as processes, with the arguments, variables and SQL that the chart renders for its
bundled stores. This module does the part of each image's entrypoint. The node's network is its own, so they keep
their usual ports.
"""

import socket
from concurrent.futures import ThreadPoolExecutor

from seckill_cli.stack.program import Program
from seckill_cli.stack.tools import install, tool
from seckill_operator.make_secrets import new_values
from tests.chart.rendering import environment, expand, render


class Bundled(Program):
    component = ""

    def __init__(self, folder, name, config, *, manifests, passwords, host):
        super().__init__(folder, name, config)
        self.manifests, self.host = manifests, host
        self.container = manifests.container(self.component)
        self.variables = environment(self.container, passwords)

    def localise(self, text):
        volume = next(mount["mountPath"] for mount in self.container["volumeMounts"] if mount["name"] == "data")
        text = expand(text, self.variables).replace(volume, str(self.home), 1)
        return text.replace(f"seckill-{self.component}.shop.svc", self.host)

    @property
    def arguments(self):
        return [self.localise(argument) for argument in self.container["args"]]

    def is_ready(self):
        socket.create_connection((self.host, self.container["ports"][0]["containerPort"]), 3).close()
        return True


class BundledRedis(Bundled):
    component = "redis"

    def command(self):
        return [tool("redis-server"), *self.arguments]


class BundledKafka(Bundled):
    component = "kafka"

    def defaults(self):
        return {
            name.removeprefix("KAFKA_").lower().replace("_", "."): self.localise(value)
            for name, value in self.variables.items()
            if name.startswith("KAFKA_") and name != "KAFKA_HEAP_OPTS"
        }

    def prepare(self):
        properties = self.write_options("server.properties", "=")
        format_storage = ["kafka.tools.StorageTool", "format", "-t", self.variables["CLUSTER_ID"], "-c", properties]
        self.run_once(self.java(*format_storage), "could not create its data")

    def command(self):
        return self.java("kafka.Kafka", "server.properties")

    def java(self, *arguments):
        frugal = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        return [tool("java"), *frugal, "-cp", install("kafka") / "jars/*", *arguments]


class BundledMySQL(Bundled):
    component = "mysql"

    def prepare(self):
        user, password = self.variables["MYSQL_USER"], self.variables["MYSQL_PASSWORD"]
        statements = [f"CREATE USER '{user}'@'%' IDENTIFIED BY '{password}';"]
        for database in (self.variables["MYSQL_DATABASE"], "second"):
            statements += [f"CREATE DATABASE {database};", f"GRANT ALL ON {database}.* TO '{user}'@'%';"]
        statements += self.manifests.all("ConfigMap")["seckill-mysql"]["data"].values()
        self.home.mkdir()
        (self.home / "init.sql").write_text("\n".join(statements))
        self.run_once([*self.command(), "--initialize-insecure", f"--init-file={self.home}/init.sql"], "did not set up")

    def command(self):
        return [tool("mysqld"), "--no-defaults", "--user=root", "--socket=mysql.sock", *self.arguments]


def start_stores(servers, host):
    """Returns the keys of a Secret that leads to them. The server also has an empty database named second."""
    manifests, passwords = render(), new_values()
    stores = [
        servers.define(kind, manifests=manifests, passwords=passwords, host=host)
        for kind in (BundledRedis, BundledKafka, BundledMySQL)
    ]
    with ThreadPoolExecutor() as threads:
        list(threads.map(Program.start, stores))
    order = environment(manifests.container("order"), passwords)
    secret = {}
    for section, store in zip(("redis", "broker", "database"), stores, strict=True):
        url = order[f"SECKILL_{section.upper()}_URL"]
        secret[f"{section}-url"] = url.replace(f"seckill-{store.component}.shop.svc", host)
        secret[f"{section}-password"] = order[f"SECKILL_{section.upper()}_PASSWORD"]
    return secret


def images_volume(namespace, folder):
    """What a StorageClass would provide for the chart's claim."""
    everywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": f"{namespace}-images"},
        "spec": {
            "capacity": {"storage": "100Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(folder)},
            "claimRef": {"namespace": namespace, "name": "seckill-images"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [everywhere]}},
        },
    }
