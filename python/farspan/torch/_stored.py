"""One dense tensor's bytes in a region."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from farspan import InvalidArgumentError, Region
from farspan._arguments import Priority
from farspan.torch._formats import Format
from farspan.torch._layout import as_bytes, batches, memory_order
from farspan.torch._link import Link, Move

if TYPE_CHECKING:
    from farspan.torch._hot import HotRows
    from farspan.torch._pager import Pager

_QUANTISABLE = (torch.float32, torch.float16, torch.bfloat16)


class Stored:
    """The tensor is cut into rows along its outermost dimension, and any run of rows is one range
    of the region. `place` says where, before the first transfer."""

    def __init__(self, name: str, like: Tensor, link: Link, format: Format | None = None) -> None:
        self.name = name
        self.dtype = like.dtype
        self.link = link
        lengths = [like.shape[dimension] for dimension in memory_order(like)]
        self.rows = next((length for length in lengths if length != 1), 1)
        self.width = like.numel() // self.rows
        #: Whether a row may be a matrix that is used by itself.
        self.is_stack = like.dim() >= 3
        #: Of a row on the device.
        self.row_bytes = self.width * like.element_size()
        pays = (
            format and self.dtype in _QUANTISABLE and format.row_bytes(self.width) < self.row_bytes
        )
        self.format = format if pays else None
        #: Whether other processes read these bytes, so that they must not change.
        self.is_shared = False
        #: What holds it on the device. Without one, each use reads it anew.
        self.pager: Pager | None = None
        #: Of an embedding table that stays on the nodes, if the budget has room.
        self.hot: HotRows | None = None
        #: Counts its changes.
        self.version = 0
        with torch.inference_mode(False):
            self.meta = torch.empty(like.numel(), dtype=like.dtype, device="meta")

    def place(self, region: Region, offset: int) -> None:
        self.region = region
        self.offset = offset

    @property
    def packed_row_bytes(self) -> int:
        """Of a row in the region."""
        return self.format.row_bytes(self.width) if self.format else self.row_bytes

    @property
    def packed_bytes(self) -> int:
        return self.rows * self.packed_row_bytes

    def start_read(self, first: int, packed: Tensor, priority: Priority = "demand") -> Move:
        offset = self.offset + first * self.packed_row_bytes
        return self.link.read(self.region, [(offset, packed)], priority)

    def read(self, first: int, end: int, device: torch.device) -> Tensor:
        """Rows as a new [rows, width] tensor."""
        packed = self._new_packed(end - first, device)
        self.link.wait(self.start_read(first, packed))
        return self._expand(packed)

    def gather(self, rows: Tensor, device: torch.device) -> Tensor:
        """Like `read`, for the row numbers in `rows`: int64, on the host, and all in range."""
        packed = self._new_packed(len(rows), device)
        offsets = rows * self.packed_row_bytes + self.offset
        self.link.wait(self.link.read_rows(self.region, offsets, packed))
        return self._expand(packed)

    def _new_packed(self, rows: int, device: torch.device) -> Tensor:
        return torch.empty(rows * self.packed_row_bytes, dtype=torch.uint8, device=device)

    def _expand(self, packed: Tensor) -> Tensor:
        shape = (len(packed) // self.packed_row_bytes, self.width)
        if self.format is None:
            return packed.view(self.dtype).view(shape)
        rows = packed.new_empty(shape, dtype=self.dtype)
        self.format.decode(packed, rows)
        return rows

    def start_write(self, first: int, values: Tensor) -> Move:
        """Whole rows, in the order of memory, from row `first` on."""
        if self.format is not None:
            if not values.isfinite().all():
                raise InvalidArgumentError(
                    f"{self.name} holds infinity or NaN, which {self.format.name} cannot store"
                )
            values = self.format.encode(values.reshape(-1, self.width))
        offset = self.offset + first * self.packed_row_bytes
        return self.link.write(self.region, [(offset, as_bytes(values))])

    def write(self, first: int, values: Tensor) -> None:
        """Like `start_write`, but however this ends, `values` is not touched afterwards."""
        self.version += 1
        move = self.start_write(first, values)
        try:
            self.link.wait(move)
        finally:
            self.link.cancel(move)
            self.version += 1  # Whoever has read it meanwhile may have old rows.

    def make_changeable(self) -> None:
        """Moves it to a region of its own, unquantised, if it is shared or quantised."""
        if not self.is_shared and self.format is None:
            return
        size, redundancy = self.rows * self.row_bytes, self.region.redundancy
        region = self.region.pool.create_scratch(size, redundancy=redundancy)
        for first, end in batches(self.rows, self.row_bytes):
            rows = as_bytes(self.read(first, end, torch.device("cpu")))
            self.link.wait(self.link.write(region, [(first * self.row_bytes, rows)]))
        if self.pager is not None:
            self.pager.forget(self)
        self.region, self.offset, self.format, self.is_shared = region, 0, None, False
