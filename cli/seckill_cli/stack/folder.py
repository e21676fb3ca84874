"""A stack's folder, and the ports and secrets that it remembers from one start to the next."""

import fcntl
import random
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

LOOPBACK = "127.0.0.1"
# Below the kernel's range for outgoing connections, one of which could take a port while its process restarts.
PORTS = range(10_000, 32_768)

_handed_out: dict[int, socket.socket] = {}
_choosing = threading.RLock()


class StackError(click.ClickException):
    """An expected failure, which the command shows without a traceback."""


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def _reserve(port: int) -> bool:
    """Keeps other stacks off a port while its server is not listening. The claim ends with this process."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0seckill-port-{port}")
    except OSError:
        claim.close()
        return False
    _handed_out[port] = claim
    return True


def free_port() -> int:
    with _choosing:
        # SystemRandom, as two test runs with one seed would choose alike.
        for port in random.SystemRandom().sample(PORTS, 200):
            if _reserve(port) and is_free(port):  # A probe binds the port, so it must never touch another's.
                return port
    raise StackError(f"There is no free port on {LOOPBACK}.")


def write_private(path: Path, text: str, *, drafts: Path | None = None) -> Path:
    """Replaces the file in one step, so that a reader never sees half of it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = (drafts or path.parent) / f".{path.name}.{threading.get_native_id()}"
    draft.touch(mode=0o600)
    draft.write_text(text)
    return draft.replace(path)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[int]:
    """Without `wait`, raises BlockingIOError if the lock is taken. The kernel frees it when its holder dies."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield file.fileno()


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.env = self.path / "env"
        self.pids = self.path / "pids"
        self.logs = self.path / "logs"
        self.hold = self.path / "hold"
        self.data = self.path / "data"
        self.state = self.path / "state"
        self.kubeconfig = self.path / "kubeconfig"
        self.targets = self.path / "targets.json"
        self.lock = self.path / "supervisor.lock"
        self.supervisor_pid = self.path / "supervisor.pid"

    def create(self) -> None:
        for folder in (self.path, self.pids, self.logs, self.hold, self.data, self.state):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def port(self, name: str) -> int:
        return int(self.remember(f"{name}.port", lambda: str(free_port())))

    def secret(self, name: str) -> str:
        return self.remember(f"{name}.secret", lambda: secrets.token_hex(24))

    def remember(self, name: str, make: Callable[[], str]) -> str:
        path = self.state / name
        with _choosing:
            if not path.exists():
                write_private(path, make())
        return path.read_text()

    def recall(self, name: str) -> str | None:
        path = self.state / name
        return path.read_text() if path.exists() else None

    def forget_port(self, name: str) -> None:
        if port := self.recall(f"{name}.port"):
            (self.state / f"{name}.port").unlink()
            if claim := _handed_out.pop(int(port), None):
                claim.close()

    def forget_taken_ports(self) -> list[int]:
        """Gives up, and returns, the ports that another program has taken since. Call it while nothing runs."""
        ports = {path.stem: int(path.read_text()) for path in self.state.glob("*.port")}
        ours = {port for port in ports.values() if port in _handed_out or _reserve(port)}
        taken = {name: port for name, port in ports.items() if not (port in ours and is_free(port))}
        for name in taken:
            self.forget_port(name)
        return sorted(taken.values())
