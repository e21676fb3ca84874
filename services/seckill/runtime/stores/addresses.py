"""What the clients of all stores share: URLs with several hosts, TLS folders, and the wording of a failure."""

import ssl
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from seckill.runtime.settings import BadSetting
from seckill.sale.refusals import Unavailable


class Cause(Enum):
    LOGIN = "refused the login; check the user in {0}_URL and its password, there or in {0}_PASSWORD"
    PERMISSION = "denied a permission to the user in {0}_URL"
    TLS = "failed the TLS handshake; check the host in {0}_URL and the certificates in {0}_TLS_DIR"
    OTHER = "({0}_URL) failed"


@dataclass(frozen=True)
class Store:
    name: str
    settings: str
    """What its settings' names start with."""

    def failure(self, detail: object, cause: Cause = Cause.OTHER) -> Unavailable:
        text = " ".join(str(detail).split())[:300]
        # The libraries wrap TLS errors in their own, and keep only the text.
        if cause is Cause.OTHER and any(sign in text for sign in ("SSL", "TLS", "certificate")):
            cause = Cause.TLS
        return Unavailable(f"{self.name} {cause.value.format(self.settings)}: {text}")


@dataclass(frozen=True)
class TlsFiles:
    """The files of a folder that is laid out like a Kubernetes TLS Secret."""

    ca: str | None = None
    certificate: str | None = None
    key: str | None = None

    @classmethod
    def find(cls, store: Store, folder: Path | None) -> "TlsFiles":
        if folder is None:
            return cls()
        files = cls(*(str(p) if (p := folder / name).exists() else None for name in ("ca.crt", "tls.crt", "tls.key")))
        if files == cls() or bool(files.certificate) != bool(files.key):
            raise BadSetting(f"{store.settings}_TLS_DIR must hold ca.crt, or tls.crt with tls.key, or all three.")
        try:
            files.context()
        except OSError as error:
            raise BadSetting(f"{store.settings}_TLS_DIR must hold readable, unencrypted PEM files: {error}") from None
        return files

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        # Python 3.13 turned this on, and it refuses the authorities of several managed databases.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.certificate:
            context.load_cert_chain(self.certificate, self.key, password="")
        return context


@dataclass(frozen=True)
class Address:
    scheme: str
    hosts: list[tuple[str, int]]
    path: list[str]
    username: str
    password: str = field(repr=False)
    tls: TlsFiles | None

    @classmethod
    def parse(
        cls,
        store: Store,
        url: SecretStr,
        password: SecretStr,
        tls_dir: Path | None,
        *,
        default_ports: dict[str, int],
        tls_schemes: Collection[str],
    ) -> "Address":
        setting = f"{store.settings}_URL"
        scheme, _, rest = url.get_secret_value().strip().partition("://")
        if scheme not in default_ports:
            raise BadSetting(f"{setting} must start with one of {', '.join(f'{s}://' for s in default_ports)}")
        if tls_dir and scheme not in tls_schemes:
            raise BadSetting(f"{store.settings}_TLS_DIR is set, but {setting} starts with {scheme}://, without TLS.")
        login, _, rest = rest.rpartition("@")
        username, _, url_password = login.partition(":")
        hosts, _, path = rest.partition("/")
        if "?" in rest:
            raise BadSetting(f"{setting} takes no options after a '?'; TLS files go in {store.settings}_TLS_DIR.")
        try:
            parts = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
            nodes = [(part.hostname or "", part.port or default_ports[scheme]) for part in parts]
        except ValueError:
            nodes = []
        if not nodes or not all(host for host, _ in nodes):
            raise BadSetting(f"{setting} must list its servers as HOST:PORT, with commas between them.")
        return cls(
            scheme,
            nodes,
            [unquote(segment) for segment in path.split("/") if segment],
            unquote(username),
            password.get_secret_value() or unquote(url_password),
            TlsFiles.find(store, tls_dir) if scheme in tls_schemes else None,
        )


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
