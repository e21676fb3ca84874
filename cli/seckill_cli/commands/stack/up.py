import re
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

import click

from seckill_cli.commands.stack import folder_option


def _parse_replicas(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    from seckill_cli.stack.options import ROLES

    replicas = {}
    for value in values:
        if not (match := re.fullmatch(rf"({'|'.join(ROLES)})=([1-9])", value)):
            raise click.BadParameter(f"{value!r} is not ROLE=N, with N from 1 to 9 and one of {', '.join(ROLES)}.")
        replicas[match[1]] = int(match[2])
    return replicas


@click.command()
@folder_option
@click.option("--detach", "-d", is_flag=True, help="Return when ready, and leave the stack running.")
@click.option("--broker", type=click.Choice(["kafka", "rabbitmq"]), help="[default: the folder's, or kafka]")
@click.option("--database", type=click.Choice(["mysql", "postgresql"]), help="[default: the folder's, or mysql]")
@click.option("--observe", is_flag=True, help="Add Jaeger and Prometheus.")
@click.option("--alertmanager", metavar="HOST:PORT", help="Where Prometheus sends alerts. Needs --observe.")
@click.option("--replicas", metavar="ROLE=N", multiple=True, callback=_parse_replicas, help="Such as inventory=2.")
@click.option("--redis-url", metavar="URL", help="Use this Redis instead of starting one.")
@click.option("--broker-url", metavar="URL", help="Use this broker instead of starting one.")
@click.option("--database-url", metavar="URL", help="Use this database instead of starting one.")
@click.option(
    "--take-database",
    metavar="CODE",
    help="Move another release's database to this stack, with the code that its refusal gave. That release can then no"
    " longer use it, and its queued orders stay behind.",
)
def command(path: Path, detach: bool, **choices: Any) -> None:
    """Start the local stack, with no root and no Docker.

    Its servers are downloaded on first use. SECKILL_* and OTEL_* variables reach Seckill's processes, except for the
    addresses and secrets, which are the stack's own. A later start in the same folder finds its data again.
    """
    from seckill_cli.stack.control import interrupt_on_termination, running
    from seckill_cli.stack.options import Options

    if choices["alertmanager"] and not choices["observe"]:
        raise click.UsageError("--alertmanager needs --observe.")
    interrupt_on_termination()
    with running(path, Options(**{name: value for name, value in choices.items() if value})) as stack:
        if detach:
            stack.detach()
        click.echo("Seckill is up.")
        if choices["take_database"]:
            click.echo("The database belongs to this stack, and no other release can use it. Apply its events here.")
        addresses = {"Buyers": "", "Shop": "SHOP_", "Jaeger": "JAEGER_", "Prometheus": "PROMETHEUS_"}
        for label, name in addresses.items():
            if url := stack.env.get(f"SECKILL_{name}URL"):
                click.echo(f"  {label:<12}{url}")
        click.echo(f"  {'Logs':<12}{stack.folder.logs}")
        click.echo(f"To use it:  source {quote(str(stack.folder.env))}")
        click.echo(f"To stop it: {f'seckill down --dir {quote(str(stack.folder.path))}' if detach else 'Ctrl-C'}")
        if detach:
            return
        with suppress(KeyboardInterrupt):
            if stack.wait():
                raise click.ClickException(f"The stack's supervisor died. See {stack.folder.logs / 'supervisor.log'}.")
