"""The `seckill` command: one subcommand for each module in commands/, imported only when it is needed.

A command reports an expected failure by raising click.ClickException, which prints one line and exits with 1.
"""

import pkgutil
from importlib import import_module
from typing import Any

import click

from seckill_cli import commands


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__) if module.name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects.
        except OSError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="seckill")
def main() -> None:
    """Run flash sales that sell exactly the stock. Start with `seckill demo`."""
