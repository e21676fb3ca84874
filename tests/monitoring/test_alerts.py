"""The alert rules, under promtool and then live through Alertmanager. Both programs are Debian's."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3
import yaml

from seckill_cli.stack.folder import write_private
from seckill_cli.stack.program import Program, flags, http_ok
from seckill_cli.stack.servers.observers import ALERT_RULES, Prometheus
from tests.chart.rendering import ROOT, CommandFailed, render
from tests.support.receiver import Receiver
from tests.support.stack import SKU
from tests.support.waiting import eventually

# All text, or the values "0x10" would be a hexadecimal number.
CASES = yaml.load(Path(__file__).with_name("alert-tests.yaml").read_text(), yaml.BaseLoader)


def needs(program, package):
    return pytest.mark.skipif(not shutil.which(program), reason=f"Needs {program}: apt-get install {package}")


def chart_rules(**monitoring):
    manifests = render({"monitoring": {"prometheusRule": {"enabled": True}, **monitoring}})
    return manifests.all("PrometheusRule")["seckill-alerts"]["spec"]


def each_rule(rules):
    return [rule for group in rules["groups"] for rule in group["rules"]]


def promtool_test(case):
    def scoped(series):
        return series.replace("{", '{job="seckill", ' + ("" if "namespace=" in series else 'namespace="shop", '))

    def firing(labels):
        named = {"alertname": case["alert"], "alertstate": "firing", "namespace": "shop", **labels}
        return {"labels": "ALERTS{" + ", ".join(f'{name}="{value}"' for name, value in named.items()) + "}", "value": 1}

    alerts = f'ALERTS{{alertname="{case["alert"]}", alertstate="firing"}}'
    return {
        "name": case["name"],
        "interval": "15s",
        "input_series": [{"series": scoped(series), "values": values} for series, values in case["series"].items()],
        "promql_expr_test": [
            {"expr": alerts, "eval_time": time, "exp_samples": [*map(firing, expected)]}
            for time, expected in ({time: [] for time in case["quiet"]} | case["fires"]).items()
        ],
    }


@needs("promtool", "prometheus")
def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(chart_rules()))
    tests = {"rule_files": ["rules.yaml"], "evaluation_interval": "15s", "tests": [*map(promtool_test, CASES)]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    for command in ("check rules rules.yaml", "test rules tests.yaml"):
        done = subprocess.run(["promtool", *command.split()], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


class BundledPrometheus(Prometheus):
    def prepare(self):
        files = render({"monitoring": {"bundled": {"enabled": True}}}).all("ConfigMap")["seckill-prometheus"]["data"]
        for name, text in files.items():
            write_private(self.home / name, text)

    def environment(self):
        return {}  # so that it finds no cluster to ask for pods


def test_prometheus_starts_with_the_bundled_configuration_and_its_rules(servers):
    groups = urllib3.request("GET", f"{servers.start(BundledPrometheus).url}/api/v1/rules").json()["data"]
    assert len(each_rule(groups)) == len(each_rule(chart_rules()))


def test_every_alert_has_a_test_and_a_runbook_entry():
    rules = each_rule(chart_rules())
    entries = re.findall(r"^## (Seckill\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert {rule["alert"] for rule in rules} == {case["alert"] for case in CASES} == set(entries)
    assert all(rule["annotations"]["runbook_url"] == f"docs/runbook.md#{rule['alert'].lower()}" for rule in rules)


def test_the_local_stack_has_the_charts_rules():
    text = json.dumps(chart_rules()).replace(r", namespace=\"shop\"", "").replace('"shop"', '""')
    assert json.loads(text) == yaml.safe_load(ALERT_RULES.read_text())


def test_thresholds_come_from_the_values_and_must_rise():
    rules = each_rule(chart_rules(thresholds={"backlogInfo": 7, "backlogCritical": 2_000_000}))
    assert [rule["expr"].rpartition("> ")[2] for rule in rules[:3]] == ["7", "10000", "2000000"]
    with pytest.raises(CommandFailed, match="backlogWarning"):
        chart_rules(thresholds={"backlogInfo": 20_000})


class Alertmanager(Program):
    """With the example's routes, and every receiver's URL replaced."""

    receiver_origin = ""

    def prepare(self):
        config = yaml.safe_load((ROOT / "examples/alertmanager.yaml").read_text())
        for receiver in config["receivers"]:
            for webhook in receiver.get("webhook_configs", []):
                webhook["url"] = f"{self.receiver_origin}/{receiver['name']}"
        write_private(self.home / "config.yaml", yaml.safe_dump(config))

    def command(self):
        options = {"config.file": "config.yaml", "storage.path": "state", "web.listen-address": self.address}
        return ["prometheus-alertmanager", *flags(options), "--cluster.listen-address="]

    def is_ready(self):
        return http_ok(f"http://{self.address}/-/ready")


@pytest.mark.slow
@pytest.mark.timeout(600)
@needs("prometheus-alertmanager", "prometheus-alertmanager")
def test_a_rush_against_a_low_write_cap_alerts_the_receiver_and_then_resolves(servers, make_stack, request):
    receiver, alertmanager = Receiver().start(), servers.define(Alertmanager)
    request.addfinalizer(receiver.close)
    alertmanager.receiver_origin = receiver.origin
    stack = make_stack(observe=True, alertmanager=alertmanager.start().address)

    def heard(status):
        alerts = [(each.path, alert) for each in receiver.attempts for alert in each.json["alerts"]]
        return [
            (path, a) for path, a in alerts if (a["labels"]["alertname"], a["status"]) == ("SeckillBacklogHigh", status)
        ]

    event = stack.apply_event(stock=13_000, workers={"max": 1, "maxWritesPerSecond": 5})
    stack.run(sys.executable, "-m", "seckill_cli.crowd", "--event", event, "--sku", SKU, "--buyers", "13000")
    path, alert = eventually(lambda: heard("firing"), 180)[0]
    assert (path, alert["labels"]["event"], alert["labels"]["severity"]) == ("/chat", event, "warning")
    assert re.fullmatch(rf"{event} has 1\d{{4}} accepted orders .*", alert["annotations"]["summary"])
    assert not heard("resolved")

    stack.apply_event(event, stock=13_000, workers={"max": 1})
    assert stack.drained(event)["items"][0]["reserved"] == 13_000
    assert eventually(lambda: heard("resolved"), 180)[0][1]["fingerprint"] == alert["fingerprint"]
