import os
import signal
import subprocess
import sys

import psutil
import pytest

from seckill_cli.stack.control import down
from seckill_cli.stack.folder import Folder, StackError
from seckill_cli.stack.processes import stack_processes
from seckill_cli.stack.program import Program
from seckill_cli.stack.supervisor.restarter import Restarter
from tests.support.waiting import eventually


class Shell(Program):
    """Its scripts mark readiness with a redirection, as `touch` would be one more process to find."""

    def command(self):
        return ["sh", "-c", self.config.get("script", ">ready; exec sleep 300")]

    def is_ready(self):
        return (self.home / "ready").exists()


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "a stack")
    folder.create()
    folder.lock.touch()
    yield folder
    down(folder.path)


@pytest.fixture
def keep(folder):
    restarters = []
    yield lambda **config: restarters.append(Restarter(Shell(folder, "shell", config))) or restarters[-1]
    for restarter in restarters:
        restarter.stop()


def recorded_pid(folder):
    return int((folder.pids / "shell").read_text())


def test_a_killed_program_is_replaced_and_its_new_id_recorded(folder, keep):
    keep().first_start.result()
    for _ in range(5):
        killed = recorded_pid(folder)
        os.kill(killed, signal.SIGKILL)
        eventually(lambda killed=killed: recorded_pid(folder) != killed, interval_s=0.01)
    # A process has no environment for a moment while it starts another program.
    eventually(lambda: [process.pid for process in stack_processes(folder)] == [recorded_pid(folder)])


def test_a_held_program_stays_down_until_the_file_is_removed(folder, keep):
    restarter = keep()
    restarter.first_start.result()
    (folder.hold / "shell").touch()
    os.kill(recorded_pid(folder), signal.SIGKILL)
    eventually(lambda: not (folder.pids / "shell").exists())
    assert not stack_processes(folder)
    (folder.hold / "shell").unlink()
    eventually(lambda: restarter.is_ready)


def test_a_failed_start_shows_the_end_of_the_log(keep):
    with pytest.raises(StackError, match=r"(?s)shell exited.*shell\.log.*no such setting"):
        keep(script="echo no such setting; exit 3").first_start.result()


def test_a_suspended_program_is_ended(folder, keep):
    restarter = keep()
    restarter.first_start.result()
    os.kill(recorded_pid(folder), signal.SIGSTOP)
    restarter.stop()
    assert not stack_processes(folder)
    assert not list(folder.pids.iterdir())


def test_down_ends_programs_that_have_no_supervisor_and_their_children(folder):
    shell = Shell(folder, "shell", {"script": "env -i sleep 300 & >ready; wait"}).start()
    (child,) = psutil.Process(shell.process.pid).children()
    shell.send(signal.SIGSTOP)
    assert down(folder.path)
    assert not shell.is_running
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert not down(folder.path)


def test_down_spares_another_process_whose_id_is_in_a_stale_file(folder, tmp_path):
    neighbour = Shell(Folder(tmp_path / "a stack too"), "shell").start()
    unrelated = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, cwd=folder.path)
    try:
        (folder.pids / "redis").write_text(f"{neighbour.process.pid}\n")
        folder.supervisor_pid.write_text(f"{unrelated.pid}\n")
        assert not down(folder.path)
        assert neighbour.is_running
        assert unrelated.poll() is None
    finally:
        neighbour.kill()
        unrelated.communicate(b"\n")


def test_data_whose_creation_failed_is_created_afresh(folder):
    shell = Shell(folder, "shell")
    with pytest.raises(StackError, match="could not create its data"):
        shell.create_data(lambda draft: ["sh", "-c", 'mkdir "$0"; touch "$0/half"; exit 1', draft])
    shell.create_data(lambda draft: ["sh", "-c", 'mkdir "$0"; touch "$0/whole"', draft])
    shell.create_data(lambda draft: ["false"])
    assert [path.name for path in (shell.home / "data").iterdir()] == ["whole"]


def test_what_a_killed_program_left_behind_ends_before_it_starts_again(folder, keep):
    keep(script="sleep 300 & >ready; wait").first_start.result()
    first = eventually(lambda: len(now := stack_processes(folder)) == 2 and now)
    os.kill(recorded_pid(folder), signal.SIGKILL)
    eventually(lambda: len(now := stack_processes(folder)) == 2 and not set(now) & set(first))


@pytest.mark.slow
def test_rabbitmq_runs_beside_another_and_leaves_no_daemon(rabbitmq_url, servers):
    broker = servers.start("rabbitmq")
    assert broker.url != rabbitmq_url
    sockets = [each for process in stack_processes(servers.folder) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets} <= {"127.0.0.1", "::1"}
    broker.kill()
    eventually(lambda: not stack_processes(servers.folder))
