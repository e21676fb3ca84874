"""What holds for a stack that is up. These tests share the session's stack."""

import json
import ssl
import sys

import psutil
import pytest
import redis

from seckill_cli.stack.folder import LOOPBACK
from seckill_cli.stack.processes import stack_processes
from seckill_cli.stack.program import http_ok
from tests.support.waiting import eventually


def of_each_process(stack, read):
    """Starts again if a process ends meanwhile, as the workers of other tests' events do."""
    return eventually(
        lambda: [item for process in stack_processes(stack.folder) for item in read(process)], retry=(psutil.Error,)
    )


def test_the_env_file_has_the_fixed_names(stack):
    names = "URL BUYER_SECRET SHOP_URL SHOP_TOKEN REDIS_URL DATABASE_URL KAFKA_BROKERS"
    assert {f"SECKILL_{name}" for name in names.split()} <= stack.env.keys()
    assert stack.run("redis-cli", "-u", stack.env["SECKILL_REDIS_URL"], "ping").stdout == "PONG\n"
    assert http_ok(stack.env["SECKILL_GATEWAY_METRICS_URL"])
    for name in ("gateway", "inventory", "order", "image", "operator", "redis", "kafka", "database"):
        assert psutil.Process(stack.pid(name)) in stack_processes(stack.folder)


def test_everything_listens_on_loopback_only(stack):
    sockets = of_each_process(stack, psutil.Process.net_connections)
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN} == {
        LOOPBACK
    }


def test_other_users_can_read_nothing_in_the_folder(stack):
    # A draft of targets.json may vanish between the listing and its turn.
    modes = eventually(lambda: {path.name: path.stat().st_mode for path in stack.folder.path.iterdir()})
    assert [name for name, mode in modes.items() if mode & 0o077] == []


def test_no_secret_is_on_a_command_line(stack):
    commands = " ".join(of_each_process(stack, psutil.Process.cmdline))
    secrets = [path.read_text() for path in stack.folder.state.glob("*.secret") if path.stem != "kafka-cluster"]
    assert secrets
    assert not any(secret in commands for secret in secrets)


def test_redis_etcd_and_kubernetes_need_credentials(stack):
    folder = stack.folder
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(LOOPBACK, folder.port("redis")).ping()
    for name, path in (("etcd", "health"), ("kube-apiserver", "api")):
        tls = ssl.create_default_context(cafile=folder.state / f"{name}-tls" / "ca.crt")
        assert not http_ok(f"https://{LOOPBACK}:{folder.port(name)}/{path}", tls=tls)


def test_a_second_up_is_refused_and_leaves_the_stack_alone(stack):
    before = stack.pid("gateway"), stack.folder.env.read_text()
    done = stack.run(sys.executable, "-m", "seckill_cli", "up", "-d", "--dir", stack.folder.path, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: A stack is already running")
    assert (stack.pid("gateway"), stack.folder.env.read_text()) == before


def test_workers_follow_their_deployment_and_end_with_the_event(stack):
    event = stack.apply_event(workers={"min": 2, "max": 2})

    def ready_replicas():
        return json.loads(stack.kubectl("get", f"deployment/{event}-worker", "-ojson"))["status"].get("readyReplicas")

    eventually(lambda: ready_replicas() == 2, interval_s=0.5)
    assert stack.names(f"worker-{event}") == [f"worker-{event}-1", f"worker-{event}-2"]
    assert "process_cpu_seconds_total" in stack.metrics(f"worker-{event}-2")
    workers = [psutil.Process(stack.pid(name)) for name in stack.names(f"worker-{event}")]
    stack.delete_event(event)
    eventually(lambda: not any(worker.is_running() for worker in workers) and not stack.names(f"worker-{event}"))
