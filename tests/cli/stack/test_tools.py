"""The installer's own logic. Every test that starts a server exercises the real downloads."""

import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from jgo.maven import Artifact

from seckill_cli.stack import tools
from seckill_cli.stack.folder import StackError


@pytest.fixture
def attempts(tmp_path, monkeypatch):
    """What each installation of the set "sample" will raise, in turn; None for one that works."""
    outcomes = []

    def install_packages(name, prefix, lock):
        prefix.mkdir()
        (prefix / f"attempt-{len(outcomes)}").touch()
        if error := outcomes.pop(0):
            raise error

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tools, "_install_packages", install_packages)
    monkeypatch.setitem(tools.TOOL_SETS, "sample", tools.ToolSet(("sample=1",), ("sample",)))
    return outcomes


def test_a_broken_installation_is_reported_in_one_line_and_then_done_afresh(attempts):
    attempts += [OSError("connection\nreset"), None]
    with pytest.raises(StackError, match=r"^Could not install sample: connection reset$"):
        tools.install("sample")
    assert [path.name for path in tools.install("sample").glob("attempt-*")] == ["attempt-1"]


def test_callers_at_once_share_one_installation(attempts):
    attempts += [None, OSError("installed twice")]
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(tools.install, ["sample"] * 8))) == 1
    assert len(attempts) == 1


def test_a_jar_is_used_only_if_it_has_its_pinned_hash(attempts, tmp_path, monkeypatch):
    attempts += [None, None]
    jar = tmp_path / "a-1.jar"
    pins = f"g:a:1 {hashlib.sha256(b'genuine').hexdigest()}"
    monkeypatch.setitem(tools.TOOL_SETS, "sample", tools.ToolSet((), (), pins))
    monkeypatch.setattr(Artifact, "resolve", lambda _: jar)
    jar.write_bytes(b"altered")
    with pytest.raises(StackError, match=r"a-1\.jar does not have its pinned SHA-256"):
        tools.install("sample")
    jar.write_bytes(b"genuine")
    assert (tools.install("sample") / "jars" / "a-1.jar").read_bytes() == b"genuine"


def test_rattlers_own_failure_is_reported_with_its_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(tools.TOOL_SETS, "sample", tools.ToolSet(("sample >=>1",), ()))
    with pytest.raises(StackError, match=r"^Could not install sample: .*>=>"):
        tools.install("sample")
    assert "rattler" not in sys.modules


@pytest.mark.parametrize(("spec", "status"), [("tzdata", 0), ("tzdata >=>1", 1)])
def test_the_installer_never_shuts_its_interpreter_down_under_rattlers_threads(tmp_path, spec, status):
    """The crash itself is rare, so an exit handler stands in for it."""
    script = (
        "import atexit, os, runpy; atexit.register(os._exit, 99);"
        "runpy.run_module('seckill_cli.stack.conda', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script, "sample", tmp_path, spec], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert (tmp_path / "share/zoneinfo/UTC").exists() == (status == 0)
