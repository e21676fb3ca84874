"""The demo's sale. It takes the paths that people do: kubectl for the event, and HTTP for buyers and the shop."""

import asyncio
import csv
import io
import json
import subprocess
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from shlex import quote

import click
import urllib3
import uvloop
import yaml
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, track

from seckill_cli.client.display import render_audit, show, table, text
from seckill_cli.client.shop import Json, Shop, path_of
from seckill_cli.client.tokens import buyer_token_signer
from seckill_cli.crowd import ACCEPTED, Crowd, CrowdResult
from seckill_cli.stack.folder import StackError
from seckill_cli.stack.tools import BAR_OPTIONS, console

WAIT_S = 120
RESTOCK = 10
PRODUCT = {
    "title": "Comet runner",
    "description": "A light running shoe in a numbered edition. One pair for each buyer.",
    "image": "shoe",
}


def faults_of(*, due: int, tally: CrowdResult, stored_ids: list[str], audit: Json) -> list[str]:
    """Why a sale in which `due` orders should have been accepted was not exact."""
    checks = {
        f"{tally.outcomes[ACCEPTED]:,} purchases were accepted instead of {due:,}": tally.outcomes[ACCEPTED] == due,
        "some buyers got an answer other than accepted or sold_out": tally.outcomes.keys() <= {ACCEPTED, "sold_out"},
        "the ledger's orders are not the accepted ones": sorted(stored_ids) == sorted(tally.order_ids),
        "the audit does not balance": audit["balanced"],
    }
    return [fault for fault, holds in checks.items() if not holds]


