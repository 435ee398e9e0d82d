"""The stores' figures as Markdown, and how they compare with the targets."""

import statistics
from collections.abc import Callable, Mapping, Sequence

from harness.cells import MIB
from harness.report import format_number, format_ratio, format_size, table
from harness.results import quartiles
from harness.stores.race import LOOKUP_SHAPE, SMALL_VALUE_BYTES, Node, Plan, Result
from harness.stores.rig import KEY_BYTES

_MOONCAKE = ("mooncake", "mooncake-checksum")
_OTHERS = ("redis", "memcached")

# By verb: Farspan is to be this many times as fast as the fastest of these peers.
_TARGETS = {"get": ((1.5, _MOONCAKE), (1.2, _OTHERS)), "put": ((1.0, _MOONCAKE + _OTHERS),)}
_MAX_OVERHEAD_BYTES = 128
_MIN_LOOKUP_RATIO = 0.5

Cells = Mapping[str, Mapping[str, Result]]


def _spread(samples: Sequence[float], show: Callable[[float], str] = format_number) -> str:
    low, high = quartiles(samples)
    return f"{show(statistics.median(samples))} ({show(low)} to {show(high)})"


def _ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine cancels out."""
    return [mine / other for mine, other in zip(ours, theirs, strict=True)]


def _cells(results: Sequence[Result]) -> Cells:
    cells: dict[str, dict[str, Result]] = {}
    for result in sorted(results, key=lambda result: (result.verb, result.value_bytes)):
        name = f"{result.verb} {format_size(result.value_bytes)}"
        cells.setdefault(name, {})[result.contender] = result
    return cells


def _by_cell(cells: Cells, names: Sequence[str], show: Callable[[Result], str]) -> str:
    rows = [
        [cell, *(show(ran[name]) if name in ran else "" for name in names)]
        for cell, ran in cells.items()
    ]
    return table(["Cell", *names], rows)


def verdicts(results: Sequence[Result]) -> list[list[str]]:
    """A row for each target in which Farspan and at least one of its peers ran."""
    rows = []
    for cell, ran in _cells(results).items():
        for ours in (ran[name] for name in ran if name.startswith("farspan")):
            for factor, peers in _TARGETS[ours.verb]:
                ratios = {p: _ratios(ours.samples, ran[p].samples) for p in peers if p in ran}
                if not ratios:
                    continue
                ratio, fastest = min((statistics.median(ratios[p]), p) for p in ratios)
                absent = ", ".join(peer for peer in peers if peer not in ran)
                reached = f"open (without {absent})" if absent else "met"
                outcome = reached if ratio >= factor else "missed"
                shown = _spread(ratios[fastest], format_ratio)
                rows.append([cell, ours.contender, fastest, shown, f"{factor:.2f}", outcome])
    return rows


def speeds(results: Sequence[Result], plan: Plan) -> list[str]:
    cells = _cells(results)
    ran = {result.contender for result in results}
    names = [contender.name for contender in plan.contenders if contender.name in ran]
    parts = [
        "## Gets and puts",
        f"GB/s: medians of {plan.turns} turns of {format_size(plan.working_set)} each, with the "
        "quartiles in brackets.",
        _by_cell(cells, names, lambda result: _spread(result.samples)),
    ]
    if rows := verdicts(results):
        parts += [
            "## Targets",
            "Each ratio is the median of the rounds' ratios, with the quartiles in brackets.",
            table(["Cell", "Ours", "Fastest peer", "Ratio", "Target", "Outcome"], rows),
        ]
    software = []
    for name in names:
        own = [result for result in results if result.contender == name]
        software.append([name, own[0].version, f"{min(r.huge_page_share for r in own):.0%}"])
    return [
        *parts,
        "## Settings",
        "Batches in flight x keys in a batch. "
        + ("Trials chose them." if plan.tune else "**No trials chose them: nobody was tuned.**"),
        _by_cell(cells, names, lambda result: result.setting),
        table(["Contender", "Version", "Server's memory in huge pages, at least"], software),
    ]


def _memory_row(node: Node) -> list[str]:
    beyond_value = node.resident_bytes / node.keys - SMALL_VALUE_BYTES
    return [
        f"{node.keys:,}",
        *(format_number(count / MIB) for count in (node.idle_bytes, node.resident_bytes)),
        f"{beyond_value - KEY_BYTES:.1f}",
        f"{beyond_value:.1f}",
    ]


def scale(few: Node, many: Node) -> list[str]:
    overhead = many.resident_bytes / many.keys - SMALL_VALUE_BYTES - KEY_BYTES
    lookups = []
    for verb, samples in many.samples.items():
        ratios = _ratios(samples, few.samples[verb])
        rates = [_spread([rate / 1e3 for rate in node.samples[verb]]) for node in (few, many)]
        outcome = "met" if statistics.median(ratios) >= _MIN_LOOKUP_RATIO else "missed"
        target = f"{_MIN_LOOKUP_RATIO:.2f}"
        lookups.append([verb, *rates, _spread(ratios, format_ratio), target, outcome])
    memory = ["Keys", "Empty node, MiB", "Resident, MiB"]
    memory += ["Bytes a key beyond key and value", "Beyond the value alone"]
    columns = [f"{node.keys:,} keys, k/s" for node in (few, many)]
    return [
        "## Many small keys",
        f"Keys of {KEY_BYTES} bytes and values of {SMALL_VALUE_BYTES}. The bytes a key count the "
        f"whole node. The target of at most {_MAX_OVERHEAD_BYTES} beyond key and value is "
        f"{'met' if overhead <= _MAX_OVERHEAD_BYTES else 'missed'} at {many.keys:,} keys.",
        table(memory, map(_memory_row, (few, many))),
        f"Random keys that are present, {LOOKUP_SHAPE.depth} batches of {LOOKUP_SHAPE.batch} in "
        f"flight: medians of {len(many.samples['get'])} turns, with the quartiles in brackets.",
        table(["Lookup", *columns, "Ratio", "Target", "Outcome"], lookups),
    ]
