"""One long-running program: how to configure it, start it, see that it is ready, and end it.

Each program has a session of its own, so that a terminal's Ctrl-C cannot stop programs in the wrong order. Each also
carries the variable MARK, which names its folder. That, and never a pid file, is how a stack's processes are found.
"""

import os
import resource
import shutil
import signal
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from ssl import SSLContext
from typing import ClassVar, Self

import psutil

from seckill_cli.stack.folder import LOOPBACK, Folder, StackError, write_private

MARK = "_SECKILL_STACK"
READY_TIMEOUT_S = 180
STOP_TIMEOUT_S = 10
PROBE_TIMEOUT_S = 3
MAX_OPEN_FILES = 65_536

Command = Sequence[str | Path]


def http_ok(url: str, *, headers: Mapping[str, str] | None = None, tls: SSLContext | None = None) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        direct.open(urllib.request.Request(url, headers=dict(headers or {})), timeout=PROBE_TIMEOUT_S).close()
    except (OSError, HTTPException):
        return False
    return True


def flags(options: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items()]


def raise_open_files_limit() -> None:
    """A rush needs more sockets than the usual soft limit of 1,024. Children inherit the new limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_OPEN_FILES)), hard))


class Program:
    stop_signal: ClassVar[signal.Signals] = signal.SIGTERM

    def __init__(self, folder: Folder, name: str, config: Mapping[str, object] | None = None) -> None:
        self.folder = folder
        self.name = name
        self.config = dict(config or {})
        """Options in the program's own terms. They override its defaults at the next start, and None removes one."""
        self.home = folder.data / name
        self.log = folder.logs / f"{name}.log"
        self.process: subprocess.Popen[bytes] | None = None

    def defaults(self) -> Mapping[str, object]:
        return {}

    def prepare(self) -> None:
        """Writes configuration, and creates the data if there is none. Runs before every start."""

    def command(self) -> Command:
        raise NotImplementedError

    def environment(self) -> Mapping[str, str]:
        return os.environ

    def is_ready(self) -> bool:
        """May raise OSError for "not yet"."""
        return True

    @property
    def options(self) -> dict[str, object]:
        return {name: value for name, value in {**self.defaults(), **self.config}.items() if value is not None}

    @property
    def port(self) -> int:
        return self.folder.port(self.name)

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def password(self) -> str:
        return self.folder.secret(self.name)

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def other_port(self, purpose: str) -> int:
        return self.folder.port(f"{self.name}.{purpose}")

    def write_options(self, file_name: str, separator: str, header: str = "") -> Path:
        """An option whose value is a list gets one line for each item."""
        lines = [
            f"{name}{separator}{item}\n"
            for name, value in self.options.items()
            for item in (value if isinstance(value, list) else [value])
        ]
        return write_private(self.home / file_name, header + "".join(lines))

    def create_data(self, command: Callable[[Path], Command]) -> None:
        """Fills home/data once. The command works on a draft, so an interruption leaves no half-made data."""
        data, draft = self.home / "data", self.home / "draft"
        if not data.exists():
            shutil.rmtree(draft, ignore_errors=True)
            self.run_once(command(draft), "could not create its data")
            draft.rename(data)

    def run_once(self, command: Command, failure: str) -> None:
        """Runs a step of preparation, which `stop` and `kill` end as they would the program."""
        self.process = self._open(command)
        with suppress(subprocess.TimeoutExpired):
            if self.process.wait(READY_TIMEOUT_S) == 0:
                return
        self.kill()
        raise self.failure(failure)

    def spawn(self) -> subprocess.Popen[bytes]:
        self.end_group()
        self.prepare()
        self.process = self._open(self.command())
        write_private(self.folder.pids / self.name, f"{self.process.pid}\n", drafts=self.home)
        return self.process

    def wait_ready(self) -> None:
        deadline = time.monotonic() + READY_TIMEOUT_S
        while time.monotonic() < deadline:
            if not self.is_running:
                raise self.failure("exited")
            with suppress(OSError):
                if self.is_ready():
                    return
            time.sleep(0.1)
        raise self.failure(f"was not ready after {READY_TIMEOUT_S} s")

    def start(self) -> Self:
        self.spawn()
        try:
            self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def send(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)

    def stop(self) -> None:
        self.send(self.stop_signal)
        self.send(signal.SIGCONT)
        if self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_TIMEOUT_S)
        self.kill()

    def kill(self) -> None:
        self.end_group()
        (self.folder.pids / self.name).unlink(missing_ok=True)

    def end_group(self) -> None:
        """Ends its whole process group, also what outlived it, unless its id has passed to another process."""
        if self.process and (self.is_running or not psutil.pid_exists(self.process.pid)):
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def restart(self) -> Self:
        """As after a crash: on the same ports, with whatever reached the disk."""
        self.kill()
        return self.start()

    def failure(self, what: str) -> StackError:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 2000))
            tail = log.read().decode(errors="replace").splitlines()[-8:]
        return StackError("\n  ".join([f"{self.name} {what}. The end of {self.log}:", *tail]))

    def _open(self, command: Command) -> subprocess.Popen[bytes]:
        self.folder.create()
        self.home.mkdir(mode=0o700, exist_ok=True)
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.home,
                env={**self.environment(), MARK: str(self.folder.path)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,
            )
