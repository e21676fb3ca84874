"""Finds and ends a stack's processes by the mark in their environment, so a reused process id is never hit."""

import os
import signal
import time
from contextlib import suppress

import psutil

from seckill_cli.stack.folder import Folder, StackError
from seckill_cli.stack.program import MARK, STOP_TIMEOUT_S


def stack_processes(folder: Folder) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(MARK) == str(folder.path):
                found.append(process)
    return found


def end_processes(processes: list[psutil.Process], timeout_s: float) -> None:
    """Asks, and after the timeout kills. psutil checks that an id still belongs to the same process."""
    for numbers, wait_s in (((signal.SIGTERM, signal.SIGCONT), timeout_s), ((signal.SIGKILL,), STOP_TIMEOUT_S)):
        for process in processes:
            for number in numbers:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        deadline = time.monotonic() + wait_s
        while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
            time.sleep(0.05)
    if processes:
        raise StackError(f"Could not end process {', '.join(str(process.pid) for process in processes)}.")


def end_stack_processes(folder: Folder) -> int:
    """Ends them and their children, and returns how many had the mark."""
    found = stack_processes(folder)
    family = set(found)
    for process in found:
        with suppress(psutil.NoSuchProcess):  # PostgreSQL's children overwrite their environment.
            family.update(process.children(recursive=True))
    end_processes([process for process in family if process.pid != os.getpid()], STOP_TIMEOUT_S)
    for path in folder.pids.glob("*"):
        path.unlink(missing_ok=True)
    return len(found)


def _is_alive(process: psutil.Process) -> bool:
    """A zombie has ended once its other threads have, although nobody may ever collect it."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
