"""One node and one client, each on a core of its own, by memif and by TCP in turns."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from contextlib import closing

from harness.process import BenchError, Process

#: The operation, its size, how many are in flight, and the figure of `farspan bench io`.
CELLS = (
    ("read", "4KiB", 1, "p50_us"),
    ("read", "4KiB", 32, "ops_per_s"),
    ("read", "1MiB", 4, "gb_per_s"),
    ("write", "1MiB", 4, "gb_per_s"),
)


def port_flags(role: str, host: int) -> list[str]:
    port = f"net_memif0,socket=farspan-bench-{os.getpid()},bsize=9216,rsize=8,role={role}"
    return ["--dpdk-port", port, "--dpdk-address", f"10.0.0.{host}/24", "--dpdk-mtu", "9000"]


def measure(options: argparse.Namespace) -> None:
    cores = sorted(os.sched_getaffinity(0))
    env = {name: value for name, value in os.environ.items() if not name.startswith("FARSPAN_")}
    serve = [options.farspan, "serve", "--memory=1GiB", "--listen=127.0.0.1:0", "--scrub-rate=0"]
    with closing(Process([*serve, *port_flags("server", 2)], env, cores[-1])) as node:
        url = node.expect("ready")
        os.sched_setaffinity(0, {cores[0]})

        def turn(transport: str, flags: list[str], figure: str) -> float:
            command = [options.farspan, "bench", "io", *flags, "--json", f"--pool={url}"]
            command += [f"--transport={transport}", f"--seconds={options.seconds}"]
            command += ["--working-set=256MiB", *port_flags("client", 1)]
            done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
            if done.returncode != 0:
                raise BenchError(done.stderr.strip())
            return float(json.loads(done.stdout)[figure])

        print("| Operation | In flight | Figure | memif | TCP | Ratio (lowest to highest) |")
        print("|---|---|---|---|---|---|")
        for operation, size, depth, figure in CELLS:
            flags = [f"--op={operation}", f"--size={size}", f"--depth={depth}"]
            turns: dict[str, list[float]] = {"dpdk": [], "tcp": []}
            for number in range(options.turns):
                for transport in sorted(turns, reverse=number % 2 == 1):
                    turns[transport].append(turn(transport, flags, figure))
            ratios = [own / peer for own, peer in zip(*turns.values(), strict=True)]
            medians = " | ".join(f"{statistics.median(values):,.2f}" for values in turns.values())
            print(
                f"| {operation} {size} | {depth} | {figure} | {medians} "
                f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
                flush=True,
            )


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/dpdk", description=__doc__)
    parser.add_argument("--farspan", default="build/bin/farspan", help="the command")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    options = parser.parse_args()
    if options.turns < 1 or options.seconds <= 0:
        parser.error("--turns and --seconds must be more than 0")
    try:
        measure(options)
    except BenchError as error:
        print(f"bench/dpdk: {error}", file=sys.stderr)
        return 1
    return 0
