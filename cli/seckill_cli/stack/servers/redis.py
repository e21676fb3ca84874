"""Redis and Valkey, with a password, their stock snapshots, and no eviction. Config: redis.conf directives."""

import socket
from collections.abc import Mapping

from seckill_cli.stack.folder import LOOPBACK
from seckill_cli.stack.program import PROBE_TIMEOUT_S, Command, Program
from seckill_cli.stack.tools import tool


class Redis(Program):
    tool_set = "redis"

    @property
    def url(self) -> str:
        password = self.options.get("requirepass")
        return f"redis://{f'default:{password}@' if password else ''}{self.address}/0"

    def defaults(self) -> Mapping[str, object]:
        return {
            "bind": LOOPBACK,
            "port": self.port,
            "requirepass": self.password,
            "maxmemory-policy": "noeviction",
            "set-proc-title": "no",  # A title overwrites the environment, and with it the stack's mark.
        }

    def prepare(self) -> None:
        self.write_options("redis.conf", " ")

    def command(self) -> Command:
        sentinel = ["--sentinel"] if any(name.startswith("sentinel") for name in self.config) else []
        return [tool(f"{self.tool_set}-server"), self.home / "redis.conf", *sentinel]

    def is_ready(self) -> bool:
        with socket.create_connection((LOOPBACK, self.port), PROBE_TIMEOUT_S) as connection:
            if "tls-port" in self.config:
                return True
            connection.sendall(f"AUTH {self.options.get('requirepass')}\r\nPING\r\n".encode())
            with connection.makefile("rb") as replies:
                replies.readline()
                return replies.readline().startswith((b"+PONG", b"-NOAUTH"))


class Valkey(Redis):
    tool_set = "valkey"
