"""The much-used pages of a region, kept on a device."""

import atexit
import os
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import SupportsIndex

from farspan import _native
from farspan._arguments import (
    Buffer,
    Hint,
    Mode,
    Queue,
    Size,
    is_writing,
    to_dtype,
    to_handle,
    to_offset,
    to_size,
)
from farspan._closing import Closing
from farspan._native import Pin


@dataclass(frozen=True)
class TierStats:
    #: As it was found: "cuda:1", "host" or "numa:2".
    where: str
    #: Why it has its place in the order.
    reason: str
    budget: int
    used_bytes: int
    hits: int


@dataclass(frozen=True, kw_only=True)
class CacheStats:
    #: Pages that were asked for: those that were there or on their way, and those that were not.
    hits: int
    misses: int
    #: Pages fetched on a forecast, and how many of those were dropped unused.
    prefetched: int
    prefetched_in_vain: int
    bytes_read: int
    bytes_written: int
    #: From the pool straight to the buffers of small reads.
    bytes_direct: int
    #: The device memory that it holds. Never above the budget.
    frame_bytes: int
    waited_seconds: float
    #: Nearest first.
    tiers: list[TierStats]


class Cache(Closing):
    """`Region.cache` makes one. Thread-safe.

    It sees what others write, on its region's handle too, only after `Region.refresh`.
    `Region.flush` stores its changes, and so do closing it and the end of the program.
    """

    def __init__(self, native: _native.Cache) -> None:
        self._cache = native
        _unclosed.add(self)

    @property
    def page_bytes(self) -> int:
        return self._cache.page_bytes

    @property
    def address(self) -> int | None:
        """With `stable_addresses`, where the region's first byte is whenever it is pinned."""
        return self._cache.address or None

    def pin(
        self,
        offset: SupportsIndex,
        size: Size,
        *,
        mode: Mode = "r",
        dtype: object = "uint8",
        queue: Queue = None,
        timeout: float | None = None,
    ) -> Pin:
        """Waits until the range is on the device, and gives it as a flat array of `dtype`.

        Raises NoSpaceError if all pins together would exceed the budget. Its frames are reused only
        after the work in the CUDA streams that took it by DLPack, and that in `queue`.
        """
        start, length = to_offset(offset), to_size(size, "size")
        writes, handle = is_writing(mode), to_handle(queue)
        return self._cache.pin(start, length, writes, to_dtype(dtype), handle, queue, timeout)

    def read_into(
        self,
        offset: SupportsIndex,
        buffer: Buffer,
        *,
        queue: Queue = None,
        timeout: float | None = None,
    ) -> None:
        self.gather(((offset, buffer),), queue=queue, timeout=timeout)

    def gather(
        self,
        items: Iterable[tuple[SupportsIndex, Buffer]],
        *,
        queue: Queue = None,
        timeout: float | None = None,
    ) -> None:
        """Fills buffers on the cache's device. Small items of pages that are not there go around
        the cache, until their page proves hot."""
        pairs: list[tuple[int, object]] = [(to_offset(offset), buffer) for offset, buffer in items]
        self._cache.gather(pairs, to_handle(queue), timeout)

    def hint(self, hint: Hint, offset: SupportsIndex, size: Size) -> None:
        self._cache.hint(str(hint), to_offset(offset), to_size(size, "size"))

    def stats(self) -> CacheStats:
        fields = self._cache.stats()
        fields["tiers"] = [TierStats(*tier) for tier in fields["tiers"]]
        return CacheStats(**fields)

    def close(self) -> None:
        """Stores all changes, and raises if it cannot. Pins that are still kept stay readable."""
        _unclosed.discard(self)
        self._cache.close()


_unclosed: weakref.WeakSet[Cache] = weakref.WeakSet()
os.register_at_fork(after_in_child=_unclosed.clear)


@atexit.register
def _close_all() -> None:
    with ExitStack() as stack:
        for cache in list(_unclosed):
            stack.callback(cache.close)
