"""Finds why a machine or an NCCL job is slow, and where a hung job diverged."""

import json
from dataclasses import dataclass
from typing import Literal

from farspan import _native
from farspan._arguments import Size, Source, to_hints, to_source, to_word
from farspan._records import build
from farspan.topology import Bandwidth

__all__ = ["BenchmarkResult", "CopyResult", "Diagnosis", "Finding", "diagnose"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    #: Such as "socket-fallback"; docs/doctor.md lists them.
    code: str
    severity: Literal["info", "warning", "error"]
    cause: str
    evidence: str
    #: Where the evidence cannot tell, the command to run next.
    fix: str


@dataclass(frozen=True, kw_only=True)
class BenchmarkResult:
    """One table of nccl-tests. Rates are GB/s."""

    collective: str
    ranks: int | None
    hosts: int | None
    rows: int
    peak_busbw: float
    avg_busbw: float | None
    expected: Bandwidth | None


@dataclass(frozen=True, kw_only=True)
class CopyResult:
    """One timed copy between "host" and "GPU N", or two GPUs."""

    source: str
    target: str
    gb_per_s: float
    expected: Bandwidth


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    #: There is neither a warning nor an error.
    healthy: bool
    #: Gravest first.
    findings: list[Finding]
    benchmarks: list[BenchmarkResult]
    copies: list[CopyResult]


def diagnose(
    *files: Source,
    expect: str = "",
    measure: bool = False,
    gpu_type: str = "",
    nic_gbit_per_s: float = 0,
    gpu_memory: Size = 0,
) -> Diagnosis:
    """Checks what `farspan doctor` reads, or with no files, this machine.

    Each file is a path, or its content as bytes; the NCCL profiler's folder is a path too.
    `expect` gives the NVLink domains that were ordered, as "2x4". `measure` times copies on
    every path, so the GPUs should be idle.
    """
    sources = [to_source(file) for file in files]
    hints = to_hints(gpu_type, nic_gbit_per_s, gpu_memory)
    text = _native.diagnose(sources, hints, to_word(expect, "expect"), bool(measure))
    return build(Diagnosis, json.loads(text))
