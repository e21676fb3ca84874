"""JSON lines on standard error, the libraries' lines included."""

import logging

from pythonjsonlogger.json import JsonFormatter

from seckill.runtime.settings import Settings


def start_logging(service: str, settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            "%(levelname)s %(name)s %(message)s",
            rename_fields={"levelname": "level", "name": "logger"},
            static_fields={"service": service},
            timestamp=True,
        )
    )
    logging.basicConfig(level=settings.log_level, handlers=[handler], force=True)
    logging.captureWarnings(True)
