import unittest

from harness.cells import MIB
from harness.stores import report
from harness.stores.race import SIZES, Node, Result
from harness.stores.rig import ARENA_BYTES


def verdicts(verb, **samples):
    results = [Result(verb, MIB, name.replace("_", "-"), own) for name, own in samples.items()]
    return [(row[2], row[3].split()[0], row[5]) for row in report.verdicts(results)]


class Targets(unittest.TestCase):
    def test_gets_have_two_targets_and_puts_one(self):
        peers = {"mooncake": [2], "mooncake_checksum": [1], "redis": [2], "memcached": [3]}
        self.assertEqual(
            verdicts("get", farspan=[3], **peers),
            [("mooncake", "1.50", "met"), ("memcached", "1.00", "missed")],
        )
        self.assertEqual(verdicts("put", farspan=[3], **peers), [("memcached", "1.00", "met")])

    def test_ratios_are_taken_round_by_round(self):
        self.assertEqual(
            verdicts("put", farspan=[1, 4, 4], redis=[2, 2, 8]), [("redis", "0.50", "missed")]
        )

    def test_no_target_is_met_while_one_of_its_peers_is_absent(self):
        self.assertEqual(
            verdicts("get", farspan=[9], redis=[1]), [("redis", "9.00", "open (without memcached)")]
        )

    def test_scale_counts_the_whole_node(self):
        def text(resident_bytes):
            few = Node(10, 0, 1, {"get": [1]})
            return " ".join(report.scale(few, Node(100, 5000, resident_bytes, {"get": [1]})))

        self.assertIn("is met at", text(22_400))
        self.assertIn("is missed at", text(22_401))


class Shapes(unittest.TestCase):
    def test_all_fit_the_arena(self):
        for size in SIZES:
            for shape in size.shapes:
                self.assertLessEqual(shape.batch * shape.depth * size.value_bytes, ARENA_BYTES)
