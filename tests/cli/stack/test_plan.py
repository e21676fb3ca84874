import json
import os
import socket
import subprocess
import sys
from unittest import mock

import pytest
from click.testing import CliRunner

from seckill.runtime.settings import Settings
from seckill_cli.main import main
from seckill_cli.stack.folder import LOOPBACK, Folder
from seckill_cli.stack.options import ROLES, Options
from seckill_cli.stack.supervisor.plan import Plan


def plan_in(path, **options):
    folder = Folder(path)
    folder.create()
    return Plan(folder, Options(**options).settled_for(folder))


def settings_of(service):
    with mock.patch.dict(os.environ, service.environment(), clear=True):
        return Settings()


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("options", [{}, {"broker": "rabbitmq", "database": "postgresql", "observe": True}])
def test_every_variable_of_a_process_is_a_valid_setting(tmp_path, role, options):
    (service,) = plan_in(tmp_path, **options).services[role]
    assert {name for name in service.options if name.islower()} <= Settings.model_fields.keys()
    settings = settings_of(service)
    assert settings.host == LOOPBACK
    assert settings.database_url.get_secret_value().startswith(options.get("database", "mysql"))


def test_options_reach_a_process_but_another_stacks_connections_do_not(tmp_path, monkeypatch):
    other = plan_in(tmp_path / "other", observe=True).exports()
    extra = {"SECKILL_LOG_LEVEL": "DEBUG", "SECKILL_REDIS_PASSWORD": "theirs", "SECKILL_HOST": "0.0.0.0"}
    for name, value in {**other, **extra}.items():
        monkeypatch.setenv(name, value)
    for (service,) in plan_in(tmp_path / "own").services.values():
        settings = settings_of(service)
        assert (settings.log_level, settings.host) == ("DEBUG", LOOPBACK)
        assert not settings.redis_password
        fields = {f"SECKILL_{field.upper()}" for field in Settings.model_fields} | {"KUBECONFIG"}
        leaked = {name for name, value in service.environment().items() if name in fields and other.get(name) == value}
        assert leaked <= {"SECKILL_NAMESPACE"}


def test_a_folder_keeps_its_ports_and_secrets_but_gives_up_a_port_that_was_taken(tmp_path):
    first = plan_in(tmp_path)
    before = first.exports()
    assert plan_in(tmp_path).exports() == before
    with socket.create_server((LOOPBACK, taken := first.folder.port("redis"))):
        assert first.folder.forget_taken_ports() == [taken]
        after = plan_in(tmp_path).exports()
    assert {name for name in before if before[name] != after[name]} == {"SECKILL_REDIS_URL"}


def test_an_outside_store_replaces_the_stacks_own(tmp_path):
    plan = plan_in(tmp_path, redis_url="redis+cluster://127.0.0.1:1", broker_url="kafka://u:p@127.0.0.1:2,127.0.0.1:3")
    assert not plan.parts.keys() & {"redis", "broker"}
    assert plan.exports()["SECKILL_REDIS_URL"] == "redis+cluster://127.0.0.1:1"
    assert plan.exports()["SECKILL_KAFKA_BROKERS"] == "127.0.0.1:2,127.0.0.1:3"


def test_the_env_file_survives_an_awkward_path_and_clears_what_does_not_apply(tmp_path):
    plan = plan_in(tmp_path / "it's $(here) é")
    plan.write_files()
    dump = "import json, os; print(json.dumps(dict(os.environ)))"
    script = '. "$0" && seckill --version >&2 && redis-cli --version >&2 && "$1" -c "$2"'
    stale = os.environ | {"SECKILL_JAEGER_URL": "http://127.0.0.1:1"}
    seen = json.loads(subprocess.check_output(["sh", "-c", script, plan.folder.env, sys.executable, dump], env=stale))
    assert {name: seen.get(name, "") for name in plan.exports()} == plan.exports()
    assert "SECKILL_JAEGER_URL" not in seen


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({"env": "mine"}, [], "is not a stack's"),
        ({"supervisor.lock": "", "state/database": "mysql"}, ["--database=postgresql"], "holds the data of --database"),
        ({}, ["--broker=kafka", "--broker-url=amqp://127.0.0.1:1"], "either --broker or --broker-url"),
        ({}, ["--replicas=redis=2"], "is not ROLE=N"),
        ({}, ["--alertmanager=127.0.0.1:1"], "needs --observe"),
    ],
)
def test_up_names_a_mistake_and_changes_nothing(tmp_path, files, arguments, message):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    done = subprocess.run(
        [sys.executable, "-m", "seckill_cli", "up", "-d", "--dir", tmp_path, *arguments], capture_output=True, text=True
    )
    assert done.returncode
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert {
        str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*") if path.is_file()
    } == files


def test_down_with_no_stack_says_so_and_creates_nothing(tmp_path):
    result = CliRunner().invoke(main, ["down", "--dir", str(tmp_path / "none")])
    assert (result.exit_code, list(tmp_path.iterdir())) == (0, [])
    assert "No stack is running" in result.output


def test_help_lists_the_commands_without_importing_a_heavy_library():
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "seckill_cli", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert all(f"\n  {command} " in done.stdout for command in ("up", "down", "demo", "audit"))
    assert not imported & {"rich", "grpc", "pydantic", "kubernetes", "urllib3", "rattler", "joserfc", "asyncio"}
