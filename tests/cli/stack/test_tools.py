"""The installer's own logic. Every test that starts a server exercises the real downloads."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from jgo.maven import Artifact

from seckill_cli.stack import tools
from seckill_cli.stack.folder import StackError


@pytest.fixture
def attempts(tmp_path, monkeypatch):
    """What each installation of the set "sample" will raise, in turn; None for one that works."""
    outcomes = []

    async def install_packages(name, prefix):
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
