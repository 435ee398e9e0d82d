"""One running contender: a server, a client, and the commands that the client takes."""

import contextlib
import os
import pathlib
from collections.abc import Mapping, Sequence

from harness import machine
from harness.cells import Cell
from harness.process import BenchError, Process

# These would point Farspan at some other pool.
_DROPPED_VARIABLES = ("FARSPAN_POOL", "FARSPAN_JOIN", "FARSPAN_ADVERTISE")


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}


def tuning_variables(prefixes: tuple[str, ...]) -> dict[str, str]:
    """The inherited variables that may change how a contender behaves."""
    environment = sorted(inherited_environment().items())
    return {name: value for name, value in environment if name.startswith(prefixes)}


def find_program(build: pathlib.Path, name: str) -> str:
    path = build / "bin" / name
    if not path.exists():
        raise BenchError(f"{path} is missing; build with -DFARSPAN_PEERS=ON, as `make bench` does")
    return str(path)


class Rig(contextlib.ExitStack):
    """Its processes are stopped between commands. Leaving its `with` block kills them."""

    def __init__(self, build: pathlib.Path, working_set: int, cores: tuple[int, int]) -> None:
        super().__init__()
        self.working_set = working_set
        # What the client reports; empty if none was started.
        self.version = ""
        self._build = build
        self._server_core, self._client_core = cores
        self._processes: list[Process] = []

    def program(self, name: str) -> str:
        return find_program(self._build, name)

    def start_server(self, command: Sequence[str], env: Mapping[str, str] = {}) -> Process:
        return self._start(command, env, self._server_core)

    def start_client(self, command: Sequence[str], env: Mapping[str, str] = {}) -> None:
        """Comes last, and leaves the rig paused."""
        self._require_loopback()
        client = self._start(command, env, self._client_core)
        self.version = client.expect("ready ", self._processes[:-1])
        self._pause()
        self._require_loopback()

    def prepare(self, cell: Cell) -> None:
        """Stores the working set, if what is there does not suit the cell."""
        self._ask(f"prepare {_describe(cell, 1)}")
        self._require_loopback()

    def run(self, cell: Cell, group: int, seconds: float, seed: int) -> float:
        """Runs one turn after a warm-up, and returns its result in the cell's unit."""
        kind = "latency" if cell.is_latency else "throughput"
        length = round(seconds * 1e9)
        answer = self._ask(f"run {_describe(cell, group)} {kind} {length // 35} {length} {seed}")
        return cell.value(*map(int, answer.split()))

    def huge_page_share(self) -> float:
        """Of the process that holds the working set."""
        return machine.huge_page_share(self._processes[0].pid)

    def _start(self, command: Sequence[str], env: Mapping[str, str], core: int) -> Process:
        preload = {"LD_PRELOAD": os.path.abspath(self.program("bench-unpaced.so"))}
        process = Process(command, {**inherited_environment(), **preload, **env}, core)
        self.callback(process.close)
        self._processes.append(process)
        return process

    def _ask(self, command: str) -> str:
        for process in self._processes:
            process.resume()
        answer = self._processes[-1].ask(command, self._processes[:-1])
        self._pause()
        return answer

    def _pause(self) -> None:
        for process in reversed(self._processes):
            process.pause()

    def _require_loopback(self) -> None:
        for process in self._processes:
            if others := machine.socket_hosts(process.pid) - {"127.0.0.1"}:
                raise BenchError(f"{process.name} has a socket on {', '.join(sorted(others))}")


def _describe(cell: Cell, group: int) -> str:
    return f"{cell.op} {cell.size} {cell.depth} {cell.items} {group}"
