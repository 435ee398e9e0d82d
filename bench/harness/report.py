"""A run as Markdown or as JSON."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from harness.cells import GIB, KIB, MIB, Cell
from harness.machine import Machine
from harness.race import Plan
from harness.results import Result, Verdict, judge

_BUSY_LIMIT = 0.1


@dataclass(frozen=True)
class Run:
    plan: Plan
    machine: Machine
    # Inherited variables that may have changed how a contender behaves.
    variables: Mapping[str, str]
    results: Sequence[Result]


def to_json(run: Run) -> str:
    results = [
        {
            **asdict(result),
            "cell": result.cell.name,
            "unit": result.cell.unit,
            "median": result.median,
            "quartiles": result.quartiles,
        }
        for result in run.results
    ]
    targets = [
        {
            **asdict(verdict.target),
            "fastest_peer": verdict.fastest_peer,
            "absent": verdict.absent,
            "ratio": verdict.ratio,
            "outcome": verdict.outcome,
        }
        for verdict in judge(run.results)
    ]
    document = {
        "machine": asdict(run.machine),
        "working_set_bytes": run.plan.working_set,
        "turns": run.plan.turns,
        "turn_seconds": run.plan.seconds,
        "variables": run.variables,
        "results": results,
        "targets": targets,
    }
    return json.dumps(document, indent=2)


def to_markdown(run: Run) -> str:
    plan = run.plan
    parts = [
        "## Results",
        f"Medians of {plan.turns} turns of {plan.seconds:g} s on a working set of "
        f"{format_size(plan.working_set)}, with the quartiles in brackets.",
        *_by_cell(run.results, _median_with_spread, units=True),
    ]
    if verdicts := judge(run.results):
        parts += [
            "## Targets",
            "Each ratio says how many times as fast as the peer Farspan is, also for latency.",
            table(
                ["Cell", "Against", "Fastest", "Ratio", "Target", "Outcome"],
                map(_target_row, verdicts),
            ),
        ]
    tunable = {result.contender for result in run.results if result.trials}
    if tuned := [result for result in run.results if result.contender in tunable]:
        parts += ["## The peers' fastest settings", *_by_cell(tuned, lambda r: r.setting)]
    parts += [
        "## Software and machine",
        _software(run.results),
        conditions(run.machine, run.variables),
    ]
    return "\n\n".join(parts)


def format_size(count: int) -> str:
    unit, name = next(p for p in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")) if count % p[0] == 0)
    return f"{count // unit} {name}"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def format_ratio(ratio: float) -> str:
    """Rounded down, so that a miss never looks like the target itself."""
    return f"{math.floor(ratio * 100 + 1e-9) / 100:.2f}"


def _median_with_spread(result: Result) -> str:
    low, high = result.quartiles
    return f"{format_number(result.median)} ({format_number(low)} to {format_number(high)})"


def table(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    rows = [header, *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _shape(cell: Cell) -> str:
    ring = f"gathers of {cell.items}" if cell.items > 1 else f"depth {cell.depth}"
    return f"{format_size(cell.size)}, {ring}"


def _by_cell(
    results: Sequence[Result], show: Callable[[Result], str], units: bool = False
) -> list[str]:
    """A table for each path, with a row for each cell and a column for each contender."""
    tables = []
    for path in dict.fromkeys(result.cell.path for result in results):
        texts = {(r.cell, r.contender): show(r) for r in results if r.cell.path == path}
        names = list(dict.fromkeys(name for _, name in texts))
        rows = [
            [
                cell.name,
                *([_shape(cell), cell.unit] if units else []),
                *(texts.get((cell, name), "") for name in names),
            ]
            for cell in dict.fromkeys(cell for cell, _ in texts)
        ]
        tables.append(table(["Cell", *(["Shape", "Unit"] if units else []), *names], rows))
    return tables


def _target_row(verdict: Verdict) -> list[str]:
    target = verdict.target
    shown = format_ratio(verdict.ratio)
    note = f" (without {', '.join(verdict.absent)})" if verdict.absent else ""
    against = [", ".join(target.peers), verdict.fastest_peer]
    return [target.cell, *against, shown, f"{target.factor:.2f}", verdict.outcome + note]


def _software(results: Sequence[Result]) -> str:
    rows = []
    for name in dict.fromkeys(result.contender for result in results):
        own = [result for result in results if result.contender == name]
        rows.append([name, own[0].version, f"{min(r.huge_page_share for r in own):.0%}"])
    return table(["Contender", "Version", "Server's memory in huge pages, at least"], rows)


def conditions(machine: Machine, variables: Mapping[str, str]) -> str:
    lines = [
        f"{machine.cpu}, {machine.cpus} CPUs, {machine.memory_bytes / GIB:.0f} GiB, "
        f"Linux {machine.kernel}.",
        f"Servers ran on CPU {machine.server_core} and clients on CPU {machine.client_core}. "
        f"Just before the run these were {machine.busy:.0%} busy, and the load average was "
        f"{machine.load_average:.2f}.",
    ]
    if machine.busy > _BUSY_LIMIT:
        lines.append("**The machine was not idle, so these figures are unreliable.**")
    if machine.server_core == machine.client_core:
        lines.append("**Both sides shared one CPU, so these figures are unreliable.**")
    if variables:
        settings = ", ".join(f"`{name}={value}`" for name, value in variables.items())
        lines.append(f"Inherited from the environment: {settings}.")
    return "\n".join(lines)
