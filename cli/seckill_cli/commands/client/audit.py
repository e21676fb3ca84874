import sys

import click

from seckill_cli.client import echo_json, json_option


@click.command("audit")
@click.argument("event")
@json_option
def command(event: str, as_json: bool) -> None:
    """Account for every unit of an event's stock.

    Exits with 0 if the units add up, 1 if they do not, and 2 if the audit could not be made.
    """
    from seckill_cli.client.shop import Shop

    audit = Shop.from_environment().audit(event)
    if as_json:
        echo_json(audit)
    else:
        from seckill_cli.client.display import render_audit, show

        show(render_audit(audit))
    sys.exit(0 if audit["balanced"] else 1)
