"""The two measurements: stores against each other, and many keys against few."""

import contextlib
import pathlib
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.cells import KIB, MIB
from harness.race import blame, progress, rotated
from harness.stores import contenders
from harness.stores.contenders import Contender
from harness.stores.rig import ARENA_BYTES, KEY_BYTES, Shape, StoreRig

SMALL_VALUE_BYTES = 64
LOOKUP_SHAPE = Shape(batch=256, depth=2)

_TRIAL_BYTES = 128 * MIB
_FINALISTS = 4
_FINALS = 3
_LOOKUPS_PER_TURN = 200_000


@dataclass(frozen=True)
class Size:
    name: str
    value_bytes: int
    # Every contender may choose any of these. The first is the one for a run without trials.
    shapes: Sequence[Shape]


def _shapes(*batches: tuple[int, Sequence[int]]) -> list[Shape]:
    return [Shape(batch, depth) for batch, depths in batches for depth in depths]


SIZES = (
    Size("64k", 64 * KIB, _shapes((32, (2, 1)), (8, (2, 4)), (128, (1, 4)), (512, (1, 2)))),
    Size("1m", MIB, _shapes((4, (2, 1)), (1, (2, 4)), (16, (1, 4)), (32, (2,)), (64, (1,)))),
    Size("16m", 16 * MIB, _shapes((1, (2, 1, 4)), (2, (1, 2)), (4, (1,)))),
)


@dataclass(frozen=True)
class Plan:
    build: pathlib.Path
    contenders: Sequence[Contender]
    sizes: Sequence[Size]
    # Gets come before puts, which take the working set's place.
    verbs: Sequence[str]
    working_set: int
    turns: int
    cores: tuple[int, int]
    # Whether trials choose among the contenders' variants and the sizes' shapes.
    tune: bool
    # On the larger node of the test of scale, which is left out if this is 0.
    keys: int


@dataclass
class Entry:
    """One way to run one contender in one cell."""

    contender: Contender
    variant: str
    rig: StoreRig
    shape: Shape
    trials: list[float] = field(default_factory=list)

    def run(self, verb: str, size: Size, total_bytes: int, seed: int) -> float:
        """Returns GB/s."""
        if self.contender.slow:
            total_bytes = min(total_bytes, ARENA_BYTES)
        keys = total_bytes // size.value_bytes
        with blame(f"{self.contender.name} ({self.setting}) in {verb} {size.name}"):
            rate = self.rig.turn(verb, keys, self.shape, seed, keep=self.contender.full)
        return rate * size.value_bytes / 1e9

    @property
    def setting(self) -> str:
        return ", ".join(filter(None, (str(self.shape), self.variant)))


@dataclass(frozen=True)
class Result:
    """One contender in one cell."""

    verb: str
    value_bytes: int
    contender: str
    # GB/s, one a turn. All contenders' samples with one index are from one round.
    samples: Sequence[float]
    setting: str = ""
    version: str = ""
    huge_page_share: float = 0.0


@dataclass(frozen=True)
class Node:
    """One side of the test of scale."""

    keys: int
    idle_bytes: int
    resident_bytes: int
    # Keys a second by verb, one a turn.
    samples: Mapping[str, list[float]]


def race(plan: Plan) -> list[Result]:
    """Each size has new servers, so that none inherits a heap that was cut up for another."""
    results = []
    for size in plan.sizes:
        with contextlib.ExitStack() as stack:
            choices = [_start(contender, size, plan, stack) for contender in plan.contenders]
            for verb in plan.verbs:
                progress(f"{verb} {size.name}")
                able = [own for own in choices if verb == "put" or not own[0].contender.full]
                results += _race_cell(verb, size, able, plan)
    return results


def _start(
    contender: Contender, size: Size, plan: Plan, stack: contextlib.ExitStack
) -> list[Entry]:
    progress(f"starting {contender.name}")
    entries = []
    wanted = slice(None if plan.tune else 1)
    for variant, launch in list(contender.variants.items())[wanted]:
        rig = stack.enter_context(StoreRig(plan.build, plan.working_set, plan.cores))
        with blame(contender.name):
            launch(rig)
            rig.fill(size.value_bytes, plan.working_set // size.value_bytes)
        entries += [Entry(contender, variant, rig, shape) for shape in size.shapes[wanted]]
    return entries


def _settle(entries: Sequence[Entry], size: Size, plan: Plan) -> None:
    """An untimed turn touches the memory that the timed ones use, and fills a full store."""
    for entry in {entry.variant: entry for entry in entries}.values():
        total = contenders.capacity(plan.working_set) if entry.contender.full else plan.working_set
        entry.run("put", size, total, seed=plan.turns)


def _fastest(entries: Sequence[Entry], verb: str, size: Size, plan: Plan) -> Entry:
    """Picks by short trials, which do not count towards the result."""
    if len(entries) == 1:
        return entries[0]
    for entry in entries:
        entry.trials.clear()
    seed = plan.turns
    for rounds, survivors in ((1, _FINALISTS), (_FINALS, 1)):
        for turn in range(rounds):
            for entry in rotated(entries, turn):
                seed += 1
                total = min(_TRIAL_BYTES, plan.working_set)
                entry.trials.append(entry.run(verb, size, total, seed))
        entries = sorted(entries, key=lambda entry: -statistics.median(entry.trials))[:survivors]
    return entries[0]


def _race_cell(
    verb: str, size: Size, choices: Sequence[Sequence[Entry]], plan: Plan
) -> list[Result]:
    if not choices:
        return []
    if verb == "put":
        for entries in choices:
            _settle(entries, size, plan)
    chosen = [_fastest(entries, verb, size, plan) for entries in choices]
    samples: dict[str, list[float]] = {entry.contender.name: [] for entry in chosen}
    for turn in range(plan.turns):
        for entry in rotated(chosen, turn):
            samples[entry.contender.name].append(entry.run(verb, size, plan.working_set, turn))
    return [
        Result(
            verb=verb,
            value_bytes=size.value_bytes,
            contender=entry.contender.name,
            samples=samples[entry.contender.name],
            setting=entry.setting,
            version=entry.rig.version,
            huge_page_share=entry.rig.huge_page_share(),
        )
        for entry in chosen
    ]


def small_keys_bytes(keys: int) -> int:
    """Room for twice the target's overhead, so that a miss is measured and not evicted."""
    return keys * (KEY_BYTES + SMALL_VALUE_BYTES + 256)


def scale(plan: Plan) -> list[Node]:
    """A node with a tenth of the keys, and one with all."""
    counts = (plan.keys // 10, plan.keys)
    with contextlib.ExitStack() as stack, blame("farspan in the test of scale"):
        sides = []
        for keys in counts:
            progress(f"storing {keys:,} small keys")
            rig = stack.enter_context(StoreRig(plan.build, small_keys_bytes(keys), plan.cores))
            contenders.farspan(rig)
            idle = rig.resident_bytes()
            rig.fill(SMALL_VALUE_BYTES, keys)
            resident = rig.resident_bytes()
            # An evicted key would flatter the memory for each.
            rig.require_all()
            sides.append((rig, Node(keys, idle, resident, {"exists": [], "get": []})))
        lookups = min(_LOOKUPS_PER_TURN, counts[0])
        for turn in range(plan.turns):
            for verb in ("exists", "get"):
                for rig, node in rotated(sides, turn):
                    node.samples[verb].append(rig.turn(verb, lookups, LOOKUP_SHAPE, turn))
    return [node for _, node in sides]
