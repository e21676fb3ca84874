"""Times as a sale's own clock has them."""

from datetime import datetime

from seckill_cli.client.shop import Json


def seconds_until(sale: Json, field: str) -> float:
    return (datetime.fromisoformat(sale[field]) - datetime.fromisoformat(sale["serverTime"])).total_seconds()


def duration(seconds: float) -> str:
    """Its two largest units, as in "2h 05m"."""
    minutes, second = divmod(round(abs(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d {hour:02}h"
    if hours:
        return f"{hour}h {minute:02}m"
    return f"{minute}m {second:02}s" if minutes else f"{second}s"


def window(sale: Json) -> str:
    if not sale["serverTime"]:
        return f"from {sale['startsAt']} to {sale['endsAt']}"
    to_start, to_end = seconds_until(sale, "startsAt"), seconds_until(sale, "endsAt")
    if to_start > 0:
        return f"opens in {duration(to_start)}, for {duration(to_end - to_start)}"
    return f"closes in {duration(to_end)}" if to_end > 0 else f"closed {duration(to_end)} ago"
