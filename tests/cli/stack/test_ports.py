import subprocess
import sys

from seckill_cli.stack.folder import free_port

CHOOSE = "from seckill_cli.stack import folder; folder.PORTS = [{}] * 200; print(folder.free_port())"


def test_another_process_is_not_given_a_port_whose_server_has_yet_to_listen():
    other = subprocess.run([sys.executable, "-c", CHOOSE.format(free_port())], capture_output=True, text=True)
    assert "There is no free port" in other.stderr
