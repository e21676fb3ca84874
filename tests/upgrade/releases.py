"""Earlier releases, each installed from this repository's history with the dependencies that it pinned.

A release is driven only as its documentation allows: `seckill up` and `down`, the stack's folder, kubectl and HTTP.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from seckill_cli.stack.folder import locked
from tests.support.stack import StackClient
from tests.support.waiting import eventually

# The commits whose data the working tree must be able to open.
RELEASES = ["088dd57"]

ROOT = Path(__file__).parents[2]


def _run(*command, env=None):
    # A search path would put the working tree's code before the release's.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | (env or {})
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed: {done.stdout}{done.stderr}"
    return done.stdout


def archive(commit):
    done = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if done.returncode:
        pytest.fail(
            f"The upgrade test needs the released commit {commit}, which this checkout lacks. "
            f"In a shallow clone, run `git fetch --unshallow`. Git said: {done.stderr.decode().strip()}",
            pytrace=False,
        )
    return done.stdout


class Release:
    def __init__(self, commit):
        """Installs it inside the tests' own virtual environment, where later runs find it."""
        tar = archive(commit)
        self.venv = Path(sys.prefix, "releases", commit)
        self.python, self.seckill = self.venv / "bin/python", self.venv / "bin/seckill"
        self.venv.parent.mkdir(exist_ok=True)
        uv, marker = Path(sys.executable).with_name("uv"), self.venv / ".installed"
        with locked(self.venv.with_name(f"{commit}.lock")), TemporaryDirectory() as source:
            if not marker.exists():
                subprocess.run(["tar", "-x", "-C", source], input=tar, check=True)
                _run(uv, "venv", "--clear", "--python", sys.executable, self.venv)
                _run(uv, "pip", "install", "--python", self.python, "-c", f"{source}/constraints.txt", source)
                marker.touch()

    @contextmanager
    def stack(self, path, env, **stores):
        options = [f"--{store}={kind}" for store, kind in stores.items()]
        try:
            _run(self.seckill, "up", "--detach", "--dir", path, *options, env=env)
            sourced = _run("sh", "-c", '. "$0" && env -0', path / "env")
            yield ReleasedStack(self, path, dict(line.split("=", 1) for line in sourced.split("\0") if line))
        finally:
            _run(self.seckill, "down", "--dir", path)


class ReleasedStack(StackClient):
    def __init__(self, release, path, env):
        super().__init__(path, env)
        self.release = release

    def assert_runs_the_release(self, *names):
        """Asks each process's own interpreter, in its folder and environment, where Seckill's code is."""
        script = "import seckill, seckill_operator; print(seckill.__file__, seckill_operator.__file__, sep='\\n')"
        for name in names:
            process = psutil.Process(self.pid(name))
            command = [process.cmdline()[0], "-c", script]
            files = subprocess.check_output(command, cwd=process.cwd(), env=process.environ(), text=True).splitlines()
            assert [Path(file).is_relative_to(self.release.venv) for file in files] == [True, True], (name, files)

    def stop_and_hold(self, *names):
        processes = [psutil.Process(self.pid(name)) for name in names]
        for name, process in zip(names, processes, strict=True):
            (self.folder.hold / name).touch()
            process.terminate()
        eventually(lambda: not any(process.is_running() for process in processes))
