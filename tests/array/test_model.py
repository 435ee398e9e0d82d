"""spin finds no fault in lines.pml, and finds one whenever a rule is left out.

With LARGE=1 it searches 48 million states, which takes minutes and 5 GiB.
"""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

MODEL = Path(__file__).resolve().with_name("lines.pml")
LARGE = os.environ.get("LARGE") == "1"


def search(**sizes):
    """Searches all states, and returns the verifier's report."""
    flags = [f"-D{name.upper()}={value}" for name, value in sizes.items()]
    with tempfile.TemporaryDirectory() as folder:
        for command in (
            ["spin", *flags, "-a", MODEL],
            ["cc", "-O1" if LARGE else "-O0", "-w", "-DSAFETY", "-DNOFAIR", "-o", "pan", "pan.c"],
            ["./pan", "-n", "-m100000", "-w26" if LARGE else "-w22"],
        ):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Model(unittest.TestCase):
    def assert_sound(self, **sizes):
        report = search(**sizes)
        self.assertIn("errors: 0\n", report)
        self.assertNotRegex(report, "too small|not completed|out of memory")
        states = int(float(re.search(r"(\S+) states, stored", report)[1]))
        self.assertGreater(states, 10_000)
        print(f"{sizes}: {states} states")

    def test_threads_crowd_one_frame(self):
        self.assert_sound(threads=3, accesses=1, lines=3, ways=1, docks=1)

    def test_threads_share_two_frames_and_two_docks(self):
        self.assert_sound(threads=2, accesses=2 if LARGE else 1, lines=3, ways=2, docks=2)

    def test_transfers_fail_and_waits_are_given_up(self):
        self.assert_sound(threads=2, accesses=2, lines=2, ways=1, docks=2 if LARGE else 1, faults=1)

    def test_waits_are_given_up_with_two_frames_and_one_dock(self):
        self.assert_sound(threads=3 if LARGE else 2, accesses=1, lines=3, ways=2, docks=1, faults=1)

    def test_each_rule_is_needed(self):
        for mutant in range(1, 7):
            with self.subTest(mutant=mutant):
                sizes = {"threads": 2, "accesses": 2, "lines": 3, "ways": 2, "docks": 1}
                self.assertIn("errors: 1\n", search(faults=1, mutant=mutant, **sizes))


if __name__ == "__main__":
    unittest.main()
