"""What was measured, and how it compares with the targets."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.cells import Cell


def quartiles(samples: Sequence[float]) -> tuple[float, float]:
    if len(samples) == 1:
        return samples[0], samples[0]
    low, _, high = statistics.quantiles(samples, method="inclusive")
    return low, high


@dataclass(frozen=True)
class Result:
    """One contender in one cell."""

    cell: Cell
    contender: str
    # One value a turn, in the cell's unit.
    samples: Sequence[float]
    version: str = ""
    setting: str = "default"
    trials: Mapping[str, Sequence[float]] = field(default_factory=dict)
    huge_page_share: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        return quartiles(self.samples)


@dataclass(frozen=True)
class Target:
    """In `cell`, Farspan is to be `factor` times as fast as the fastest of `peers`."""

    cell: str
    peers: tuple[str, ...]
    factor: float


TCP_PEERS = ("libfabric", "ucx", "nixl", "redis")

TARGETS = (
    Target("tcp-read-4k", ("libfabric", "ucx"), 3.5),
    Target("tcp-read-4k", ("redis",), 2.0),
    *(Target(f"tcp-{op}-latency", TCP_PEERS, 1.0) for op in ("read", "write")),
    *(Target(f"tcp-read-{shape}", TCP_PEERS, 1.1) for shape in ("1m", "16m")),
    *(Target(f"tcp-write-{shape}", TCP_PEERS, 0.75) for shape in ("4k", "64k", "1m", "16m")),
    *(Target(f"tcp-read-{shape}", ("iperf3",), 1.0) for shape in ("1m", "16m")),
    *(Target(f"tcp-write-{shape}", ("libfabric",), 1.0) for shape in ("1m", "16m")),
    *(
        Target(f"shm-read-{shape}", ("memcpy",), 0.95)
        for shape in ("4k", "4k-gather", "64k", "1m", "16m")
    ),
)


@dataclass(frozen=True)
class Verdict:
    target: Target
    fastest_peer: str
    # Of the medians. Above 1 means that Farspan is faster, also for latency.
    ratio: float
    # The target's peers that did not run.
    absent: tuple[str, ...]

    @property
    def outcome(self) -> str:
        """A faster peer could be among the absent ones, so without them nothing is met."""
        if self.ratio < self.target.factor:
            return "missed"
        return "open" if self.absent else "met"


def judge(results: Sequence[Result]) -> list[Verdict]:
    """One verdict for each target in which Farspan and at least one of its peers ran."""
    verdicts = []
    for target in TARGETS:
        ran = {result.contender: result for result in results if result.cell.name == target.cell}
        ours = next((ran[name] for name in ran if name.startswith("farspan")), None)
        peers = [name for name in target.peers if name in ran]
        if ours is None or not peers:
            continue
        ratio, peer = min((ours.cell.speedup(ours.median, ran[p].median), p) for p in peers)
        absent = tuple(name for name in target.peers if name not in ran)
        verdicts.append(Verdict(target, peer, ratio, absent))
    return verdicts