class Demo:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._shop = Shop(env["SECKILL_SHOP_URL"], env["SECKILL_SHOP_TOKEN"])
        self._event = yaml.safe_load((files("seckill_cli") / "demo-event.yaml").read_text())
        now = datetime.now(UTC)
        # An event keeps what it sold under its name, so a folder that is used again needs a new one.
        self._name = self._event["metadata"]["name"] = f"demo-{now:%m%d-%H%M%S}"
        self._event["spec"] |= {
            "startsAt": (now - timedelta(minutes=1)).isoformat(timespec="seconds"),
            "endsAt": (now + timedelta(hours=12)).isoformat(timespec="seconds"),
        }
        self._items: list[Json] = self._event["spec"]["items"]

    def run(self, buyers: int) -> None:
        stock = sum(item["stock"] for item in self._items)
        self._apply()
        show(text(f"{self._name} is open: {stock:,} units, {buyers:,} buyers, one unit each.", "bold"), "")
        tally = uvloop.run(self._send_crowd(buyers))
        speed = tally.summary()
        show(
            table(["answer", "buyers"], tally.outcomes.most_common(), numeric=["buyers"]),
            text(
                f"{speed['purchases']:,} purchases in {tally.seconds:.1f} s: {speed['perSecond']:,} a second."
                f" Half were answered within {speed['p50Ms']} ms, and 99% within {speed['p99Ms']} ms."
            ),
            "",
        )
        audit = self._drained_audit()
        show(render_audit(audit))
        due = min(stock, buyers)
        if faults := faults_of(due=due, tally=tally, stored_ids=self._stored_ids(), audit=audit):
            raise click.ClickException(f"The sale was not exact: {'; '.join(faults)}. With --dir, its logs are kept.")
        show(text(f"Exact: {due:,} buyers were accepted, and the ledger holds those {due:,} orders.", "green"))

    def invite(self) -> None:
        from seckill_cli.sample_picture import sample_picture

        self._put("images", "shoe", sample_picture(), "image/jpeg")
        self._put("products", "shoe", json.dumps(PRODUCT).encode(), "application/json")
        for item in self._items:
            item["stock"] += RESTOCK
        self._apply()
        url, folder = self._env["SECKILL_URL"], quote(self._env["SECKILL_STACK_DIR"])
        token = buyer_token_signer(self._env["SECKILL_BUYER_SECRET"], ttl_s=12 * 3600)("you")
        click.echo(
            f"\nThe stack stays up, with {RESTOCK} more of each size on sale. Buy one in a browser:\n"
            f"  {url}/sale/{self._name}#token={token}\n"
            "\nor from a shell:\n"
            f"  source {folder}/env\n"
            "  curl -X POST -H \"Authorization: Bearer $(seckill token ann)\" -H 'Idempotency-Key: first' \\\n"
            f"    $SECKILL_URL/v1/events/{self._name}/items/{self._items[0]['sku']}/orders\n"
            f"  seckill audit {self._name}\n"
            "  kubectl get seckillevents\n"
        )
        for name in ("Jaeger", "Prometheus"):
            if address := self._env.get(f"SECKILL_{name.upper()}_URL"):
                click.echo(f"{name}: {address}")
        click.echo(f"To stop it: seckill down --dir {folder}")

    def _apply(self) -> None:
        with console.status(f"Applying the SeckillEvent {self._name}"):
            self._kubectl("apply", "--validate=false")
            self._kubectl("wait", "--for=condition=Ready", f"--timeout={WAIT_S}s")

    def _kubectl(self, *arguments: str) -> None:
        done = subprocess.run(
            ["kubectl", f"--cache-dir={self._env['SECKILL_STACK_DIR']}/data/kubectl", *arguments, "-f", "-"],
            input=json.dumps(self._event),
            env={name: self._env[name] for name in ("PATH", "KUBECONFIG")},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise StackError(f"kubectl {arguments[0]} failed: {done.stderr.strip()}")

    def _put(self, kind: str, name: str, body: bytes, content_type: str) -> None:
        headers = {"Authorization": f"Bearer {self._env['SECKILL_SHOP_TOKEN']}", "Content-Type": content_type}
        answer = urllib3.request(
            "PUT", self._shop.url + path_of(kind, name), body=body, headers=headers, timeout=WAIT_S
        )
        if answer.status >= 300:
            raise StackError(f"The shop's API refused {kind}/{name}: {answer.data.decode(errors='replace')}")

    async def _send_crowd(self, buyers: int) -> CrowdResult:
        crowd = Crowd(self._env["SECKILL_URL"])
        names, skus = (f"buyer-{n}" for n in range(buyers)), [item["sku"] for item in self._items]
        signed = crowd.purchases(self._name, skus, names, self._env["SECKILL_BUYER_SECRET"])
        # Signed beforehand, as a shop's buyers are, so that signing is not counted in the speed.
        purchases = list(track(signed, "Signing buyers in", buyers, **BAR_OPTIONS))
        columns = ("Buying", BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
        with Progress(*columns, **BAR_OPTIONS) as progress:
            bar = progress.add_task("", total=buyers)
            rush = asyncio.create_task(crowd.rush(purchases))
            while (await asyncio.wait([rush], timeout=0.1 if console.is_terminal else 2))[1]:
                outcomes = crowd.tally.outcomes
                so_far = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())
                progress.update(bar, completed=outcomes.total(), description=so_far)
                if not console.is_terminal:
                    console.print(f"{outcomes.total():,} of {buyers:,}: {so_far}", markup=False)
        return rush.result()

    def _drained_audit(self) -> Json:
        deadline = time.monotonic() + WAIT_S
        with console.status("Waiting for the queued orders to reach the ledger"):
            while time.monotonic() < deadline:
                if not any(item["queued"] for item in self._shop.audit(self._name, thorough=False)["items"]):
                    break
                time.sleep(0.1)
        return self._shop.audit(self._name)

    def _stored_ids(self) -> list[str]:
        export = b"".join(self._shop.download("events", self._name, "orders.csv", content_type="text/csv"))
        return [row["id"] for row in csv.DictReader(io.StringIO(export.decode("utf-8-sig"), newline=""))]
