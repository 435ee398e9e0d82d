"""Transfers between tensors and regions, and what they cost."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from farspan import Future, InvalidArgumentError, Pool, Region
from farspan._arguments import Priority
from farspan._native import format_size

Device = torch.device | str | int


@dataclass(frozen=True, kw_only=True)
class Traffic:
    bytes_read: int
    bytes_written: int
    #: How long the computation stood still. Time in which a GPU still had work does not count.
    waited_seconds: float

    def __str__(self) -> str:
        return (
            f"read {format_size(self.bytes_read)}, wrote {format_size(self.bytes_written)}, "
            f"waited {self.waited_seconds:.3f} s"
        )


def check_pool(pool: Pool) -> Pool:
    if not isinstance(pool, Pool):
        raise InvalidArgumentError(f"a pool comes from farspan.connect, and is no {type(pool)}")
    return pool


def to_device(device: Device) -> torch.device:
    try:
        found = torch.device("cpu" if device == "host" else device)
    except RuntimeError as error:
        raise InvalidArgumentError(f"{device!r} is not a device: {error}") from None
    if found.type == "cpu":
        return torch.device("cpu")
    if found.type != "cuda":
        raise InvalidArgumentError(f"the device is the CPU or a CUDA GPU, not {found}")
    if (found.index or 0) >= torch.cuda.device_count():
        raise InvalidArgumentError(f"PyTorch sees {torch.cuda.device_count()} GPUs, not {found}")
    return torch.device("cuda", torch.cuda.current_device() if found.index is None else found.index)


def current_queue(device: torch.device) -> torch.cuda.Stream | None:
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


@dataclass(slots=True)
class Move:
    """One transfer of a Link. Dropping a read cancels it."""

    future: Future
    size: int
    writes: bool
    device: torch.device
    is_counted: bool = False


class Link:
    """Starts transfers behind the current CUDA stream's work, and keeps their accounts."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._read = self._written = 0
        self._waited = self._busy = 0.0
        self._spells: list[tuple[float, float]] = []
        #: The lookups in tables, by where they were served.
        self.rows_on_device = self.rows_on_nodes = self.rows_gathered = 0
        #: For each table, why nodes last did not pool its rows.
        self.gathering: dict[str, str] = {}

    def count_rows(self, on_device: int = 0, on_nodes: int = 0, gathered: int = 0) -> None:
        self.rows_on_device += on_device
        self.rows_on_nodes += on_nodes
        self.rows_gathered += gathered

    def note_gathering(self, table: str, reason: str) -> None:
        self.gathering[table] = reason

    def read(
        self, region: Region, items: Iterable[tuple[int, Tensor]], priority: Priority = "demand"
    ) -> Move:
        return self._start(region, list(items), writes=False, priority=priority)

    def write(self, region: Region, items: Iterable[tuple[int, Tensor]]) -> Move:
        return self._start(region, list(items), writes=True)

    def _start(
        self,
        region: Region,
        items: list[tuple[int, Tensor]],
        writes: bool,
        priority: Priority = "demand",
    ) -> Move:
        device = items[0][1].device
        capsules = [(offset, to_dlpack(tensor)) for offset, tensor in items]
        if writes:
            future = region.scatter_async(capsules, queue=current_queue(device))
        else:
            future = region.gather_async(capsules, queue=current_queue(device), priority=priority)
        return Move(future, sum(tensor.nbytes for _, tensor in items), writes, device)

    def read_rows(self, region: Region, offsets: Tensor, rows: Tensor) -> Move:
        """Fills each of `rows` from its offset. `offsets` is int64, on the host."""
        future = region._gather_rows(
            to_dlpack(offsets.contiguous()), to_dlpack(rows), current_queue(rows.device)
        )
        return Move(future, rows.nbytes, False, rows.device)

    def wait(self, move: Move) -> None:
        """Raises what it failed with."""
        if not move.future.done():
            if queue := current_queue(move.device):
                idle = queue.record_event()
                while not idle.query() and not move.future.wait(50e-6):
                    pass
            since = time.monotonic()
            move.future.wait()
            self._waited += time.monotonic() - since
        self._count(move)
        move.future.result()

    def cancel(self, move: Move) -> None:
        move.future.cancel()
        self._count(move)

    def _count(self, move: Move) -> None:
        if move.is_counted or (spell := move.future.times()) is None:
            return
        move.is_counted = True
        self.add(0 if move.writes else move.size, move.size if move.writes else 0, 0.0)
        self._add_spell(spell)

    def add_blocking_read(self, size: int, since: float) -> None:
        now = time.monotonic()
        self.add(size, 0, now - since)
        self._add_spell((since, now))

    def _add_spell(self, spell: tuple[float, float]) -> None:
        self._spells.append(spell)
        if len(self._spells) > 4096:
            # The latest may yet overlap transfers that have not been counted.
            merged = _merge(self._spells)
            self._busy += sum(end - start for start, end in merged[:-1024])
            self._spells = merged[-1024:]

    def add(self, read: int, written: int, waited: float) -> None:
        self._read += read
        self._written += written
        self._waited += waited

    def busy_seconds(self) -> float:
        """The time in which at least one transfer was moving bytes."""
        return self._busy + sum(end - start for start, end in _merge(self._spells))

    def traffic(self) -> Traffic:
        return Traffic(
            bytes_read=self._read, bytes_written=self._written, waited_seconds=self._waited
        )


def _merge(spells: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spells):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged
