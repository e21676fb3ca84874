from pathlib import Path

import click

from seckill_cli.commands.stack import folder_option


@click.command()
@folder_option
def command(path: Path) -> None:
    """Stop the local stack. Its data stays in its folder."""
    from seckill_cli.stack.control import down

    click.echo("Stopped." if down(path) else f"No stack is running in {path.resolve()}.")
