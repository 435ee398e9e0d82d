"""Keeps one pool busy with two tenants' model, store and mapping while its nodes are struck.

It fails at a wrong byte or an error, or if the memory, threads or descriptors of a process that
lives throughout are higher at the end than they were once it had warmed up.
"""

import argparse
import collections
import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import farspan

COMMAND = Path(farspan.__file__).parent / "bin/farspan"
NODES = 5
# The first two are only ever frozen, so that they show what a long life does.
LASTING = 2
# What may be added: a share, and then so much.
SLACK = {"MiB": (0.1, 4), "threads": (0, 2), "descriptors": (0.1, 8)}


class Site:
    def __init__(self, folder, running):
        self.folder, self.running = folder, running
        self.secret = self.file("secret", os.urandom(32).hex())
        self.nodes, self.addresses = {}, {}
        for index in range(NODES):
            self.start_node(index)
        self.url = "farspan://" + self.addresses[0]
        self.admin = farspan.connect(self.url, secret_file=self.secret, timeout=60)

    def file(self, name, text):
        (self.folder / name).touch(0o600)
        (self.folder / name).write_text(text)
        return self.folder / name

    def start(self, *command, **pipes):
        process = self.running.enter_context(subprocess.Popen(command, **pipes))
        self.running.callback(process.kill)
        return process

    def start_node(self, index):
        (spill := self.folder / f"spill{index}").mkdir(exist_ok=True)
        flags = ["--memory", "96MiB", "--spill", spill, "--spill-size", "64MiB", "--ramp", "10s"]
        flags += ["--secret-file", self.secret, "--log-level", "error"]
        flags += ["--listen", self.addresses.get(index, "127.0.0.1:0")]
        flags += ["--join", self.addresses[0]] if index else []
        node = self.nodes[index] = self.start(COMMAND, "serve", *flags, stdout=subprocess.PIPE)
        self.addresses[index] = node.stdout.readline().decode().split("//")[1].strip()

    def is_whole(self):
        status = self.admin.status()
        are_up = sum(node.up for node in status.nodes) == NODES
        return are_up and all(r.health == "healthy" and not r.moving_slabs for r in status.regions)

    def strike(self, dice):
        kind = dice.choice(["kill", "terminate", "freeze", "drain"])
        index = dice.randrange(0 if kind == "freeze" else LASTING, NODES)
        node = self.nodes[index]
        if kind == "freeze":
            node.send_signal(signal.SIGSTOP)
            time.sleep(dice.uniform(0.5, 7))
            node.send_signal(signal.SIGCONT)
        elif kind == "drain":
            self.admin.drain(self.addresses[index], timeout=120)
            self.admin.undrain(self.addresses[index])
        else:
            node.send_signal(signal.SIGKILL if kind == "kill" else signal.SIGTERM)
            node.communicate()
            time.sleep(dice.uniform(0, 6))
            self.start_node(index)
        return kind


def measure(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    fields = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    return {
        "MiB": int(fields["RssAnon"][0]) / 1024,
        "threads": int(fields["Threads"][0]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
    }


def judge(samples):
    """Compares the second sixth of the run with the last. Returns whether all are flat."""
    are_flat = True
    for (name, what), values in samples.items():
        sixth = max(len(values) // 6, 1)
        early, late = map(statistics.median, (values[sixth : 2 * sixth], values[-sixth:]))
        share, amount = SLACK[what]
        is_flat = late <= early * (1 + share) + amount
        parts = (values[at : at + sixth] for at in range(0, 6 * sixth, sixth))
        course = "".join(f"{statistics.median(part):7.1f}" for part in parts if part)
        print(f"{name:8} {what:12}{course}  {'flat' if is_flat else 'GROWS'}")
        are_flat &= is_flat
    return are_flat


def soak(site, seconds, dice):
    tokens = {
        name: site.file(name, site.admin.add_tenant(name, quota="256MiB", weight=weight))
        for name, weight in [("ann", 3), ("bob", 1)]
    }
    workers = {}
    for kind, tenant in [("model", "ann"), ("store", "bob"), ("mapping", "bob")]:
        command = [sys.executable, Path(__file__).with_name("workers.py"), kind, site.url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        workers[kind] = site.start(*command, tokens[tenant], **pipes)
    watched = workers | {f"node {index}": site.nodes[index] for index in range(LASTING)}
    tally, samples = collections.Counter(), collections.defaultdict(list)

    def await_rounds():
        for kind, worker in workers.items():
            if not (rounds := worker.stdout.read(65536)) or worker.poll() is not None:
                sys.exit(f"the {kind} has ended with the status {worker.wait()}")
            tally[f"rounds of the {kind}"] += len(rounds)

    await_rounds()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        tally[f"nodes that met a {site.strike(dice)}"] += 1
        limit = time.monotonic() + 120
        # One fault at a time is all that the redundancy allows.
        while time.sleep(2) or not site.is_whole():
            await_rounds()
            if time.monotonic() > limit:
                sys.exit(f"the pool does not become whole: {site.admin.status()}")
        await_rounds()
        for name, process in watched.items():
            for what, value in measure(process.pid).items():
                samples[name, what].append(value)
    for kind, worker in workers.items():
        worker.communicate()
        if worker.returncode != 0:
            sys.exit(f"the {kind} has ended with the status {worker.returncode}")
    print(*(f"{count} {what}" for what, count in sorted(tally.items())), sep="\n")
    return judge(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        site = Site(Path(folder), running)
        return 0 if soak(site, arguments.minutes * 60, random.Random(arguments.seed)) else 1


if __name__ == "__main__":
    sys.exit(main())
