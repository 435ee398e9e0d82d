"""The metrics, the alert rules and the dashboard, against a real Prometheus."""

import json
import re
import socket
import unittest
from urllib.parse import urlencode

from nodes import ROOT, PoolTest, eventually, get

RULES = ROOT / "integrations/monitoring/alerts.yml"
DASHBOARD = ROOT / "integrations/monitoring/dashboard.json"
VARIABLES = {"$job": "farspan", "$node": ".*", "$tenant": ".*", "$__rate_interval": "1m"}

# A healthy node's values, minute by minute.
QUIET = {
    "up": "1x40",
    "farspan_uptime_seconds": "0+60x40",
    'farspan_pool_regions{health="healthy"}': "5x40",
    'farspan_pool_regions{health="degraded"}': "0x20 1x5 0x13",
    'farspan_pool_regions{health="lost"}': "0x40",
    'farspan_pool_nodes{state="up"}': "3x40",
    'farspan_pool_nodes{state="down"}': "0x40",
    "farspan_catalog_reachable": "1x40",
    "farspan_ready": "1x40",
    "farspan_draining": "0x40",
    "farspan_corrupt_reads_total": "3x40",
    "farspan_spill_failing": "0x40",
    "farspan_under_pressure": "0x40",
    "farspan_memory_bytes": "100x40",
    "farspan_memory_used_bytes": "100x40",
    "farspan_spill_bytes": "100x40",
    "farspan_spill_used_bytes": "10x40",
    'farspan_pool_tenant_used_bytes{tenant="ann"}': "95x40",
    'farspan_pool_tenant_quota_bytes{tenant="ann"}': "0x40",
    "farspan_repair_slabs_waiting": "2x40",
    "farspan_repair_bytes_total": "0+1000x40",
    "farspan_refusals_total": "0+1x40",
}
# What changes from that, and the one alert that must fire.
TROUBLES = [
    ({}, None),
    ({"farspan_ready": "0x40", "farspan_draining": "1x40"}, None),
    ({'farspan_pool_regions{health="lost"}': "1x40"}, "RegionsLost"),
    ({'farspan_pool_regions{health="degraded"}': "1x40"}, "RegionsDegraded"),
    ({'farspan_pool_nodes{state="down"}': "1x40"}, "NodesDown"),
    ({"up": "1x5 0x35", "farspan_uptime_seconds": "0+60x5 stale"}, "NodeUnreachable"),
    ({"farspan_catalog_reachable": "0x40"}, "CatalogUnreachable"),
    ({"farspan_ready": "0x40"}, "NodeNotReady"),
    ({"farspan_corrupt_reads_total": "3x20 4x20"}, "CorruptReads"),
    ({"farspan_spill_failing": "1x40"}, "SpillDiskFailing"),
    ({"farspan_under_pressure": "1x40"}, "MemoryPressure"),
    ({"farspan_spill_used_bytes": "90x40"}, "PoolNearlyFull"),
    ({'farspan_pool_tenant_quota_bytes{tenant="ann"}': "100x40"}, "TenantNearQuota"),
    ({"farspan_repair_bytes_total": "7x40"}, "RepairStalled"),
    ({"farspan_refusals_total": "0+600x40"}, "ManyRefusals"),
]


def names_in(text):
    return set(re.findall(r"\bfarspan_\w+", text))


def rule_test(change, alert):
    fired = [{"labels": f'{{alertname="Farspan{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": k, "values": v} for k, v in (QUIET | change).items()],
        "promql_expr_test": [{"expr": query, "eval_time": "25m", "exp_samples": fired}],
    }


class Monitoring(PoolTest):
    def test_each_alert_fires_for_its_trouble_alone(self):
        self.run_program(["promtool", "check", "rules", "--lint-fatal", RULES])
        alerts = set(re.findall(r"alert: Farspan(\w+)", RULES.read_text()))
        self.assertEqual(alerts, {alert for _, alert in TROUBLES if alert})
        tests = self.folder / "tests.yml"
        cases = [rule_test(*trouble) for trouble in TROUBLES]
        tests.write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
        self.run_program(["promtool", "test", "rules", tests])

    def start_prometheus(self):
        """Returns its port."""
        targets = [{"targets": [f"127.0.0.1:{node.port}" for node in self.nodes]}]
        job = {"job_name": "farspan", "scrape_interval": "1s", "static_configs": targets}
        settings, log = self.folder / "prometheus.yml", self.folder / "prometheus.log"
        settings.write_text(json.dumps({"rule_files": [str(RULES)], "scrape_configs": [job]}))
        command = ["prometheus", f"--config.file={settings}", "--web.listen-address=127.0.0.1:0"]
        with log.open("w") as errors:
            self.spawn([*command, f"--storage.tsdb.path={self.folder}/data"], stderr=errors)
        eventually(lambda: "ready to receive web requests" in log.read_text())
        return int(re.search(r'"Listening on" address=127.0.0.1:(\d+)', log.read_text())[1])

    def test_prometheus_scrapes_the_nodes_and_answers_the_dashboard(self):
        first, second = self.start_node("--node-timeout", "60s"), self.start_node()
        token = self.add_tenant("ann", "--quota", "8MiB")
        self.farspan("put", "r", "-", "--redundancy", "2x", tenant="ann", stdin="x" * 2**20)
        with socket.create_connection(("127.0.0.1", first.address.split(":")[1])) as stranger:
            stranger.sendall(b"x" * 64)
            eventually(lambda: first.metrics()["refusals_total"] == 1)
        eventually(lambda: "pool_moving_slabs" in first.metrics())

        text = first.get("/metrics")[1]
        self.run_program(["promtool", "check", "metrics"], stdin=text)
        self.assertNotIn(token, text)
        self.assertEqual(
            names_in(RULES.read_text() + DASHBOARD.read_text()) - names_in(text), set()
        )
        manual = (ROOT / "docs/monitoring.md").read_text()
        for name in re.findall(r"# TYPE farspan_(\w+)", text):
            self.assertIn(f"`{name}`", manual)

        port = self.start_prometheus()

        def query(expression):
            status, reply = get(port, "/api/v1/query?" + urlencode({"query": expression}))
            self.assertEqual(status, 200, (expression, reply))
            return [float(each["value"][1]) for each in json.loads(reply)["data"]["result"]]

        eventually(lambda: query("count(rate(farspan_uptime_seconds[1m]))") == [2])
        written = 'farspan_traffic_bytes_total{tenant="ann", kind="write"}'
        self.assertEqual(query(written), [2**20, 2**20])
        self.assertEqual(query("farspan_memory_bytes"), [2**26, 2**26])
        # One node counts the pool.
        self.assertEqual(query('farspan_pool_regions{health="healthy"}'), [1])
        self.assertEqual(query('farspan_pool_tenant_used_bytes{tenant="ann"}'), [2**21])
        self.assertEqual(query('farspan_pool_tenant_quota_bytes{tenant="ann"}'), [2**23])
        for panel in json.loads(DASHBOARD.read_text())["panels"]:
            for target in panel["targets"]:
                expression = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])
                self.assertTrue(query(expression), expression)

        second.process.terminate()
        self.assertEqual(second.process.wait(60), 0)
        eventually(lambda: first.metrics()['pool_regions{health="degraded"}'] == 1)


if __name__ == "__main__":
    unittest.main()
