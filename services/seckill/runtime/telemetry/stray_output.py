"""Turns what bypasses `logging` into log records: uncaught errors, exit messages, and native code's standard error."""

import atexit
import faulthandler
import io
import logging
import os
import re
import sys
import threading
from typing import TextIO

MAX_LINE_BYTES = 16_384

_python, _native = logging.getLogger("python"), logging.getLogger("native")
# As in "E0000 00:00:1700000000.1 42 ssl.cc:12] Handshake failed", from gRPC's core.
_abseil_prefix = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ ")
_ABSEIL_LEVELS = {"I": logging.INFO, "W": logging.WARNING, "E": logging.ERROR, "F": logging.CRITICAL}
_ABSEIL_NOTICE = "WARNING: All log messages before absl::InitializeLog()"


class _LoggedText(io.TextIOBase):
    """Python writes the message of sys.exit here, as do libraries that print."""

    def write(self, text: str) -> int:
        if text.strip():
            _python.error("%s", text.strip())
        return len(text)


def capture_stray_output() -> TextIO:
    """Returns the real standard error, for the log itself."""
    real = os.fdopen(os.dup(2), "w", encoding="utf-8", errors="backslashreplace")
    faulthandler.enable(real)  # a process that crashes cannot relay its last words
    reading, writing = os.pipe()
    os.set_blocking(writing, False)  # a writer may hold the GIL, which the reader needs
    os.dup2(writing, 2)
    os.close(writing)
    relay = threading.Thread(target=_relay, args=(reading,), name="native-log", daemon=True)
    relay.start()

    @atexit.register
    def relay_the_rest() -> None:
        os.dup2(real.fileno(), 2)
        relay.join(0.5)

    sys.stderr = _LoggedText()
    sys.excepthook = lambda _, error, __: _python.critical("An exception was not caught", exc_info=error)
    threading.excepthook = lambda failure: _python.error("A thread failed", exc_info=failure.exc_value)
    sys.unraisablehook = lambda failure: _python.warning("An exception was ignored", exc_info=failure.exc_value)
    logging.captureWarnings(True)
    return real


def _relay(descriptor: int) -> None:
    with os.fdopen(descriptor, "rb") as pipe:
        while data := pipe.readline(MAX_LINE_BYTES):
            line = data.decode(errors="replace").strip()
            if prefix := _abseil_prefix.match(line):
                _native.log(_ABSEIL_LEVELS[prefix[1]], "%s", line[prefix.end() :])
            elif line and not line.startswith(_ABSEIL_NOTICE):
                _native.warning("%s", line)
