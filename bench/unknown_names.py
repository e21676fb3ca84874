"""What a flood of made-up event names costs a real event's page, its purchases and the database."""

import time
from concurrent.futures import ThreadPoolExecutor

import click
from sqlalchemy import Engine, text

from bench.support.load import Result, purchase_path, request, rush, warm_up
from bench.support.sales import open_sale, wait_until_stored
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import open_engine

# Without an extension, PostgreSQL counts only transactions.
COUNTS = {
    "mysql": ("statements", "SHOW GLOBAL STATUS LIKE 'Questions'"),
    "postgresql": ("transactions", "SELECT SUM(xact_commit + xact_rollback) FROM pg_stat_database"),
}


def sql_so_far(engine: Engine) -> int:
    with engine.connect() as connection:
        return int(connection.execute(text(COUNTS[engine.dialect.name][1])).one()[-1])


def describe(result: Result, status: int) -> str:
    total = sum(result["statuses"].values())
    errors = total - result["statuses"].get(str(status), 0)
    return f"{result['per_second']:,.0f} a second, {errors:,} errors in {total:,}"


@click.command(help=__doc__)
@click.option("--seconds", default=5.0, show_default=True)
@click.option("--connections", default=64, show_default=True, help="Of the real buyers.")
@click.option("--flood-connections", default=400, show_default=True)
def main(seconds: float, connections: int, flood_connections: int) -> None:
    unknown = [request("GET", f"/v1/events/old-{number}") for number in range(100_000)]
    duration = f"{seconds}s"

    def flood() -> Result:
        return rush("/", script=unknown, duration=duration, conns=flood_connections)

    with open_sale() as event, ThreadPoolExecutor(1) as pool:
        engine = open_engine(Settings())
        warm_up(event)
        for name, work in (("Idle", lambda: time.sleep(seconds)), ("The flood alone", flood)):
            before, started = sql_so_far(engine), time.monotonic()
            work()
            rate = (sql_so_far(engine) - before) / (time.monotonic() - started)
            print(f"{name}: {rate:,.0f} SQL {COUNTS[engine.dialect.name][0]} a second")
        for name, script, status in (("Page", [request("GET", f"/v1/events/{event}")], 200), ("Purchases", [], 202)):
            for is_flooded in (False, True):
                flooding = pool.submit(flood) if is_flooded else None
                result = rush(purchase_path(event), script=script, duration=duration, conns=connections)
                beside = f", beside a flood of {describe(flooding.result(), 404)}" if flooding else ""
                print(f"{name}: {describe(result, status)}{beside}")
                wait_until_stored(event)


if __name__ == "__main__":
    main()
