import json
import pathlib
import unittest
from xml.etree import ElementTree

from harness import chart, report
from harness.cells import CELLS, GIB
from harness.contenders import CONTENDERS
from harness.machine import Machine
from harness.main import select
from harness.race import Plan, rotated
from harness.results import TARGETS, Result, judge

CELL = {cell.name: cell for cell in CELLS}


def results(cell, ours, **peers):
    values = {f"farspan-{CELL[cell].path}": ours, **peers}
    return [Result(CELL[cell], name, [value]) for name, value in values.items()]


def verdicts(cell, ours, **peers):
    return [(v.fastest_peer, v.ratio, v.outcome) for v in judge(results(cell, ours, **peers))]


class Arithmetic(unittest.TestCase):
    def test_units(self):
        half_a_second = 500_000_000
        self.assertAlmostEqual(CELL["tcp-read-4k"].value(100_000, half_a_second, 0), 200)
        self.assertAlmostEqual(CELL["tcp-read-1m"].value(1000, half_a_second, 0), 2.097152)
        self.assertAlmostEqual(CELL["tcp-read-latency"].value(9, half_a_second, 12_500), 12.5)

    def test_an_outlier_moves_neither_median_nor_quartiles(self):
        result = Result(CELLS[0], "ucx", [4, 1, 900, 2, 3])
        self.assertEqual((result.median, result.quartiles), (3, (2, 4)))

    def test_each_contender_takes_each_place(self):
        self.assertEqual(
            ["".join(rotated("abc", n)) for n in range(4)], ["abc", "bca", "cab", "abc"]
        )


class Targets(unittest.TestCase):
    def test_small_reads_have_two_targets(self):
        self.assertEqual(
            verdicts("tcp-read-4k", 420, libfabric=100, ucx=120, redis=280),
            [("ucx", 3.5, "met"), ("redis", 1.5, "missed")],
        )

    def test_lower_latency_is_faster(self):
        peers = {"libfabric": 12, "ucx": 10, "nixl": 11, "redis": 30}
        self.assertEqual(verdicts("tcp-read-latency", 8, **peers), [("ucx", 1.25, "met")])
        self.assertEqual(verdicts("tcp-write-latency", 20, **peers), [("ucx", 0.5, "missed")])

    def test_large_reads_must_beat_the_best_peer_and_writes_need_not(self):
        peers = {"libfabric": 3, "ucx": 2, "nixl": 1, "redis": 4}
        self.assertEqual(verdicts("tcp-read-1m", 4, **peers), [("redis", 1, "missed")])
        self.assertEqual(
            verdicts("tcp-write-1m", 3, **peers), [("redis", 0.75, "met"), ("libfabric", 1, "met")]
        )

    def test_no_target_is_met_while_one_of_its_peers_is_absent(self):
        self.assertEqual(verdicts("tcp-read-1m", 8, ucx=4), [("ucx", 2, "open")])
        self.assertEqual(verdicts("tcp-read-1m", 2, ucx=4), [("ucx", 0.5, "missed")])
        self.assertEqual(verdicts("tcp-read-1m", 8), [])
        self.assertEqual(judge([Result(CELL["tcp-read-1m"], "ucx", [4])]), [])

    def test_a_full_run_decides_every_target(self):
        full = [Result(c, who.name, [1]) for c in CELLS for who in CONTENDERS if who.runs_in(c)]
        self.assertEqual([v.target for v in judge(full) if not v.absent], list(TARGETS))


class Reports(unittest.TestCase):
    def setUp(self):
        plan = Plan(pathlib.Path(), CONTENDERS, CELLS, GIB, 25, 0.35, (0, 1), 2, 4)
        machine = Machine("CPU", 2, GIB, "6.1", 0, 1, load_average=1.5, busy=0.5)
        self.near_miss = report.Run(plan, machine, {}, results("shm-read-1m", 9.499, memcpy=10))

    def test_markdown_does_not_round_a_miss_up(self):
        self.assertRegex(report.to_markdown(self.near_miss), r"\| 0\.94 +\| 0\.95 +\| missed")

    def test_markdown_warns_of_a_busy_machine(self):
        self.assertIn("not idle", report.to_markdown(self.near_miss))

    def test_json_has_the_exact_ratio(self):
        (target,) = json.loads(report.to_json(self.near_miss))["targets"]
        self.assertAlmostEqual(target["ratio"], 0.9499)
        self.assertEqual(target["outcome"], "missed")

    def test_the_chart_shows_the_ratios_of_the_cells_in_which_all_ran(self):
        whole = results("tcp-read-latency", 10, libfabric=9, ucx=20, nixl=25, redis=30)
        partial = results("tcp-read-1m", 7, ucx=1)
        texts = [each.text for each in ElementTree.fromstring(chart.to_svg(whole + partial))]
        self.assertEqual(
            [text for text in texts if text][-3:], ["Read 4 KiB, latency", "2.50", "0.90"]
        )
        self.assertIsNone(chart.to_svg(partial))


class Selection(unittest.TestCase):
    def test_patterns_keep_reads_before_writes(self):
        names = [cell.name for cell in select(CELLS, "tcp-write-4k,tcp-*-4k")]
        self.assertEqual(names, ["tcp-read-4k", "tcp-write-4k"])

    def test_a_misspelt_name_is_refused(self):
        with self.assertRaisesRegex(ValueError, "'uxc' matches none of .*ucx"):
            select(CONTENDERS, "redis,uxc")
