"""A Kubernetes control plane with no node. etcd admits only the API server's certificate. Config: flags."""

import json
import shutil
import signal
import ssl
from collections.abc import Mapping
from pathlib import Path

from seckill_cli.stack.folder import LOOPBACK, Folder, locked, write_private
from seckill_cli.stack.program import Command, Program, flags, http_ok
from seckill_cli.stack.tools import tool

NAMESPACE = "default"


def certificates(folder: Folder, name: str) -> Path:
    """A folder with ca.crt, and a tls.crt and tls.key for loopback that serve as both server and client."""
    import trustme

    path = folder.state / f"{name}-tls"
    folder.create()
    with locked(path.with_suffix(".lock")):
        if not (path / "ca.crt").exists():
            shutil.rmtree(path, ignore_errors=True)
            authority = trustme.CA()
            leaf = authority.issue_cert(LOOPBACK, "localhost")
            files = {"tls.key": leaf.private_key_pem, "tls.crt": leaf.cert_chain_pems[0], "ca.crt": authority.cert_pem}
            for file_name, pem in files.items():
                write_private(path / file_name, pem.bytes().decode())
    return path


class HttpsServer(Program):
    @property
    def url(self) -> str:
        return f"https://{self.address}"

    @property
    def tls(self) -> Path:
        return certificates(self.folder, self.name)


class Etcd(HttpsServer):
    def defaults(self) -> Mapping[str, object]:
        peer = f"https://{LOOPBACK}:{self.other_port('peer')}"
        tls = {
            "cert-file": self.tls / "tls.crt",
            "key-file": self.tls / "tls.key",
            "trusted-ca-file": self.tls / "ca.crt",
            "client-cert-auth": "true",
        }
        return {
            "data-dir": "data",
            "logger": "zap",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            **tls,
            **{f"peer-{name}": value for name, value in tls.items()},
        }

    def command(self) -> Command:
        return [tool("etcd"), *flags(self.options)]

    def is_ready(self) -> bool:
        client = ssl.create_default_context(cafile=self.tls / "ca.crt")
        client.load_cert_chain(self.tls / "tls.crt", self.tls / "tls.key")
        return http_ok(f"{self.url}/health", tls=client)


class ApiServer(HttpsServer):
    stop_signal = signal.SIGKILL  # It keeps nothing of its own, and would wait a minute for open watches.

    def __init__(self, folder: Folder, name: str, config: Mapping[str, object] | None = None, *, etcd: Etcd) -> None:
        super().__init__(folder, name, config)
        self.etcd = etcd
        self.kubeconfig = folder.kubeconfig

    def defaults(self) -> Mapping[str, object]:
        accounts_key = certificates(self.folder, "service-accounts") / "tls.key"
        return {
            "etcd-servers": self.etcd.url,
            "etcd-cafile": self.etcd.tls / "ca.crt",
            "etcd-certfile": self.etcd.tls / "tls.crt",
            "etcd-keyfile": self.etcd.tls / "tls.key",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "tls-cert-file": self.tls / "tls.crt",
            "tls-private-key-file": self.tls / "tls.key",
            "token-auth-file": "tokens.csv",
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            "disable-admission-plugins": "ServiceAccount",
            "service-cluster-ip-range": "10.96.0.0/16",
            "service-account-issuer": self.url,
            "service-account-key-file": accounts_key,
            "service-account-signing-key-file": accounts_key,
            "profiling": "false",
        }

    def prepare(self) -> None:
        write_private(self.home / "tokens.csv", f"{self.password},admin,admin,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(self.tls / "ca.crt")}
        context = {"cluster": "seckill", "user": "admin", "namespace": NAMESPACE}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "seckill", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.password}}],
            "contexts": [{"name": "seckill", "context": context}],
            "current-context": "seckill",
        }
        write_private(self.kubeconfig, json.dumps(kubeconfig, indent=2))

    def command(self) -> Command:
        return [tool("kube-apiserver"), *flags(self.options)]

    def is_ready(self) -> bool:
        headers = {"Authorization": f"Bearer {self.password}"}
        tls = ssl.create_default_context(cafile=self.tls / "ca.crt")
        paths = ("readyz", f"api/v1/namespaces/{NAMESPACE}")
        return all(http_ok(f"{self.url}/{path}", headers=headers, tls=tls) for path in paths)


class GarbageCollector(Program):
    """Deletes what a deleted event owned. Start it after applying the CRD, which it is otherwise slow to notice."""

    def defaults(self) -> Mapping[str, object]:
        return {
            "kubeconfig": self.folder.kubeconfig,
            "controllers": "garbage-collector-controller",
            "leader-elect": "false",
            "secure-port": 0,
        }

    def command(self) -> Command:
        return [tool("kube-controller-manager"), *flags(self.options)]
