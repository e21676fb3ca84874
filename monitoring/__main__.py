"""Writes the dashboards and the local stack's alert rules."""

import json
import re
from pathlib import Path

import click
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from monitoring.dashboards import platform, sale

ROOT = Path(__file__).parents[1]
CHART = ROOT / "charts/seckill"
FILES = CHART / "files/observability"


def local_alerts() -> str:
    values = yaml.safe_load((CHART / "values.yaml").read_text())["monitoring"]
    names = {**values["thresholds"], "runbookUrl": values["runbookUrl"], "scope": 'job="seckill"', "namespace": ""}
    _, start, rules = (FILES / "alerts.yaml").read_text().partition("groups:\n")
    notice = "# Written by `make generate` from charts/seckill/files/observability/alerts.yaml.\n"
    return notice + start + re.sub(r"<<(\w+)>>", lambda name: str(names[name[1]]), rules)


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Only fail if a file is out of date.")
def main(check: bool) -> None:
    files = {ROOT / "cli/seckill_cli/stack/alerts.yaml": local_alerts()}
    for build in (sale, platform):
        text = json.dumps(build().build(), cls=JSONEncoder, indent=1, sort_keys=True)
        files[FILES / f"{build.__name__}.json"] = text + "\n"
    for path, text in files.items():
        if not check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            raise SystemExit(f"{path.relative_to(ROOT)} is out of date: run make generate.")


main()
