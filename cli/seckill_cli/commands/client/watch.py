import sys
import time
from contextlib import suppress

import click

TIMEOUT_S = 5


@click.command("watch")
@click.argument("event")
@click.option("--interval", type=click.FloatRange(0.1, 3600), default=1, show_default=True, help="Seconds apart.")
def command(event: str, interval: float) -> None:
    """Show a sale live, until Ctrl-C.

    In a pipe or a file, it writes a line for each reading.
    """
    from rich.live import Live

    from seckill_cli.client.shop import Shop
    from seckill_cli.client.watch import Watch

    watch = Watch(Shop.from_environment(timeout_s=TIMEOUT_S), event)
    with suppress(KeyboardInterrupt), Live(auto_refresh=False, redirect_stdout=False) as live:
        while True:
            if sys.stdout.isatty():
                live.update(watch.screen(live.console.height), refresh=True)
            else:
                click.echo(watch.line())
            time.sleep(interval)
            watch.poll()
