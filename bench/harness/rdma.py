"""Farspan's RDMA reads beside ib_read_bw and ib_read_lat, on one pair of NICs."""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TARGET = 0.85
DEPTH = 4
#: ib_read_bw runs in the fastest of these: as deep as Farspan, sleeping instead of polling, deeper.
PEER_MODES = (("-t", str(DEPTH)), ("-t", str(DEPTH), "-e"), ("-t", "16"))
#: Added to each answer in the emulator, so that round trips outweigh all else.
DELAY_US = 20_000
PERFTEST_PORT = "18515"

#: Prints the index of a device's RoCE v2 address, IPv4 if there is one. Nothing for InfiniBand.
FIND_GID = """cd /sys/class/infiniband/$0/ports/1 || exit; grep -q Ethernet link_layer || exit 0
for prefix in 0000:0000:0000:0000:0000:ffff '[^f]' 'f[^e]'; do for index in $(seq 0 31); do
  grep -qs v2 gid_attrs/types/$index && grep -q "^$prefix" gids/$index && echo $index && exit
done; done; echo "$0 has no RoCE v2 address" >&2; exit 1"""


class FailedError(Exception):
    pass


@dataclass(frozen=True)
class Side:
    """One end: this machine, or another that ssh reaches."""

    host: str | None
    device: str

    def words(self, command: Sequence[str]) -> list[str]:
        # With a terminal, the command ends when ssh does.
        return ["ssh", "-qtt", self.host, shlex.join(command)] if self.host else list(command)

    def run(self, *command: str) -> str:
        done = subprocess.run(
            self.words(command),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise FailedError(f"{command[0]} failed: {done.stderr.strip() or done.stdout.strip()}")
        return done.stdout

    @contextmanager
    def start(self, *command: str) -> Iterator[subprocess.Popen[str]]:
        with subprocess.Popen(
            self.words(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def perftest_flags(self) -> list[str]:
        index = self.run("sh", "-c", FIND_GID, self.device).strip()
        return ["-d", self.device, "-p", PERFTEST_PORT, "-F", *(["-x", index] if index else [])]


def await_line(process: subprocess.Popen[str], marker: str) -> str:
    assert process.stdout is not None
    said = ""
    for line in process.stdout:
        if marker in line:
            return str(line)
        said += line
    raise FailedError(f"a server ended before it was ready: {said.strip()}")


class Contest:
    def __init__(self, options: argparse.Namespace, url: str) -> None:
        self.options, self.url = options, url
        self.client, self.server = sides(options)
        self.client_flags = self.client.perftest_flags()
        self.server_flags = self.server.perftest_flags()
        if options.cuda is not None:
            self.client_flags.append(f"--use_cuda={options.cuda}")

    def farspan(self, size: str, depth: int) -> dict[str, Any]:
        options = self.options
        command = [options.farspan, "bench", "io", "--op", "read", "--size", size, "--json"]
        command += ["--depth", str(depth), "--seconds", str(options.seconds), "--pool", self.url]
        command += ["--transport", "rdma", "--rdma-devices", self.client.device, "--threads", "1"]
        command += ["--working-set", options.working_set]
        if options.cuda is not None:
            command += ["--device", f"cuda:{options.cuda}", "--gpudirect", "on"]
        return dict(json.loads(self.client.run(*command)))

    def perftest(self, program: str, *flags: str) -> list[float]:
        """Its row of results."""
        with self.server.start("stdbuf", "-oL", program, *self.server_flags, *flags) as server:
            await_line(server, "Waiting for client")
            time.sleep(0.2)  # It says so just before it listens.
            said = self.client.run(program, *self.client_flags, *flags, self.options.address)
        rows = [row for line in said.splitlines() if (row := line.split()) and row[0].isdigit()]
        if not rows:
            raise FailedError(f"{program} printed no result: {said}")
        return [float(word) for word in rows[-1]]

    def own_bandwidth(self) -> float:
        return float(self.farspan("1MiB", DEPTH)["gb_per_s"])

    def peer_bandwidth(self, count: int, mode: Sequence[str]) -> float:
        # By a count, since a timed run leaves out its start and end and knows only whole seconds.
        flags = ["-s", str(2**20), "-n", str(count), "-N", *mode]
        return self.perftest("ib_read_bw", *flags)[3] * 2**20 / 1e9

    def own_latency(self) -> float:
        return float(self.farspan("4KiB", 1)["p50_us"])

    def peer_latency(self, count: int) -> float:
        return self.perftest("ib_read_lat", "-s", "4096", "-n", str(count))[4]

    def alternate(self, own: Callable[[], float], peer: Callable[[], float]) -> dict[str, Any]:
        turns: dict[str, list[float]] = {"farspan": [], "perftest": []}
        order = [("farspan", own), ("perftest", peer)]
        for _ in range(self.options.turns):
            for name, measure in order:
                turns[name].append(measure())
            order.reverse()
        medians = {name: statistics.median(values) for name, values in turns.items()}
        return {**medians, "ratio": medians["farspan"] / medians["perftest"], "turns": turns}

    def count_for(self, per_second: float) -> int:
        return max(16, round(per_second * float(self.options.seconds)))

    def bandwidth(self) -> dict[str, Any]:
        count = self.count_for(self.peer_bandwidth(16, PEER_MODES[0]) * 1e9 / 2**20)
        best = max(PEER_MODES, key=lambda mode: self.peer_bandwidth(count, mode))
        result = self.alternate(self.own_bandwidth, lambda: self.peer_bandwidth(count, best))
        return {**result, "perftest_flags": " ".join(best)}

    def latency(self) -> dict[str, Any]:
        count = self.count_for(1e6 / self.peer_latency(16))
        return self.alternate(self.own_latency, lambda: self.peer_latency(count))

    def delayed_latency(self) -> dict[str, Any]:
        """Only in the emulator, whose devices are named after their interfaces."""
        root = ["dev", self.server.device, "root"]
        self.server.run("tc", "qdisc", "add", *root, "netem", "delay", f"{DELAY_US}us")
        try:
            return self.latency()
        finally:
            self.server.run("tc", "qdisc", "delete", *root)


def sides(options: argparse.Namespace) -> tuple[Side, Side]:
    return Side(None, options.device), Side(options.server, options.server_device or options.device)


def measure(options: argparse.Namespace) -> dict[str, Any]:
    server = sides(options)[1]
    command = [options.server_farspan or options.farspan, "serve", "--memory", options.memory]
    command += ["--listen", f"{options.address}:0", "--rdma-devices", server.device]
    command += ["--scrub-rate", "0", "--log-level", "warning"]
    with server.start(*command, *(["--insecure"] if options.server else [])) as node:
        contest = Contest(options, await_line(node, "ready farspan://").split()[1])
        report = {"emulated": options.emulated, "gb_per_s": contest.bandwidth()}
        report["latency_us"] = contest.latency()
        if options.emulated:
            delayed = report["delayed_latency_us"] = contest.delayed_latency()
            report["round_trips"] = (
                delayed["farspan"] - report["latency_us"]["farspan"]
            ) / DELAY_US
    return report


def describe(report: dict[str, Any]) -> str:
    lines = ["Emulation (Soft-RoCE): ratios only, not performance."] if report["emulated"] else []
    lines.append(f"{'':32}{'Farspan':>10}{'perftest':>10}{'ratio':>8}")
    titles = {
        "gb_per_s": f"1 MiB x {DEPTH}, GB/s",
        "latency_us": "4 KiB, median us",
        "delayed_latency_us": f"4 KiB, answers {DELAY_US // 1000} ms late, us",
    }
    for key, title in titles.items():
        if row := report.get(key):
            lines.append(
                f"{title:32}{row['farspan']:>10.5g}{row['perftest']:>10.5g}{row['ratio']:>8.2f}"
            )
    verdict = "met" if report["gb_per_s"]["ratio"] >= TARGET else "missed"
    lines.append(f"The target of {TARGET} times ib_read_bw is {verdict}.")
    if "round_trips" in report:
        lines.append(f"A 4 KiB read takes {report['round_trips']:.2f} round trips.")
    return "\n".join(lines)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", required=True, help="this machine's RDMA device, such as mlx5_0")
    add("--server", help="the other machine, for ssh; by default this one")
    add("--address", help="its address for TCP; by default the name in --server")
    add("--server-device", help="its RDMA device; by default the same name")
    add("--cuda", type=int, metavar="N", help="read into this GPU; perftest must be built for CUDA")
    add("--farspan", default=str(Path(__file__).parents[2] / "build/bin/farspan"))
    add("--server-farspan", help="the command on the other machine; by default the same path")
    add("--memory", default="2GiB", help="what the node lends")
    add("--working-set", default="1GiB")
    add("--turns", type=int, default=7)
    add("--seconds", type=float, default=2.0, help="of each turn")
    add("--emulated", action="store_true", help="in the guest: label it so, and count round trips")
    add("--json", action="store_true")
    options = parser.parse_args()
    if options.turns < 1 or options.seconds <= 0:
        parser.error("--turns and --seconds must be more than 0")
    options.address = options.address or (options.server or "127.0.0.1").rpartition("@")[2]
    return options


def main() -> int:
    options = parse()
    try:
        report = measure(options)
    except (FailedError, FileNotFoundError) as error:
        print(f"bench/rdma: {error}", file=sys.stderr)
        return 1
    print(json.dumps(report, indent=2) if options.json else describe(report))
    return 0
