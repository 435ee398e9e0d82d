"""The hottest rows of a table, on the device."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from farspan.torch._layout import batches
from farspan.torch._link import current_queue

if TYPE_CHECKING:
    from farspan.torch._stored import Stored

#: Takes the values of all slots, the slots that are wanted, and which of the rows those are.
Reader = Callable[[Tensor, Tensor, Tensor], Tensor]

#: On the host, for each slot: its row, its heat, and its share of the sample.
BOOKKEEPING_BYTES = 48
_SAMPLES_PER_SLOT = 4
_FIRST_SAMPLE = 256
_LARGEST_SAMPLE = 1 << 22
#: Once little changes, only one lookup in so many is sampled.
_RAREST_SAMPLING = 8
_SCATTER = 0x9E3779B1


class HotRows:
    """A row has one slot that it can be in, so finding it takes one tensor operation. Lookups are
    sampled, and now and then each slot goes to the row that has been wanted most. A row that was
    wanted once is never fetched for it. Thread-safe."""

    def __init__(self, stored: "Stored", slots: int, device: torch.device) -> None:
        self._stored = stored
        with torch.inference_mode(False):
            self._values = torch.empty(slots, stored.width, dtype=stored.dtype, device=device)
            self._rows = torch.empty(slots, dtype=torch.int64, device="cpu")
            self._heat = torch.empty(slots, dtype=torch.float32, device="cpu")
        self._queue = current_queue(device)
        self._lock = threading.Lock()
        self._version = -1

    @property
    def size(self) -> int:
        return self._values.nbytes + len(self._values) * BOOKKEEPING_BYTES

    def _start_over(self) -> None:
        self._rows.fill_(-1)
        self._heat.zero_()
        self._sample: list[Tensor] = []
        self._sampled, self._sample_size = 0, _FIRST_SAMPLE
        self._lookups, self._sampling = 0, 1

    def use(self, rows: Tensor, read: Reader) -> tuple[Tensor, Tensor]:
        """Returns which of `rows` it has, and what `read` makes of them. `rows` is int64, on the
        host, and all in range."""
        with self._lock, torch.no_grad():
            # Ctrl-C or a failed fetch may leave a slot half changed.
            version, self._version = self._version, -1
            if version != self._stored.version:
                version = self._stored.version
                self._start_over()
            self._follow_queue()
            self._note(rows)
            self._version = version
            slots = self._slots_of(rows)
            is_here = self._rows[slots] == rows
            return is_here, read(self._values, slots[is_here].to(self._values.device), is_here)

    def _follow_queue(self) -> None:
        queue = current_queue(self._values.device)
        if queue is not None and self._queue is not None and queue != self._queue:
            queue.wait_stream(self._queue)
            self._values.record_stream(queue)
            self._queue = queue

    def _slots_of(self, rows: Tensor) -> Tensor:
        """A run of rows fills the slots evenly, and yet no stride keeps hitting one."""
        slots = len(self._rows)
        return (rows + (rows // slots * _SCATTER & 0xFFFFFFFF)) % slots

    def _note(self, rows: Tensor) -> None:
        self._lookups += 1
        if self._lookups % self._sampling == 0:
            self._sample.append(rows[: self._sample_size - self._sampled].clone())
            self._sampled += len(self._sample[-1])
        if self._sampled < self._sample_size:
            return
        changes = self._revise(torch.cat(self._sample))
        largest = min(max(_SAMPLES_PER_SLOT * len(self._rows), _FIRST_SAMPLE), _LARGEST_SAMPLE)
        is_settled = self._sample_size == largest and changes <= len(self._rows) // 16
        self._sampling = min(2 * self._sampling, _RAREST_SAMPLING) if is_settled else 1
        self._sample, self._sampled = [], 0
        self._sample_size = min(4 * self._sample_size, largest)

    def _revise(self, sample: Tensor) -> int:
        """Returns how many slots have changed."""
        rows, counts = sample.unique(return_counts=True)
        slots, counts = self._slots_of(rows), counts.float()
        is_here = self._rows[slots] == rows
        self._heat.div_(2).index_add_(0, slots[is_here], counts[is_here])
        # Heat settles at twice a row's count, which keeps two equals from taking turns.
        wins = ~is_here & (counts >= 2) & (counts > self._heat[slots])
        order = counts[wins].argsort(descending=True, stable=True)
        rows, slots, counts = rows[wins][order], slots[wins][order], counts[wins][order]
        slots, order = slots.sort(stable=True)
        is_first = torch.ones_like(slots, dtype=torch.bool)
        is_first[1:] = slots[1:] != slots[:-1]
        rows, slots, counts = rows[order][is_first], slots[is_first], counts[order][is_first]

        device = self._values.device
        for first, end in batches(len(rows), self._stored.row_bytes):
            fetched = self._stored.gather(rows[first:end], device)
            self._values.index_copy_(0, slots[first:end].to(device), fetched)
        self._rows[slots], self._heat[slots] = rows, counts
        return len(rows)
