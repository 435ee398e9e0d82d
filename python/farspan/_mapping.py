"""A whole region as a buffer."""

import atexit
import os
import weakref
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import SupportsIndex

from typing_extensions import Self

from farspan import _native
from farspan._arguments import Hint, Size, to_offset, to_size
from farspan._errors import Error


@dataclass(frozen=True, kw_only=True)
class MapStats:
    #: Faults on absent pages, and how many of them nothing had foreseen.
    faults: int
    misses: int
    bytes_read: int
    bytes_written: int
    #: Of the bytes read, those that were dropped unused, and those put in place without a copy.
    bytes_in_vain: int
    bytes_moved: int
    resident_bytes: int


class Mapping(_native.Mapping):
    """A buffer for `numpy.frombuffer`, `memoryview` and the like. `Region.map` makes one.

    The memory lasts as long as anything that was made from it. Changes are stored in the
    background, by `flush`, and at the end of the program. A page that cannot be had ends the
    process with SIGBUS, and a forked child that touches it ends with SIGSEGV.
    """

    def __init__(self, region: _native.Region, budget: int, writes: bool | None, prefetch: bool):
        super().__init__(region, budget, writes, prefetch)
        _unclosed.add(self)

    def hint(self, hint: Hint, offset: SupportsIndex, size: Size) -> None:
        self._hint(str(hint), to_offset(offset), to_size(size, "size"))

    def flush(self, *, timeout: float | None = None) -> None:
        """Stores what has been written so far, also after its region has been closed."""
        self._flush(timeout)

    def stats(self) -> MapStats:
        return MapStats(**self._stats())

    def close(self) -> None:
        """Flushes. It is unmapped once the arrays that were made from it are gone too."""
        _unclosed.discard(self)
        try:
            if self._is_open():
                self.flush()
        finally:
            self._let_go()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        # After another error, closing would most likely fail for the same cause, and hide it.
        with suppress(*([Error] if kind else [])):
            self.close()


_unclosed: weakref.WeakSet[Mapping] = weakref.WeakSet()
os.register_at_fork(after_in_child=_unclosed.clear)


@atexit.register
def _flush_all() -> None:
    with ExitStack() as stack:
        for mapping in list(_unclosed):
            stack.callback(mapping.flush)
