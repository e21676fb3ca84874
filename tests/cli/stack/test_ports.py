import socket
import subprocess
import sys

import pytest

from seckill_cli.stack import folder
from seckill_cli.stack.folder import Folder, StackError, free_port

CHOOSE = "from seckill_cli.stack import folder; folder.PORTS = [{}] * 200; print(folder.free_port())"


def test_another_process_is_not_given_a_port_whose_server_has_yet_to_listen():
    other = subprocess.run([sys.executable, "-c", CHOOSE.format(free_port())], capture_output=True, text=True)
    assert "There is no free port" in other.stderr


@pytest.fixture
def promised_port():
    """A port that another process was given, and does not listen on yet."""
    script = "from seckill_cli.stack.folder import free_port; print(free_port(), flush=True); open(0).read()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        yield int(other.stdout.readline())


def test_looking_for_a_port_never_binds_one_that_another_process_is_about_to_use(promised_port, monkeypatch):
    monkeypatch.setattr(folder, "PORTS", [promised_port] * 200)
    monkeypatch.setattr(socket, "create_server", lambda address: pytest.fail(f"{address} was bound."))
    with pytest.raises(StackError, match="no free port"):
        free_port()


def test_a_folder_gives_up_a_port_that_another_process_was_given_meanwhile(promised_port, tmp_path):
    stopped = Folder(tmp_path)
    stopped.remember("redis.port", lambda: str(promised_port))
    assert stopped.forget_taken_ports() == [promised_port]
    assert stopped.port("redis") != promised_port
