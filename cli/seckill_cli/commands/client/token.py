import click

from seckill.sale.ids import MAX_BUYER_LENGTH, is_buyer
from seckill_cli.client import CommandError, required_variable


@click.command("token")
@click.argument("buyer")
@click.option("--event", help="Name this event in the token, for an event that requires it.")
@click.option("--audience", envvar="SECKILL_BUYER_AUDIENCE", default="seckill", show_default=True, help="Its aud.")
@click.option("--ttl", "ttl_s", type=click.IntRange(1), default=3600, show_default=True, help="Seconds of validity.")
def command(buyer: str, event: str | None, audience: str, ttl_s: int) -> None:
    """Print a buyer's token, for trying the API with curl.

    It is signed with SECKILL_BUYER_SECRET.
    """
    from seckill_cli.client.tokens import buyer_token_signer

    secret = required_variable("SECKILL_BUYER_SECRET", "the key of buyer tokens")
    if not is_buyer(buyer):
        raise CommandError(f"A buyer has 1 to {MAX_BUYER_LENGTH} characters.")
    try:
        click.echo(buyer_token_signer(secret, ttl_s=ttl_s, event=event, audience=audience)(buyer))
    except UnicodeEncodeError:
        raise CommandError("The buyer, the options and SECKILL_BUYER_SECRET must be UTF-8 text.") from None
