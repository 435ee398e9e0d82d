"""The budget as one block of device memory, and the frames in it."""

import mmap
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from farspan import Pool, Registration
from farspan.torch._layout import round_up
from farspan.torch._link import Move
from farspan.torch._stored import Stored

#: Of every frame, as PyTorch aligns tensors on a GPU.
ALIGNMENT = 512


class Piece:
    """Rows of a weight that are fetched together, or room in which quantised rows are expanded."""

    def __init__(self, stored: Stored, first: int, end: int, *, is_room: bool = False) -> None:
        self.stored, self.first, self.end = stored, first, end
        expanded = (end - first) * stored.row_bytes
        self.content_bytes = expanded if is_room else (end - first) * stored.packed_row_bytes
        self.size = round_up(self.content_bytes, ALIGNMENT)
        self.room_size = round_up(expanded, ALIGNMENT) if stored.format else 0

        #: Its frame. The bytes are there once it is filled, and on their way while it has a move.
        self.address: int | None = None
        self.move: Move | None = None
        self.is_filled = False
        #: Where it stays, if the plan keeps it resident.
        self.home: int | None = None
        #: Its uses, the earlier ones fading.
        self.heat = 0.0
        #: The count of uses at which it is expected. Its frame is not taken before.
        self.due = 0
        #: Whether it was fetched on a prediction, and has not been used since.
        self.is_guess = False
        #: It is predicted while this is positive. An expert's is always zero.
        self.trust = 0


@dataclass
class Zone:
    """A stretch of the arena that is filled as a ring."""

    start: int
    end: int
    cursor: int = 0


class Arena:
    def __init__(self, size: int, planned: int, device: torch.device) -> None:
        """On the host, bytes beyond the first `planned` take no memory until used or pinned."""
        self.size = size
        with torch.inference_mode(False):
            self.bytes = _allocate(size, planned, device)
        self._typed: dict[torch.dtype, Tensor] = {}
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._pieces: list[Piece] = []
        self._registrations: dict[Pool, Registration | None] = {}

    def introduce(self, pool: Pool) -> None:
        """Registers the frames with a pool that uses RDMA, once."""
        if pool not in self._registrations:
            uses_rdma = any(path.transport == "rdma" or path.rails for path in pool.paths())
            capsule = to_dlpack(self.bytes)
            self._registrations[pool] = pool.register_buffer(capsule) if uses_rdma else None

    def typed(self, dtype: torch.dtype) -> Tensor:
        if dtype not in self._typed:
            with torch.inference_mode(False):
                self._typed[dtype] = self.bytes.view(dtype)
        return self._typed[dtype]

    def frame(self, piece: Piece) -> Tensor:
        return self.bytes.as_strided((piece.content_bytes,), (1,), piece.address)

    def holds(self, tensor: Tensor) -> bool:
        return type(tensor) is Tensor and torch._C._is_alias_of(tensor, self.bytes)  # type: ignore[attr-defined]

    def within(self, start: int, end: int) -> list[Piece]:
        """Those whose frames overlap the range."""
        return self._pieces[bisect_right(self._ends, start) : bisect_left(self._starts, end)]

    def find(self, size: int, zone: Zone, may_evict: Callable[[Piece], bool]) -> int | None:
        """The zone's next range that holds nothing but what may be evicted."""
        for start in (max(zone.cursor, zone.start), zone.start):
            address = start
            while address + size <= zone.end:
                blocking = [p for p in self.within(address, address + size) if not may_evict(p)]
                if not blocking:
                    zone.cursor = address + size
                    return address
                assert blocking[-1].address is not None
                address = blocking[-1].address + blocking[-1].size
        return None

    def add(self, piece: Piece, address: int) -> None:
        assert piece.address is None and not self.within(address, address + piece.size)
        at = bisect_left(self._starts, address)
        self._starts.insert(at, address)
        self._ends.insert(at, address + piece.size)
        self._pieces.insert(at, piece)
        piece.address = address

    def remove(self, piece: Piece) -> None:
        assert piece.address is not None
        at = bisect_left(self._starts, piece.address)
        piece.address, piece.is_filled = None, False
        del self._starts[at], self._ends[at], self._pieces[at]

    def clear(self) -> None:
        self._starts, self._ends, self._pieces = [], [], []
        self._registrations = {}  # They may be those of a parent process.


def _allocate(size: int, planned: int, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(size, dtype=torch.uint8, device=device)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):  # The kernel has no huge pages.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory.madvise(mmap.MADV_HUGEPAGE, 0, planned)
    return torch.frombuffer(memory, dtype=torch.uint8)
