"""The command line of bench/run."""

import argparse
import fnmatch
import os
import pathlib
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import NoReturn, Protocol, TypeVar

from harness import chart, machine, report
from harness.cells import CELLS, GIB, MIB
from harness.contenders import CONTENDERS
from harness.process import BenchError
from harness.race import Plan, progress, race
from harness.rig import find_program, tuning_variables


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


Named = TypeVar("Named", bound=_HasName)

_BENCH = pathlib.Path(__file__).resolve().parent.parent
_TUNING_PREFIXES = ("FARSPAN_", "FI_", "UCX_", "BENCH_", "GLIBC_TUNABLES", "LD_PRELOAD")
_FULL = {"turns": 25, "seconds": 0.35, "working_set": GIB}
_SMOKE = {"turns": 1, "seconds": 0.005, "working_set": 32 * MIB}

_EPILOG = f"""\
contenders: {" ".join(contender.name for contender in CONTENDERS)}

cells:
  tcp-read-SHAPE, tcp-write-SHAPE   SHAPE is latency, 4k, 64k, 1m or 16m
  shm-read-SHAPE                    SHAPE is 4k, 4k-gather, 64k, 1m or 16m

examples:
  bench/run --json > figures.json
  bench/run --cells tcp-read-1m --contenders farspan-tcp,ucx --turns 7
  bench/run --cells 'shm-*' --seconds 0.1
"""


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+) *([mg])(ib?)?", text.lower())
    if not match or int(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 256MiB or 1GiB")
    return int(match[1]) * (MIB if match[2] == "m" else GIB)


def parse_cores(text: str) -> tuple[int, int]:
    match, allowed = re.fullmatch(r"(\d+),(\d+)", text), os.sched_getaffinity(0)
    if not match or not {int(match[1]), int(match[2])} <= allowed:
        raise argparse.ArgumentTypeError(f"'{text}' is not two of the CPUs {sorted(allowed)}")
    return int(match[1]), int(match[2])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures Farspan against libfabric, UCX, NIXL, Redis and memcpy.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--contenders", default="*", metavar="LIST", help="names or patterns, with commas")
    add("--cells", default="*", metavar="LIST", help="names or patterns, with commas")
    add("--turns", type=int, metavar="N", help="turns for each contender in each cell (25)")
    add("--seconds", type=float, metavar="S", help="the length of a turn (0.35)")
    add("--working-set", type=parse_size, metavar="SIZE", help="what each server holds (1GiB)")
    add("--cores", type=parse_cores, metavar="SERVER,CLIENT", help="the two CPUs to run on")
    add("--build", type=pathlib.Path, metavar="DIR", help="the build folder (build)")
    add("--json", action="store_true", help="print JSON, with every turn, in place of Markdown")
    add("--chart", type=pathlib.Path, metavar="FILE", help="also draw the ratios, in SVG")
    add("--smoke", action="store_true", help="test the harness and each contender, not speed")
    return parser


def select(items: Sequence[Named], patterns: str) -> list[Named]:
    """The items that match, in their own order. Every pattern must match something."""
    names = [item.name for item in items]
    wanted = set()
    for pattern in patterns.split(","):
        if not (matches := fnmatch.filter(names, pattern.strip())):
            raise ValueError(f"'{pattern}' matches none of {', '.join(names)}")
        wanted.update(matches)
    return [item for item in items if item.name in wanted]


def _plan(options: argparse.Namespace) -> Plan:
    for name, value in (_SMOKE if options.smoke else _FULL).items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    if options.turns < 1:
        raise ValueError("--turns must be at least 1")
    if not 0 < options.seconds <= 60:
        raise ValueError("--seconds must be above 0 and at most 60")
    contenders, cells = select(CONTENDERS, options.contenders), select(CELLS, options.cells)
    cells = [cell for cell in cells if any(contender.runs_in(cell) for contender in contenders)]
    if not cells:
        raise ValueError("none of these contenders runs in any of these cells")
    step = max(cell.bytes_in_flight for cell in cells)
    if options.working_set % step != 0:
        raise ValueError(f"for these cells --working-set must be a multiple of {step // MIB}MiB")
    return Plan(
        build=(options.build or _BENCH.parent / "build").resolve(),
        contenders=[contender for contender in contenders if any(map(contender.runs_in, cells))],
        cells=cells,
        working_set=options.working_set,
        turns=options.turns,
        seconds=options.seconds,
        cores=options.cores or machine.default_cores(),
        trials=1 if options.smoke else 2,
        finals=0 if options.smoke else 4,
    )


def _require_memory(plan: Plan) -> None:
    paths = [each.path for each in plan.contenders if not each.only for _ in each.variants]
    servers = max(map(paths.count, paths), default=0)
    needed = servers * (plan.working_set * 9 // 8 + 96 * MIB)
    if needed > (available := machine.available_memory()):
        raise BenchError(
            f"{servers} servers need about {needed / GIB:.1f} GiB, but {available / GIB:.1f} GiB "
            "is available; choose a smaller --working-set or fewer --contenders"
        )


def _test_harness(plan: Plan) -> None:
    for command in (
        [sys.executable, "-B", "-m", "unittest", "discover", "-s", "tests", "-t", "."],
        [find_program(plan.build, "bench-loop-test"), "--gtest_brief=1"],
    ):
        if subprocess.run(command, cwd=_BENCH, stdout=sys.stderr, check=False).returncode != 0:
            raise BenchError("the harness failed its own tests")


def _run(plan: Plan, smoke: bool, as_json: bool, picture: pathlib.Path | None) -> str:
    _require_memory(plan)
    before = machine.describe(plan.cores)
    if smoke:
        _test_harness(plan)
    run = report.Run(plan, before, tuning_variables(_TUNING_PREFIXES), race(plan))
    if picture and (drawing := chart.to_svg(run.results)):
        picture.write_text(drawing)
    elif picture:
        progress(f"{picture} is not drawn, since no cell had Farspan and all its peers over TCP")
    if as_json:
        return report.to_json(run)
    if not smoke:
        return report.to_markdown(run)
    versions = {result.contender: result.version for result in run.results}
    return "\n".join(f"{name} ({versions[name]}) ran" for name in versions)


def leave(number: int, _frame: object) -> NoReturn:
    sys.exit(128 + number)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        plan = _plan(options)
    except ValueError as error:
        parser.error(str(error))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, leave)
    try:
        print(_run(plan, options.smoke, options.json, options.chart))
    except BenchError as error:
        print(f"bench/run: {error}", file=sys.stderr)
        return 1
    return 0
