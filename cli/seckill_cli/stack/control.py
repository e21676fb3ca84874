"""Brings a stack up and down, for the commands and the tests."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from shlex import split

from seckill_cli.stack.folder import LOOPBACK, Folder, StackError
from seckill_cli.stack.options import Options
from seckill_cli.stack.processes import end_processes, end_stack_processes, stack_processes
from seckill_cli.stack.program import MARK, STOP_TIMEOUT_S
from seckill_cli.stack.tools import console, install

SUPERVISOR_STOP_TIMEOUT_S = 4 * STOP_TIMEOUT_S


class RunningStack:
    def __init__(self, folder: Folder, supervisor: "subprocess.Popen[str]") -> None:
        self.folder = folder
        self.is_detached = False
        self._supervisor = supervisor

    @property
    def env(self) -> dict[str, str]:
        """What sourcing the env file would export."""
        words = split(self.folder.env.read_text())
        exported = dict(word.split("=", 1) for word in words if "=" in word)
        return exported | {"PATH": exported["PATH"].removesuffix("$PATH") + os.environ.get("PATH", os.defpath)}

    def detach(self) -> None:
        """Lets the stack outlive this process."""
        self._tell("detach")
        self.is_detached = True

    def wait(self) -> int:
        return self._supervisor.wait()

    def _tell(self, line: str) -> None:
        print(line, file=self._supervisor.stdin, flush=True)

    def _follow_start(self) -> None:
        assert self._supervisor.stdout
        starting: list[str] = []
        with console.status("Starting") as status:
            for kind, text in map(json.loads, self._supervisor.stdout):
                match kind:
                    case "ready":
                        return
                    case "error":
                        raise StackError(text)
                    case "note":
                        console.print(text, markup=False, soft_wrap=True)
                    case "starting":
                        starting.append(text)
                    case "started":
                        starting.remove(text)
                status.update(f"Starting {', '.join(starting)}")
        raise StackError(f"The stack stopped before it was ready. See {self.folder.logs / 'supervisor.log'}.")


@contextmanager
def running(path: Path, options: Options, environment: Mapping[str, str] | None = None) -> Iterator[RunningStack]:
    """Enters once the stack is ready. On leaving, it ends the stack unless that has been detached."""
    folder = Folder(path)
    options = options.settled_for(folder)
    _claim(folder)
    for tool_set in options.tool_sets:
        install(tool_set)
    with (folder.logs / "supervisor.log").open("ab") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "seckill_cli.stack.supervisor", folder.path],
            cwd=folder.path,
            env=_inherited({**os.environ, **(environment or {})}) | {MARK: str(folder.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
            umask=0o077,
        )
    stack = RunningStack(folder, supervisor)
    try:
        stack._tell(json.dumps(asdict(options)))
        stack._follow_start()
        yield stack
    finally:
        if not stack.is_detached:
            with console.status("Stopping"):
                supervisor.send_signal(signal.SIGCONT)
                with suppress(subprocess.TimeoutExpired):
                    supervisor.communicate(timeout=SUPERVISOR_STOP_TIMEOUT_S)  # The end of its input stops it.
                # A supervisor that was refused must not end the stack of the one that holds the folder.
                if folder.supervisor_pid.exists() and folder.supervisor_pid.read_text() == f"{supervisor.pid}\n":
                    down(path)


def down(path: Path) -> bool:
    """Returns whether anything was running. The data stays."""
    folder = Folder(path)
    if not folder.lock.exists():
        return False
    supervisors = []
    with suppress(FileNotFoundError):
        recorded = folder.supervisor_pid.read_text()
        supervisors = [process for process in stack_processes(folder) if recorded == f"{process.pid}\n"]
    end_processes(supervisors, SUPERVISOR_STOP_TIMEOUT_S)
    orphans = end_stack_processes(folder)
    folder.supervisor_pid.unlink(missing_ok=True)
    return bool(supervisors or orphans)


def interrupt_on_termination() -> None:
    """Makes `kill` and a closed terminal unwind as Ctrl-C does, so that the command ends only after its stack."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup is respected.
            signal.signal(number, signal.default_int_handler)


def _claim(folder: Folder) -> None:
    """The lock file is what tells a stack's folder from one whose files are somebody else's."""
    if os.pathsep in str(folder.path):
        raise StackError(f"{folder.path} has a '{os.pathsep}' in it, so it cannot go on PATH. Use another --dir.")
    if not folder.lock.exists():
        for path in (folder.env, folder.kubeconfig, folder.targets, folder.pids, folder.data, folder.path / "bin"):
            if path.exists():
                raise StackError(f"{path} exists and is not a stack's. Use another --dir.")
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.lock.touch(mode=0o600)
    folder.create()


def _inherited(environment: dict[str, str]) -> dict[str, str]:
    """The caller's variables, made to hold in another working folder and behind a proxy."""
    if search_path := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(
            str(Path(part).absolute()) for part in search_path.split(os.pathsep)
        )
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every restart would compile its modules again.
    direct = ",".join(filter(None, [environment.get("no_proxy") or environment.get("NO_PROXY"), LOOPBACK]))
    return environment | {"no_proxy": direct, "NO_PROXY": direct}
