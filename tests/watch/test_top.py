"""`farspan top`, piped, as JSON and on a terminal."""

import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios
import unittest

from nodes import PoolTest, eventually

TOP = ("top", "--interval", "100ms")


class Top(PoolTest):
    def frame(self, **options):
        return json.loads(self.farspan(*TOP, "--json", **options))

    def states(self):
        return {node["address"]: node["state"] for node in self.frame(status=None)["nodes"]}

    def test_it_shows_a_tenants_load_to_it_and_the_administrator_only(self):
        node = self.start_node()
        self.add_tenant("ann", "--quota", "32MiB")
        self.add_tenant("bob")
        self.farspan("put", "r", "-", tenant="ann", stdin="x" * 2**22)
        frames = self.spawn(self.command(*TOP, "--json", "--count", "0"), stdout=subprocess.PIPE)
        frame = json.loads(frames.stdout.readline())
        ann = frame["tenants"][0]
        self.assertEqual((ann["used_bytes"], ann["quota_bytes"]), (2**22, 2**25))
        self.assertEqual([(r["name"], r["health"]) for r in frame["regions"]], [("r", "healthy")])

        def frame_under_load():
            self.farspan("get", "r", "-", "--transport", "tcp", tenant="ann")
            frame = json.loads(frames.stdout.readline())
            return frame["nodes"][0]["p99_us"] and frame["nodes"][0]["out_bytes_per_s"] and frame

        frame = eventually(frame_under_load)
        ann, bob, _ = frame["tenants"]
        self.assertEqual(ann["out_bytes_per_s"], frame["nodes"][0]["out_bytes_per_s"])
        self.assertEqual((bob["name"], bob["out_bytes_per_s"]), ("bob", 0))

        text = self.farspan(*TOP, "--count", "2", tenant="bob")
        self.assertEqual(text.count("Nodes: 1 of 1 answer"), 2)
        self.assertRegex(text, rf"\n{node.address} +up +6% .*\n\nTENANT.*\nbob .*\n\n")
        self.assertNotIn("\x1b", text)

    def test_a_frozen_node_is_silent_and_a_dead_one_down(self):
        host, frozen = self.start_node(), self.start_node("--node-timeout", "10m")
        dead = self.start_node("--node-timeout", "1s")
        frozen.freeze()
        dead.kill()
        expected = {host.address: "up", frozen.address: "silent", dead.address: "down"}
        eventually(lambda: self.states() == expected)
        self.assertIn(f"{dead.address}: the pool counts it as down", self.farspan(*TOP, status=1))

    def test_on_a_terminal_it_redraws_within_the_window_until_interrupted(self):
        self.start_node()
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 6, 40, 0, 0))
        top = self.spawn(self.command(*TOP), stdout=terminal)
        os.close(terminal)
        shown = b""
        while shown.count(b"\x1b[J") < 3:
            shown += os.read(screen, 4096)
        top.send_signal(signal.SIGTERM)
        self.assertEqual(top.wait(60), -signal.SIGTERM)
        lines = shown.split(b"\x1b[H")[2].removesuffix(b"\x1b[J").split(b"\x1b[K\r\n")
        self.assertEqual(len(lines), 6)
        self.assertEqual(max(map(len, lines)), 39)
        self.assertRegex(lines[4], rb"\(\d+ more lines\)")

    def test_bad_options_are_named(self):
        self.start_node()
        for flag, value in ("--interval", "0"), ("--interval", "soon"), ("--count", "many"):
            self.assertIn(flag, self.run_program(self.command("top", flag, value), 2).stderr)


if __name__ == "__main__":
    unittest.main()
