"""Seckill's images beside thumbor's, in one run: python -m bench.thumbor --help

Both fit the same photos into 400 x 400 as JPEG of quality 80, from originals on the local disk, and keep the results.
Thumbor has a process for each core. The cached answers are asked for by wrk, which must be on PATH: a client in Python
would be slower than the gateway that it measures.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
import psutil
import pyvips
import urllib3
from platformdirs import user_cache_path

from bench.support.photos import camera_photo, stack_url, upload_copies
from seckill_cli.stack.folder import LOOPBACK, Folder
from seckill_cli.stack.program import Command, Program, http_ok

THUMBOR = "thumbor==7.8.0"
COLD_CLIENTS = 8
CACHED_CONNECTIONS = 64


class Thumbor(Program):
    def defaults(self) -> dict[str, object]:
        settings = {
            "SECURITY_KEY": self.password,
            "LOADER": "thumbor.loaders.file_loader",
            "FILE_LOADER_ROOT_PATH": str(self.home / "originals"),
            "STORAGE": "thumbor.storages.no_storage",
            "RESULT_STORAGE": "thumbor.result_storages.file_storage",
            "RESULT_STORAGE_FILE_STORAGE_ROOT_PATH": str(self.home / "results"),
            "RESULT_STORAGE_STORES_UNSAFE": True,
            "QUALITY": 80,
            "PROGRESSIVE_JPEG": False,  # as Seckill's are, and quicker to write
        }
        return {name: repr(value) for name, value in settings.items()}

    def command(self) -> Command:
        place = [f"--ip={LOOPBACK}", f"--port={self.port}", f"--processes={len(os.sched_getaffinity(0))}"]
        return [_install_thumbor(), *place, f"--conf={self.write_options('thumbor.conf', ' = ')}"]

    def is_ready(self) -> bool:
        return http_ok(f"http://{self.address}/healthcheck")


def _install_thumbor() -> Path:
    home = user_cache_path("seckill", ensure_exists=True) / THUMBOR.replace("==", "-")
    if not (home / "bin/thumbor").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", "--disable-pip-version-check", THUMBOR], check=True)
    return home / "bin/thumbor"


def cold_renders_per_s(urls: Sequence[str]) -> float:
    def fetch(url: str) -> None:
        # A connection each, so that the kernel spreads them over thumbor's processes.
        answer = urllib3.request("GET", url, headers={"Connection": "close"}, timeout=120, retries=False)
        if answer.status != 200:
            raise SystemExit(f"{url} answered {answer.status}.")

    began = time.monotonic()
    with ThreadPoolExecutor(COLD_CLIENTS) as clients:
        list(clients.map(fetch, urls))
    return len(urls) / (time.monotonic() - began)


def cached_answers_per_s(url: str, seconds: int) -> float:
    command = ["wrk", "-t1", f"-c{CACHED_CONNECTIONS}", f"-d{seconds}s", "--timeout=10s", url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report or not (rate := re.search(r"Requests/sec: *(\S+)", report)):
        raise SystemExit(f"Some answers failed:\n{report}")
    return float(rate[1])


@contextmanager
def peak_memory(processes: Sequence[psutil.Process], figures: dict[str, float]) -> Iterator[None]:
    """Proportional set sizes, so that pages which forked processes share count once."""
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.2):
            now = sum(process.memory_full_info().pss for process in processes) / 2**20
            figures["peak memory, MiB"] = max(now, figures.get("peak memory, MiB", 0))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()


def cpu_s(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(urls: Sequence[str], processes: Sequence[psutil.Process], photo: bytes, seconds: int) -> dict[str, float]:
    figures: dict[str, float] = {}
    cold_renders_per_s(urls[:COLD_CLIENTS])  # loads the codecs
    with peak_memory(processes, figures):
        before = cpu_s(processes)
        figures["cold renders a second"] = cold_renders_per_s(urls[COLD_CLIENTS:])
        figures["CPU for a cold render, ms"] = 1000 * (cpu_s(processes) - before) / len(urls[COLD_CLIENTS:])
        figures["cached answers a second"] = cached_answers_per_s(urls[0], seconds)
    data = urllib3.request("GET", urls[0]).data
    result, whole = (pyvips.Image.new_from_buffer(each, "") for each in (data, photo))
    error = ((whole.resize(result.width / whole.width, gap=0) - result) ** 2).avg()
    return figures | {"width": result.width, "bytes": len(data), "mean squared error": error}


def stack_processes(role: str) -> list[psutil.Process]:
    pids = Folder(Path(os.environ["SECKILL_STACK_DIR"])).pids
    return [psutil.Process(int(path.read_text())) for path in pids.glob(f"{role}*")]


@click.command(help=__doc__)
@click.option("--photos", default=100, show_default=True, help="How many cold renders are timed.")
@click.option("--width", default=4000, show_default=True, help="Of each photo, in pixels.")
@click.option("--seconds", default=10, show_default=True, help="How long cached answers are timed.")
@click.option("--progressive", is_flag=True, help="Save the photos as editors do for the web.")
def main(photos: int, width: int, seconds: int, progressive: bool) -> None:
    if not shutil.which("wrk"):
        raise SystemExit("Install wrk, as with: apt-get install wrk")
    url, photo = stack_url("SECKILL_URL"), camera_photo(width, progressive=progressive)
    service, gateways = stack_processes("image"), stack_processes("gateway")
    before = cpu_s(service + gateways)
    names = upload_copies(photo, photos + COLD_CLIENTS)
    upload_ms = 1000 * (cpu_s(service + gateways) - before) / len(names)
    ours = measure([f"{url}/v1/images/{name}/thumb" for name in names], service + gateways, photo, seconds)
    service_mib = sum(process.memory_full_info().pss for process in service) / 2**20

    with tempfile.TemporaryDirectory() as path:
        folder = Folder(Path(path))
        folder.create()
        thumbor = Thumbor(folder, "thumbor")
        (thumbor.home / "originals").mkdir(parents=True)
        for name in names:
            (thumbor.home / "originals" / name).write_bytes(photo)
        parent = psutil.Process(thumbor.spawn().pid)
        try:
            thumbor.wait_ready()
            urls = [f"http://{thumbor.address}/unsafe/fit-in/400x400/{name}" for name in names]
            theirs = measure(urls, [parent, *parent.children()], photo, seconds)
        finally:
            thumbor.kill()

    print(f"{photos} photos, {width} pixels wide, {len(photo) / 1e6:.1f} MB each")
    print(f"{'':28}{'Seckill':>10}{'thumbor':>10}{'ratio':>8}")
    for name, figure in ours.items():
        print(f"{name:28}{figure:10.1f}{theirs[name]:10.1f}{figure / theirs[name]:8.2f}")
    print(f"Seckill's memory includes the gateway's; the image service alone ends with {service_mib:.0f} MiB.")
    print(f"Seckill also checks and reduces each photo once, at its upload, for {upload_ms:.0f} ms of CPU.")


if __name__ == "__main__":
    main()
