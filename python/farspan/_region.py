"""A handle on a byte array in the pool."""

import os
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from farspan import _native
from farspan._arguments import (
    Buffer,
    KeptKey,
    Mode,
    Priority,
    Queue,
    Size,
    is_prefetch,
    is_writing,
    to_dtype,
    to_handle,
    to_key,
    to_name,
    to_offset,
    to_size,
    to_tenant,
    to_word,
)
from farspan._cache import Cache
from farspan._closing import Closing
from farspan._errors import Error, InvalidArgumentError, LostError
from farspan._future import Future
from farspan._mapping import Mapping
from farspan._stream import Stream

if TYPE_CHECKING:
    from farspan._pool import Pool

Items = Iterable[tuple[SupportsIndex, Buffer]]


@dataclass(frozen=True)
class LookupReport:
    rows_on_nodes: int
    rows_on_client: int
    #: One cause of the latter, or empty if there are none.
    reason: str


def _finish(transfer: _native.Transfer) -> None:
    try:
        transfer.wait_for(None)
    except BaseException:
        transfer.cancel()
        raise
    transfer.check()


class Region(Closing):
    """A byte array in the pool, from `Pool.create`, `create_scratch` or `open`. Thread-safe.

    A buffer is any C-contiguous object with the buffer protocol or DLPack, on the host or a CUDA
    device, and is never copied. On a device a transfer starts after the work that has been queued
    for the buffer so far, and after that in `queue`; whatever is launched once it has finished
    sees its bytes. `timeout` is a fixed limit in seconds. Without one, a call fails once a node
    that it needs has been silent for the pool's timeout.

    In a forked child, and after pickling, a named region opens again by itself, for reading.
    A pickle has the key as it was given: its bytes, or only the path of its file.
    """

    def __init__(
        self,
        pool: "Pool",
        name: str,
        identity: int,
        native: _native.Region | None,
        owner: str = "",
        key: KeptKey = None,
    ) -> None:
        self._pool = pool
        self._owner = owner
        self._key = key
        self._name = name
        self._id = identity
        self._is_closed = False
        self._adopt(native)

    def _adopt(self, native: _native.Region | None) -> None:
        self._opened = native
        self._writes: deque[_native.Transfer] = deque()
        self._users: weakref.WeakSet[Stream | Cache] = weakref.WeakSet()
        self._process = os.getpid() if native else None

    @property
    def _live(self) -> _native.Region:
        if self._is_closed:
            raise InvalidArgumentError(f"the handle on {self._describe()} is closed")
        if self._process != os.getpid():
            self._check_shareable()
            native = self._pool._live.open(
                to_name(self._name), False, to_tenant(self._owner), to_key(self._key), None
            )
            if native.id != self._id:
                raise LostError(f"{self._describe()} was removed, and another has its name now")
            self._adopt(native)
        assert self._opened is not None
        return self._opened

    def _describe(self) -> str:
        return f'region "{self._name}"' if self._name else "a scratch region"

    def _check_shareable(self) -> None:
        if not self._name:
            raise InvalidArgumentError(
                "a scratch region cannot be used by another process; publish it first"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_shareable()
        return Region, (self._pool, self._name, self._id, None, self._owner, self._key)

    def __repr__(self) -> str:
        return f"<farspan.Region {self._name!r}{', closed' if self._is_closed else ''}>"

    @property
    def pool(self) -> "Pool":
        return self._pool

    @property
    def name(self) -> str:
        """Empty for a scratch region."""
        return self._name

    @property
    def size(self) -> int:
        return self._live.size

    @property
    def redundancy(self) -> str:
        return self._live.redundancy

    def read(self, offset: SupportsIndex, size: Size, *, timeout: float | None = None) -> bytes:
        """The bytes at `offset`, each one verified. Unwritten bytes are zeros."""
        return self._live.read(to_offset(offset), to_size(size, "size"), timeout)

    def read_into(
        self,
        offset: SupportsIndex,
        buffer: Buffer,
        *,
        queue: Queue = None,
        timeout: float | None = None,
    ) -> None:
        """Fills all of `buffer` from `offset`. After a failure its contents are unknown."""
        self.gather(((offset, buffer),), queue=queue, timeout=timeout)

    def write(
        self,
        offset: SupportsIndex,
        buffer: Buffer,
        *,
        queue: Queue = None,
        timeout: float | None = None,
    ) -> None:
        """Stores `buffer` at `offset`. After a failure the range holds old or new bytes."""
        self.scatter(((offset, buffer),), queue=queue, timeout=timeout)

    def gather(self, items: Items, *, queue: Queue = None, timeout: float | None = None) -> None:
        """Many reads as one transfer: each item is an offset and a buffer to fill."""
        _finish(self._live.gather(items, to_handle(queue), timeout, False, False))

    def scatter(self, items: Items, *, queue: Queue = None, timeout: float | None = None) -> None:
        """Many writes as one transfer. They must not overlap."""
        _finish(self._live.scatter(items, to_handle(queue), timeout, False, False))

    def lookup(
        self,
        results: Buffer,
        indices: Buffer,
        starts: Buffer,
        *,
        weights: Buffer | None = None,
        pooling: Literal["sum", "mean"] = "sum",
        dtype: object = "float32",
        offset: SupportsIndex = 0,
        rows: SupportsIndex | None = None,
        on_nodes: bool = True,
        timeout: float | None = None,
    ) -> LookupReport:
        """Adds up bags of a table's rows, on the nodes that hold them.

        The table starts at `offset`, and has `rows` rows of `dtype`, or as many as fit. `results`
        is float32, with a row of the table's width for each bag. `indices` lists the rows of all
        bags in turn, and `starts` says where each bag begins there; both are int64. `weights` has
        a float32 for each index. All are arrays on the host.
        """
        return LookupReport(
            *self._live.lookup(
                results,
                indices,
                starts,
                weights,
                to_offset(offset),
                None if rows is None else to_size(rows, "rows"),
                to_dtype(dtype),
                to_word(pooling, "pooling"),
                bool(on_nodes),
                timeout,
            )
        )

    def read_into_async(
        self,
        offset: SupportsIndex,
        buffer: Buffer,
        *,
        queue: Queue = None,
        timeout: float | None = None,
        priority: Priority = "demand",
    ) -> Future:
        """Of reads that are waiting to start, "demand" goes before "prefetch"."""
        return self.gather_async(
            ((offset, buffer),), queue=queue, timeout=timeout, priority=priority
        )

    def write_async(
        self,
        offset: SupportsIndex,
        buffer: Buffer,
        *,
        queue: Queue = None,
        timeout: float | None = None,
    ) -> Future:
        """Leave `buffer` unchanged until it is done. Overlapping writes land in call order."""
        return self.scatter_async(((offset, buffer),), queue=queue, timeout=timeout)

    def gather_async(
        self,
        items: Items,
        *,
        queue: Queue = None,
        timeout: float | None = None,
        priority: Priority = "demand",
    ) -> Future:
        return Future(
            self._live.gather(items, to_handle(queue), timeout, True, is_prefetch(priority))
        )

    def _gather_rows(self, offsets: object, rows: object, queue: Queue) -> Future:
        """Like `gather_async` into equal parts of one buffer, with no Python object for each."""
        return Future(self._live.gather_rows(offsets, rows, to_handle(queue)))

    def scatter_async(
        self, items: Items, *, queue: Queue = None, timeout: float | None = None
    ) -> Future:
        transfer = self._live.scatter(items, to_handle(queue), timeout, True, False)
        self._writes.append(transfer)
        self._forget_finished_writes()
        return Future(transfer)

    def _forget_finished_writes(self) -> None:
        with suppress(IndexError):  # Empty, perhaps by another thread's doing.
            while True:
                oldest = self._writes.popleft()
                if not oldest.wait_for(0.0):
                    return self._writes.appendleft(oldest)

    def stream(
        self,
        *,
        device: object = "host",
        budget: Size = "256MiB",
        order: Iterable[tuple[SupportsIndex, Size]] | None = None,
        chunk_bytes: Size = 0,
        dtype: object = "uint8",
        mode: Mode = "r",
        queue: Queue = None,
    ) -> Stream:
        """Delivers chunks to `device`, fetched ahead within `budget`.

        `order` lists the offset and size of each chunk. Without it the whole region comes in
        chunks of `chunk_bytes`, by default an eighth of the budget or less. A loop holds one chunk
        while it asks for the next, so the budget must hold two, and three to fetch ahead. Each
        chunk is a flat array of `dtype`, a name or a NumPy or PyTorch type.

        A frame is reused only after the work in the CUDA streams that took its chunk by DLPack,
        and that in `queue`.
        """
        ranges = None
        if order is not None:
            ranges = [
                (to_offset(offset), to_size(size, "a range's size")) for offset, size in order
            ]
        native = self._live.stream(
            str(device),
            to_size(budget, "budget"),
            to_handle(queue),
            ranges,
            to_size(chunk_bytes, "chunk_bytes"),
            is_writing(mode),
            to_dtype(dtype),
        )
        stream = Stream(native, queue)
        self._users.add(stream)
        return stream

    def cache(
        self,
        *,
        device: object = "host",
        budget: Size = "256MiB",
        page_bytes: Size = 0,
        mode: Mode = "r",
        tiers: dict[str, Size] | None = None,
        prefetch: bool = True,
        stable_addresses: bool = False,
    ) -> Cache:
        """Keeps the much-used pages on `device`, within `budget`, and learns what to fetch next.

        `tiers` gives a budget to each place that evicted pages may step down to: "cuda:N", "host",
        "numa:N" or "cxl". With `stable_addresses` every pin lies at the cache's `address` plus its
        offset.
        """
        if not isinstance(tiers, dict | None):
            raise InvalidArgumentError(f'tiers is a dict like {{"host": "8GiB"}}, not {tiers!r}')
        native = self._live.cache(
            str(device),
            to_size(budget, "budget"),
            to_size(page_bytes, "page_bytes"),
            is_writing(mode),
            [
                (str(where), to_size(size, "a tier's budget"))
                for where, size in (tiers or {}).items()
            ],
            bool(prefetch),
            bool(stable_addresses),
        )
        cache = Cache(native)
        self._users.add(cache)
        return cache

    def map(
        self, budget: Size = "256MiB", *, mode: Mode | None = None, prefetch: bool = True
    ) -> Mapping:
        """The whole region as a buffer, of which `budget` is in local memory at a time. It is
        writable if this handle is, unless `mode` says otherwise."""
        writes = None if mode is None else is_writing(mode)
        return Mapping(self._live, to_size(budget, "budget"), writes, bool(prefetch))

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits for this handle's earlier writes, and raises if any failed since the last flush."""
        try:
            self._live.flush(timeout)
        finally:
            self._forget_finished_writes()

    def refresh(self, *, timeout: float | None = None) -> None:
        """Looks the region up again. Reads then see all that was flushed before."""
        self._live.refresh(timeout)

    def grow(self, size: Size, *, timeout: float | None = None) -> None:
        """Extends a scratch region with zeros."""
        self._live.grow(to_size(size, "size"), timeout)

    def publish(self, name: str, *, timeout: float | None = None) -> None:
        """Flushes, and names a scratch region atomically. It then stays until it is removed."""
        self._live.publish(to_name(name), timeout)
        self._name = name
        self._forget_finished_writes()

    def close(self, *, timeout: float | None = None) -> None:
        """Closes its streams and caches, flushes and gives up the lease. A scratch region is
        freed. Mappings stay usable, and put those last two off until they are gone."""
        native = self._detach()
        if native is None:
            return
        try:
            for user in list(self._users):
                with suppress(Error):  # The flush below reports it.
                    user.close()
            native.close(timeout)
        finally:
            self._cancel_writes()

    def _abandon(self) -> None:
        native = self._detach()
        self._cancel_writes()
        if native is not None:
            for user in list(self._users):
                user._abandon()
            with suppress(Error):
                native.close(0.1)

    def _detach(self) -> _native.Region | None:
        """Marks it as closed, and returns the handle if that is this process's to close."""
        self._is_closed = True
        native, self._opened = self._opened, None
        return native if self._process == os.getpid() else None

    def _cancel_writes(self) -> None:
        while self._writes:
            self._writes.pop().cancel()
