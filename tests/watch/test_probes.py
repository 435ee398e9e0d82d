"""/healthz and /readyz, and callers that misbehave."""

import contextlib
import select
import socket
import unittest

from nodes import COMMAND, PoolTest, eventually, get


class Probes(PoolTest):
    def connect(self, node):
        caller = socket.create_connection(("127.0.0.1", node.port), timeout=60)
        self.addCleanup(caller.close)
        return caller

    def test_a_drained_node_is_healthy_and_not_ready(self):
        self.start_node()
        node = self.start_node()
        eventually(lambda: node.get("/readyz?verbose") == (200, "ready\n"))
        self.farspan("drain", node.address)
        status, why = node.get("/readyz")
        self.assertEqual(status, 503)
        self.assertIn("drained", why)
        self.assertEqual(node.get("/healthz"), (200, "ok\n"))
        self.assertEqual(node.metrics()["ready"], 0)
        eventually(lambda: node.metrics()["draining"] == 1)

    def test_only_readiness_needs_the_catalog(self):
        host, node = self.start_node(), self.start_node()
        host.freeze()
        status, why = node.get("/readyz")
        self.assertEqual(status, 503)
        self.assertIn("catalog", why)
        self.assertEqual(node.get("/healthz")[0], 200)
        eventually(lambda: node.metrics()["catalog_reachable"] == 0)
        self.assertEqual(node.metrics()["ready"], 0)
        host.resume()
        eventually(lambda: node.get("/readyz")[0] == 200)

    def test_bad_requests_are_told_why(self):
        node = self.start_node()
        for request, status in [
            (b"\x16\x03\x01\xff\r\n\r\n", 400),
            (b"\n\n", 400),
            (b"POST /metrics HTTP/1.1\r\n\r\n", 405),
            (b"GET  HTTP/1.1\r\n\r\n", 404),
            (b"GET /other HTTP/1.0\n\n", 404),
            (b"x" * 8192, 431),
        ]:
            caller = self.connect(node)
            caller.sendall(request)
            self.assertEqual(caller.recv(12), b"HTTP/1.1 %d" % status)
        self.assertEqual(get(node.port, "/healthz", "HEAD"), (200, ""))

    def test_slow_callers_are_bounded_and_keep_nobody_out(self):
        node = self.start_node()
        callers = [self.connect(node) for _ in range(400)]
        for path in "/healthz", "/readyz", "/metrics":
            eventually(lambda path=path: node.get(path)[0] == 200)
        self.farspan("put", "r", "-", stdin="data")
        self.assertEqual(self.farspan("get", "r", "-"), "data")
        self.assertGreaterEqual(len(select.select(callers, [], [], 0)[0]), 400 - 256)

        dripping = self.connect(node)

        def has_been_closed():
            with contextlib.suppress(ConnectionError):
                dripping.sendall(b"x")
                return False
            return True

        eventually(has_been_closed)
        self.assertEqual({caller.recv(1) for caller in callers}, {b""})

    def test_an_address_that_will_not_do_is_named(self):
        serve = [COMMAND, "serve", "--memory", "64MiB", "--listen", "127.0.0.1:0", "--metrics"]
        taken = f"127.0.0.1:{self.start_node().port}"
        self.assertIn("another port with --metrics", self.run_program([*serve, taken], 1).stderr)
        self.assertRegex(self.run_program([*serve, "a b"], 2).stderr, "metrics.*not HOST:PORT")


if __name__ == "__main__":
    unittest.main()
