"""The alert rules and the dashboard, with a real Prometheus. `make test-monitoring` fetches it."""

import itertools
import json
import math
import re
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import alert_rules
import pytest
from msgspec.structs import replace
from situations import CONFIG, SITUATIONS, status

from checkpoint_pool.controller.metrics import Exporter
from checkpoint_pool.rules.alerts import RULES, Alarm
from checkpoint_pool.rules.metrics import HELP, PREFIX, samples
from checkpoint_pool.rules.tally import Tally

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "etc/prometheus/alerts.yaml"
DASHBOARD = json.loads((ROOT / "etc/grafana/checkpoint-pool.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *map(str, words)], capture_output=True, text=True, input=text)
    assert done.returncode == 0, done.stdout + done.stderr


def get(address):
    with build_opener(ProxyHandler({})).open(f"http://{address}", timeout=5) as reply:
        return reply.read().decode()


def test_the_rules_are_the_controllers_own_and_pass_promtool():
    assert ALERTS.read_text() == alert_rules.text(), f"run: python {alert_rules.__file__} > {ALERTS}"
    promtool("check", "rules", ALERTS)


def test_the_docs_have_every_alert_and_every_metric():
    runbook, page = ((ROOT / f"docs/{name}.md").read_text() for name in ("runbook", "monitoring"))
    headings = " ".join(re.findall(r"(?m)^### .*", runbook))
    assert [name for name in re.findall(r"alert: (\w+)", ALERTS.read_text()) if name not in headings] == []
    assert [name for name in HELP if f"`{name}`" not in page] == []


def test_prometheus_and_the_controller_raise_the_same_alerts_at_the_same_times(tmp_path):
    cases = []
    for changes, expected in SITUATIONS:
        troubled, well = (list(samples(status(**each), CONFIG)) for each in (changes, {}))
        rounds, alarm, checks, series = [troubled] * 4 + [well], Alarm(), [], {}
        for minute, seen in enumerate(rounds):
            firing = alarm.firing(seen, minute * 60)
            if minute >= 3:
                names = sorted(each.name.removeprefix("Sckpt") for each in firing)
                assert names == (expected.split() if minute == 3 else []), changes
            for each in seen:
                labels = ",".join(f'{name}="{value}"' for name, value in each.labels.items())
                series.setdefault(f"{PREFIX}{each.name}{{{labels}}}", ["_"] * len(rounds))[minute] = f"{each.value:f}"
            for rule in RULES:
                alerts = [
                    {
                        "exp_labels": each.labels | {"severity": each.severity},
                        "exp_annotations": {"summary": each.summary},
                    }
                    for each in firing
                    if each.name == rule.name
                ]
                checks.append({"eval_time": f"{minute}m", "alertname": rule.name, "exp_alerts": alerts})
        checks.append({"eval_time": "4m", "alertname": "SckptControllerDown", "exp_alerts": []})
        inputs = [{"series": name, "values": " ".join(values)} for name, values in series.items()]
        cases.append({"name": str(changes), "interval": "1m", "input_series": inputs, "alert_rule_test": checks})
    silent = [{"exp_labels": {"severity": "critical"}, "exp_annotations": alert_rules.SILENT["annotations"]}]
    for inputs in ([], [{"series": "sckpt_observed_timestamp_seconds", "values": "0x10"}]):
        checks = [{"eval_time": "9m", "alertname": "SckptControllerDown", "exp_alerts": silent}]
        cases.append({"interval": "1m", "input_series": inputs, "alert_rule_test": checks})
    (tmp_path / "cases.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    promtool("test", "rules", tmp_path / "cases.yaml")


@pytest.fixture(scope="module")
def exporter():
    exporter = Exporter(replace(CONFIG, metrics_port=0))
    exporter.publish(list(samples(status(), CONFIG)), Tally(CONFIG.pools).read())
    yield exporter
    exporter.server.shutdown()
    exporter.server.server_close()


@pytest.fixture(scope="module")
def query(exporter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    scraping = {"job_name": "sckpt", "static_configs": [{"targets": [f"127.0.0.1:{exporter.server.server_port}"]}]}
    (folder / "config").write_text(json.dumps({"global": {"scrape_interval": "300ms"}, "scrape_configs": [scraping]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = [
        f"--config.file={folder}/config",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
    ]

    def query(expression):
        expression = expression.replace("$pool", ".+").replace("$__rate_interval", "1m")
        return json.loads(get(f"{address}/api/v1/query?{urlencode({'query': expression})}"))["data"]["result"]

    with (folder / "log").open("w") as log, subprocess.Popen(["prometheus", *options], stderr=log) as process:
        try:
            tally, deadline = Tally(CONFIG.pools), time.monotonic() + 90
            for turn in itertools.count():
                tally.observe("save", "fast", 0.3)
                exporter.publish(list(samples(status(received=turn), CONFIG)), tally.read())
                with suppress(OSError):
                    if query("changes(sckpt_link_received_bytes_total[1m]) > 1"):
                        break
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
            yield query
        finally:
            process.kill()


def test_the_metrics_pass_promtool(exporter):
    promtool("check", "metrics", text=get(f"127.0.0.1:{exporter.server.server_port}/metrics"))


@pytest.mark.parametrize("expression", QUERIES)
def test_each_query_of_the_dashboard_gives_a_number(query, expression):
    assert any(math.isfinite(float(each["value"][1])) for each in query(expression))


def test_the_dashboard_finds_the_pools(query):
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][1]["query"]).groups()
    assert [each["metric"][label] for each in query(metric)] == ["fast"]
