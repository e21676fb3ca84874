"""Keeps one program running, on a thread that sleeps until the program exits."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from seckill_cli.stack.folder import StackError
from seckill_cli.stack.program import Program

log = logging.getLogger(__name__)

HOLD_POLL_S = 0.05
MAX_BACKOFF_S = 2
STABLE_AFTER_S = 10


class Restarter:
    def __init__(self, program: Program, on_change: Callable[[], None] = lambda: None) -> None:
        self.program = program
        self.is_ready = False
        self.first_start: Future[None] = Future()
        """Done once the program has been ready, or has failed to get there."""
        self._on_change = on_change
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_running, name=program.name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        while self._thread.is_alive():  # It may have been about to start the program.
            self.program.stop()
            self._thread.join(0.1)
        self.program.kill()
        self._settle(StackError(f"{self.program.name} was stopped before it was ready."))

    def _keep_running(self) -> None:
        backoff_s = 0.0
        while not self._stopping.wait(backoff_s):
            if (self.program.folder.hold / self.program.name).exists():
                self.program.kill()
                self._settle(None)
                backoff_s = HOLD_POLL_S
                continue
            began = time.monotonic()
            status = self._run()
            if not self._stopping.is_set():
                log.warning("%s exited with status %d", self.program.name, status)
            # A program that was killed is not at fault, so only one that keeps failing by itself has to wait.
            is_failing = status > 0 and time.monotonic() - began < STABLE_AFTER_S
            backoff_s = min(MAX_BACKOFF_S, 2 * backoff_s + 0.1) if is_failing else 0

    def _run(self) -> int:
        try:
            process = self.program.spawn()
        except (StackError, OSError) as error:
            log.error("%s did not start: %s", self.program.name, error)
            self._settle(error)
            return 1
        while not self.is_ready and process.poll() is None:
            try:
                self.program.wait_ready()
            except StackError as error:
                self._settle(error)
            else:
                self._set_ready(True)
                self._settle(None)
        status = process.wait()
        self._settle(self.program.failure("exited"))
        self._set_ready(False)
        return status

    def _set_ready(self, is_ready: bool) -> None:
        self.is_ready = is_ready
        self._on_change()

    def _settle(self, error: Exception | None) -> None:
        if not self.first_start.done():
            self.first_start.set_exception(error) if error else self.first_start.set_result(None)


def stop_together(restarters: Iterable[Restarter]) -> None:
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(Restarter.stop, restarters))
