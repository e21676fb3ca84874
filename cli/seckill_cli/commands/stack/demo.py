from contextlib import ExitStack
from pathlib import Path

import click

from seckill_cli.commands.stack import DEFAULT_FOLDER, FOLDER


@click.command()
@click.option("--keep", is_flag=True, help="Leave the stack running, with a sale page and something left to buy.")
@click.option("--dir", "path", type=FOLDER, help=f"[default: a temporary folder, or {DEFAULT_FOLDER} with --keep]")
@click.option("--buyers", type=click.IntRange(1, 1_000_000), default=100_000, show_default=True)
@click.option("--observe", is_flag=True, help="Add Jaeger and Prometheus.")
def command(keep: bool, path: Path | None, buyers: int, observe: bool) -> None:
    """Sell 1,000 units to a crowd, and audit the result.

    Starts the local stack, applies an example event and sends the crowd. Exits with 1 unless the sale was exact.
    """
    from tempfile import TemporaryDirectory

    from seckill_cli.demo import Demo
    from seckill_cli.stack.control import interrupt_on_termination, running
    from seckill_cli.stack.options import Options

    interrupt_on_termination()
    with ExitStack() as cleanup:
        if not path:
            scratch = None if keep else cleanup.enter_context(TemporaryDirectory(prefix="seckill-demo-"))
            path = Path(scratch or DEFAULT_FOLDER)
        click.echo("Starting Kubernetes, Kafka, MySQL, Redis and Seckill on this machine.", err=True)
        stack = cleanup.enter_context(running(path, Options(observe=observe)))
        demo = Demo(stack.env)
        demo.run(buyers)
        if keep:
            demo.invite()
            stack.detach()
