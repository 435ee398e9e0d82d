"""Runs contenders against each other in alternating turns."""

import contextlib
import pathlib
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from harness.cells import Cell
from harness.contenders import Contender
from harness.process import BenchError
from harness.results import Result
from harness.rig import Rig

T = TypeVar("T")

_FINALISTS = 3


@dataclass(frozen=True)
class Plan:
    build: pathlib.Path
    contenders: Sequence[Contender]
    cells: Sequence[Cell]
    working_set: int
    turns: int
    seconds: float
    cores: tuple[int, int]
    # Trial turns for each of a peer's settings, and further ones for the fastest few.
    trials: int
    finals: int


@dataclass
class _Setting:
    """One way to run one contender in one cell."""

    contender: str
    variant: str
    rig: Rig
    group: int
    trials: list[float] = field(default_factory=list)

    @property
    def name(self) -> str:
        words = [] if self.variant == "default" else [self.variant]
        words += [f"groups of {self.group}"] if self.group > 1 else []
        return ", ".join(words) or "default"

    def run(self, cell: Cell, seconds: float, seed: int) -> float:
        with blame(f"{self.contender} ({self.name}) in {cell.name}"):
            return self.rig.run(cell, self.group, seconds, seed)


def rotated(items: Sequence[T], turn: int) -> list[T]:
    """The order of one round: each item goes first equally often."""
    start = turn % len(items)
    return [*items[start:], *items[:start]]


def race(plan: Plan) -> list[Result]:
    """The contenders of one path are gone before those of the next start, to save memory."""
    results = []
    for path in dict.fromkeys(cell.path for cell in plan.cells):
        contenders = [contender for contender in plan.contenders if contender.path == path]
        with contextlib.ExitStack() as stack:
            rigs = [_start(contender, plan, stack) for contender in contenders]
            for cell in (cell for cell in plan.cells if cell.path == path):
                progress(cell.name)
                pairs = zip(contenders, rigs, strict=True)
                choices = [_settings(who, own, cell) for who, own in pairs if who.runs_in(cell)]
                results += _race_cell(cell, choices, plan)
    return results


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def blame(who: str) -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise BenchError(f"{who}: {error}") from None


def _start(contender: Contender, plan: Plan, stack: contextlib.ExitStack) -> dict[str, Rig]:
    progress(f"starting {contender.name}")
    rigs = {}
    for variant, launch in contender.variants.items():
        rig = stack.enter_context(Rig(plan.build, plan.working_set, plan.cores))
        with blame(contender.name):
            launch(rig)
        if rig.version:
            rigs[variant] = rig
        else:
            progress(f"this build of {contender.name} lacks the variant '{variant}'")
    if not rigs:
        raise BenchError(f"this build of {contender.name} lacks every variant")
    return rigs


def _settings(contender: Contender, rigs: dict[str, Rig], cell: Cell) -> list[_Setting]:
    with blame(f"{contender.name} in {cell.name}"):
        for rig in rigs.values():
            rig.prepare(cell)
    return [
        _Setting(contender.name, variant, rig, group)
        for variant, rig in rigs.items()
        for group in contender.groups(cell)
    ]


def _fastest(settings: Sequence[_Setting], cell: Cell, plan: Plan) -> _Setting:
    """Picks by short trials, which do not count towards the result."""

    def ranked(entrants: Sequence[_Setting], rounds: int) -> list[_Setting]:
        for turn in range(rounds):
            for setting in rotated(entrants, turn):
                seed = plan.turns + len(setting.trials)
                setting.trials.append(setting.run(cell, plan.seconds / 10, seed))
        return sorted(
            entrants, key=lambda s: statistics.median(s.trials), reverse=not cell.is_latency
        )

    if len(settings) == 1:
        return settings[0]
    return ranked(ranked(settings, plan.trials)[:_FINALISTS], plan.finals)[0]


def _race_cell(cell: Cell, choices: Sequence[Sequence[_Setting]], plan: Plan) -> list[Result]:
    chosen = [_fastest(settings, cell, plan) for settings in choices]
    samples: dict[str, list[float]] = {setting.contender: [] for setting in chosen}
    for turn in range(plan.turns):
        for setting in rotated(chosen, turn):
            samples[setting.contender].append(setting.run(cell, plan.seconds, seed=turn))
    return [
        Result(
            cell=cell,
            contender=setting.contender,
            samples=samples[setting.contender],
            version=setting.rig.version,
            setting=setting.name,
            trials={other.name: other.trials for other in settings if other.trials},
            huge_page_share=setting.rig.huge_page_share(),
        )
        for setting, settings in zip(chosen, choices, strict=True)
    ]
