"""Runs libvips off the event loop, on a few threads of low priority.

Work takes a slot before it loads its original, so what waits holds no picture, and memory is bounded by the slots.
"""

import asyncio
import ctypes
import os
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import TypeVar

from prometheus_client import Counter, Gauge, Histogram

from seckill.image.render.pictures import Picture, check_and_reduce, open_picture, render
from seckill.image.spans import child_span
from seckill.image.store.layout import Rendition
from seckill.runtime.settings import Settings
from seckill.runtime.telemetry import conventions
from seckill.sale.refusals import Unavailable

Result = TypeVar("Result")

MAX_WAITING = 1000
# Files that need more than this to decode are decoded one at a time.
HEAVY_BYTES = 96 << 20
# A tenth of a busy core. The very lowest priority would starve a cold image for as long as a rush lasts.
NICENESS = 10
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8

RENDERS = Counter("seckill_image_renders", "Renditions that were rendered.", ["preset", "format"])
RENDER_SECONDS = Histogram("seckill_image_render_seconds", "The time of a render, from decoding to encoding.")
IN_FLIGHT = Gauge("seckill_image_renders_in_hand", "Renders that run or wait for a thread.")


class Renderer:
    def __init__(self, settings: Settings) -> None:
        self._max_pixels = settings.image_max_pixels
        self._threads = ThreadPoolExecutor(settings.image_render_threads, "render", _lower_priority)
        # One more than the threads, so that storage is read and written while they are busy.
        self._slots = asyncio.Semaphore(settings.image_render_threads + 1)
        self._heavy = asyncio.Lock()
        self._in_flight = 0
        IN_FLIGHT.set_function(lambda: self._in_flight)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Is held from before a picture is loaded until it is dropped."""
        if self._in_flight >= MAX_WAITING:
            raise Unavailable("Too many renders are waiting.")
        self._in_flight += 1
        try:
            async with self._slots:
                yield
        finally:
            self._in_flight -= 1

    async def open(self, data: bytes) -> Picture:
        return await self._run(partial(open_picture, data, max_pixels=self._max_pixels))

    async def check_and_reduce(self, picture: Picture) -> bytes:
        return await self._run(partial(check_and_reduce, picture), picture.decoding_bytes)

    async def render(self, picture: Picture, rendition: Rendition) -> bytes:
        def work() -> bytes:
            with RENDER_SECONDS.time():
                return render(picture, rendition.preset, rendition.format)

        with child_span("render", {conventions.IMAGE: rendition.image, conventions.PRESET: rendition.preset_name}):
            data = await self._run(work, picture.decoding_bytes)
        RENDERS.labels(rendition.preset_name, rendition.extension).inc()
        return data

    async def _run(self, work: Callable[[], Result], decoding_bytes: int = 0) -> Result:
        async with self._heavy if decoding_bytes > HEAVY_BYTES else nullcontext():
            running = asyncio.wrap_future(self._threads.submit(work))
            try:
                return await asyncio.shield(running)
            finally:
                # A thread cannot be cancelled, and its memory counts until it ends.
                await asyncio.gather(running, return_exceptions=True)


def keep_heap_small() -> None:
    """Otherwise glibc keeps the largest picture that each thread has ever held, which doubles the process's size."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 256 << 10)  # larger blocks go back to the system as they are freed
    libc.mallopt(_M_ARENA_MAX, 2)
    libc.malloc_trim(0)


def _lower_priority() -> None:
    """On Linux both calls affect only this thread, and those that libvips starts from it."""
    os.nice(NICENESS)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
