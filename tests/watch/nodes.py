"""Real nodes with --metrics, on loopback."""

import ctypes
import http.client
import os
import re
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

COMMAND = os.environ["COMMAND_UNDER_TEST"]
ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("FARSPAN_")}
LIBC = ctypes.CDLL(None)
PR_SET_PDEATHSIG = 1


def die_with_parent():
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def eventually(condition, seconds=60):
    """Returns the first result that is true."""
    limit = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < limit, "it never came true"
        time.sleep(0.05)
    return result


def get(port, path, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


class Node:
    def __init__(self, process, log):
        self.process = process
        self.url = process.stdout.readline().split()[1]
        self.address = self.url.removeprefix("farspan://")
        self.port = int(re.search(r"http://127.0.0.1:(\d+)", log.read_text())[1])

    def get(self, path):
        return get(self.port, path)

    def metrics(self):
        """By name and labels, as they are written, without the prefix."""
        status, text = self.get("/metrics")
        assert status == 200, text
        return {key: float(value) for key, value in re.findall(r"^farspan_(.*) (\S+)$", text, re.M)}

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()


class PoolTest(unittest.TestCase):
    """Its pool has a secret, and the first node hosts the catalog."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.nodes = Path(folder.name), []
        self.secret = self.folder / "secret"
        self.secret.write_text("a secret of more than thirty-two bytes\n")
        self.secret.chmod(0o600)

    def spawn(self, command, **options):
        process = subprocess.Popen(
            command,
            env=ENVIRONMENT | {"TERM": "xterm"},
            text=True,
            preexec_fn=die_with_parent,  # noqa: PLW1509
            **options,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def start_node(self, *flags):
        command = [COMMAND, "serve", "--memory", "64MiB", "--listen", "127.0.0.1:0", *flags]
        command += ["--metrics", "127.0.0.1:0", "--secret-file", self.secret]
        command += ["--drain-timeout", "0", *(["--join", self.nodes[0].url] if self.nodes else [])]
        log = self.folder / f"node-{len(self.nodes)}.log"
        with log.open("w") as errors:
            process = self.spawn(command, stdout=subprocess.PIPE, stderr=errors)
        self.nodes.append(Node(process, log))
        self.addCleanup(self.stop_cleanly, process, log)
        return self.nodes[-1]

    def stop_cleanly(self, process, log):
        """So that a sanitizer's finding fails the test."""
        if process.returncode is None:
            process.send_signal(signal.SIGCONT)
            process.terminate()
            self.assertEqual(process.wait(60), 0, log.read_text())

    def command(self, *words, tenant=None):
        who = ["--token-file", self.folder / tenant] if tenant else ["--secret-file", self.secret]
        return [COMMAND, *words, "--pool", self.nodes[0].url, *who]

    def run_program(self, command, status=0, stdin=""):
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=ENVIRONMENT, check=False
        )
        self.assertIn(done.returncode, (0, 1) if status is None else (status,), done)
        return done

    def farspan(self, *words, tenant=None, **options):
        return self.run_program(self.command(*words, tenant=tenant), **options).stdout

    def add_tenant(self, name, *flags):
        token = self.farspan("tenant", "add", name, *flags)
        (self.folder / name).write_text(token)
        (self.folder / name).chmod(0o600)
        return token.strip()
