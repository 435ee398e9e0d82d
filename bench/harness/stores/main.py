"""The command line of bench/store."""

import argparse
import dataclasses
import pathlib
import re
import signal
import sys

from harness import machine
from harness.cells import GIB, MIB
from harness.main import leave, parse_cores, parse_size, select
from harness.process import BenchError
from harness.report import conditions
from harness.rig import tuning_variables
from harness.stores import report
from harness.stores.contenders import CONTENDERS, capacity
from harness.stores.race import SIZES, Plan, race, scale, small_keys_bytes
from harness.stores.rig import ARENA_BYTES, MAX_DEPTH, Shape, enter_namespace, raise_loopback

_ROOT = pathlib.Path(__file__).resolve().parents[3]
_INSIDE = "--inside-namespace"
_OPS = ("get", "put", "scale")
_TUNING_PREFIXES = ("FARSPAN_", "MC_", "MOONCAKE_", "BENCH_", "GLIBC_TUNABLES")
_FULL = {"turns": 15, "working_set": GIB, "keys": 10_000_000}
_SMOKE = {"turns": 1, "working_set": 32 * MIB, "keys": 20_000}

_EPILOG = f"""\
contenders: {" ".join(contender.name for contender in CONTENDERS)}

examples:
  bench/store > figures.md
  bench/store --ops get --sizes 1m --contenders farspan,redis --turns 5
  bench/store --ops put --sizes 64k --contenders farspan --shapes 2x32
  bench/store --ops scale
"""


def _shapes(text: str) -> list[Shape]:
    shapes = []
    for word in text.split(","):
        match = re.fullmatch(r"(\d+)x(\d+)", word.strip())
        if not match or not 1 <= int(match[1]) <= MAX_DEPTH or int(match[2]) == 0:
            raise argparse.ArgumentTypeError(
                f"'{word}' is not 1 to {MAX_DEPTH} batches times their keys, such as 2x32"
            )
        shapes.append(Shape(depth=int(match[1]), batch=int(match[2])))
    return shapes


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/store",
        description="Measures Farspan's store against Mooncake Store, Redis and memcached.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--ops", default=",".join(_OPS), metavar="LIST", help="any of get, put and scale")
    add("--sizes", default="*", metavar="LIST", help="any of 64k, 1m and 16m")
    add("--contenders", default="*", metavar="LIST", help="names or patterns, with commas")
    add("--turns", type=int, metavar="N", help="turns for each contender in each cell (15)")
    add("--shapes", type=_shapes, metavar="LIST", help="batches in flight x their keys, as 2x32")
    add("--working-set", type=parse_size, metavar="SIZE", help="what a turn moves (1GiB)")
    add("--keys", type=int, metavar="N", help="on the larger node of scale (10000000)")
    add("--cores", type=parse_cores, metavar="SERVER,CLIENT", help="the two CPUs to run on")
    add("--build", type=pathlib.Path, metavar="DIR", help="the build folder (build-peers)")
    add("--smoke", action="store_true", help="test the harness and each contender, not speed")
    add(_INSIDE, action="store_true", help=argparse.SUPPRESS)
    return parser


def _plan(options: argparse.Namespace) -> Plan:
    for name, value in (_SMOKE if options.smoke else _FULL).items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    ops = {op.strip() for op in options.ops.split(",")}
    if unknown := ops - set(_OPS):
        raise ValueError(f"'{min(unknown)}' is none of {', '.join(_OPS)}")
    if options.turns < 1:
        raise ValueError("--turns must be at least 1")
    if options.keys < 10:
        raise ValueError("--keys must be at least 10")
    verbs = [verb for verb in ("get", "put") if verb in ops]
    sizes = select(SIZES, options.sizes) if verbs else []
    if options.shapes:
        sizes = [dataclasses.replace(size, shapes=options.shapes) for size in sizes]
    for size in sizes:
        if options.working_set % size.value_bytes != 0:
            raise ValueError(f"--working-set must be a multiple of {size.name}")
        for shape in size.shapes:
            if shape.batch * shape.depth * size.value_bytes > ARENA_BYTES:
                raise ValueError(f"{shape} values of {size.name} exceed {ARENA_BYTES // MIB}MiB")
    contenders = select(CONTENDERS, options.contenders)
    if verbs == ["get"]:
        contenders = [contender for contender in contenders if not contender.full]
        if not contenders:
            raise ValueError("none of these contenders gets")
    return Plan(
        build=(options.build or _ROOT / "build-peers").resolve(),
        contenders=contenders,
        sizes=sizes,
        verbs=verbs,
        working_set=options.working_set,
        turns=options.turns,
        cores=options.cores or machine.default_cores(),
        tune=not options.smoke,
        keys=options.keys if "scale" in ops else 0,
    )


def _require_memory(plan: Plan) -> None:
    servers = sum(len(contender.variants) if plan.tune else 1 for contender in plan.contenders)
    racing = servers * (capacity(plan.working_set) + 2 * ARENA_BYTES) if plan.sizes else 0
    needed = max(racing, small_keys_bytes(plan.keys))
    if needed > (available := machine.available_memory()):
        raise BenchError(
            f"this needs about {needed / GIB:.1f} GiB, but {available / GIB:.1f} GiB is available; "
            "choose a smaller --working-set, or fewer --contenders or --keys"
        )


def _run(plan: Plan, smoke: bool) -> str:
    _require_memory(plan)
    before = machine.describe(plan.cores)
    results = race(plan)
    parts = report.speeds(results, plan) if results else []
    if plan.keys:
        parts += report.scale(*scale(plan))
    if not smoke:
        parts += ["## Machine", conditions(before, tuning_variables(_TUNING_PREFIXES))]
        return "\n\n".join(parts)
    versions = {result.contender: result.version for result in results}
    lines = [f"{name} ({versions[name]}) moved the right bytes" for name in versions]
    return "\n".join([*lines, *([f"a node held {plan.keys:,} small keys"] if plan.keys else [])])


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        plan = _plan(options)
    except ValueError as error:
        parser.error(str(error))
    try:
        if not options.inside_namespace:
            enter_namespace(_INSIDE)
        raise_loopback()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, leave)
        print(_run(plan, options.smoke))
    except BenchError as error:
        print(f"bench/store: {error}", file=sys.stderr)
        return 1
    return 0
