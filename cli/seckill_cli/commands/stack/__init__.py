"""The commands that run the local stack, and the options that they share."""

from pathlib import Path

import click

DEFAULT_FOLDER = Path(".seckill")
FOLDER = click.Path(file_okay=False, path_type=Path)

folder_option = click.option(
    "--dir", "path", type=FOLDER, default=DEFAULT_FOLDER, show_default=True, help="The stack's folder."
)
