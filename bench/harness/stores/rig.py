"""One running store, and the commands that its client takes."""

import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

from harness import machine
from harness.cells import MIB
from harness.process import PATIENCE_S, BenchError, Process
from harness.rig import Rig

# As in stores/loop.hpp and stores/client.hpp.
KEY_BYTES = 32
ARENA_BYTES = 64 * MIB
MAX_DEPTH = 8

# With their modules loaded, the kernel puts these in every new namespace. They are down.
_TUNNELS = (
    *("tunl0", "sit0", "gre0", "gretap0", "erspan0"),
    *("ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"),
)


def enter_namespace(marker: str) -> None:
    """Runs this program again in a network namespace of its own, with `marker` as an argument."""
    enter = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    try:
        os.execvp(enter[0], [*enter, sys.executable, *sys.argv, marker])
    except OSError as error:
        raise BenchError(f"cannot run unshare: {error.strerror}") from error


def raise_loopback() -> None:
    """Fails unless this namespace has no other interface, fallback tunnel devices aside."""
    if others := {name for _, name in socket.if_nameindex()} - {"lo", *_TUNNELS}:
        raise BenchError(f"this network namespace has {', '.join(sorted(others))}")
    search = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    try:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True, env={"PATH": search})
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchError(f"cannot bring loopback up: {error}") from error


def await_listener(server: Process, port: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        server.require_alive()
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", int(port))) == 0:
                return
        time.sleep(0.02)
    raise BenchError(f"{server.name} did not listen within {PATIENCE_S:.0f} s")


@dataclass(frozen=True)
class Shape:
    """`depth` batches of `batch` keys are in flight."""

    batch: int
    depth: int

    def __str__(self) -> str:
        return f"{self.depth} x {self.batch}"


class StoreRig(Rig):
    """The server that is started last holds the values."""

    def fill(self, value_bytes: int, keys: int) -> None:
        self._ask(f"fill {value_bytes} {keys}")

    def require_all(self) -> None:
        """Fails if a key of the working set is missing."""
        self._ask("count")

    def turn(self, verb: str, keys: int, shape: Shape, seed: int, keep: bool = False) -> float:
        """Returns keys a second."""
        after = "keep" if keep else "remove"
        answer = self._ask(f"run {verb} {keys} {shape.batch} {shape.depth} {seed} {after}")
        return keys / int(answer) * 1e9

    def huge_page_share(self) -> float:
        return machine.huge_page_share(self._processes[-2].pid)

    def resident_bytes(self) -> int:
        return machine.resident_bytes(self._processes[-2].pid)

    def _require_loopback(self) -> None:
        """The namespace sees to that, also for Mooncake, which listens on every interface."""
