"""A transfer under way, for threads and for asyncio."""

import itertools
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, ClassVar

from farspan import _native
from farspan._errors import TimedOutError

if TYPE_CHECKING:
    import asyncio

_Work = _native.Transfer | _native.Batch | _native.Call


class Future:
    """A read, write or call under way. It makes progress whether or not anyone waits, and keeps its
    buffers alive until it has finished.

    `await future` is like `result`; cancelling the task cancels the transfer. A read whose future
    is dropped is cancelled. A write goes on, and the region's `flush` reports its failure.
    A group's call goes on too, and cancelling it breaks the group.
    """

    __slots__ = ("_transfer",)

    def __init__(self, transfer: _native.Transfer | _native.Call) -> None:
        self._transfer = transfer

    def done(self) -> bool:
        """Whether it has succeeded or failed. Never blocks."""
        return self._transfer.wait_for(0.0)

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it finished within `timeout` seconds. `result` gives the outcome."""
        return self._transfer.wait_for(timeout)

    def result(self, timeout: float | None = None) -> None:
        """Waits, and raises what it failed with. After a timeout or Ctrl-C it goes on."""
        if not self._transfer.wait_for(timeout):
            raise TimedOutError(f"the transfer has not finished within {timeout} s, and goes on")
        self._transfer.check()

    def cancel(self) -> None:
        """Stops it without waiting for any node. Afterwards nothing touches its buffers."""
        self._transfer.cancel()

    def times(self) -> tuple[float, float] | None:
        """When it began and ended moving bytes, by `time.monotonic`. None unless it has succeeded,
        and took longer than the call that started it."""
        return self._transfer.times() if isinstance(self._transfer, _native.Transfer) else None

    def __await__(self) -> Generator[Any, None, None]:
        yield from until_done(self._transfer)
        self.result()


def until_done(work: _Work) -> Generator[Any, None, None]:
    """Awaits it. Cancelling the task cancels it."""
    if not work.wait_for(0.0):
        try:
            yield from _Doorman.wait_for(work).__await__()
        except BaseException:
            work.cancel()
            raise


class _Doorman:
    """Wakes one event loop's tasks when their transfers finish. It lasts while any wait."""

    _by_loop: ClassVar[dict["asyncio.AbstractEventLoop", "_Doorman"]] = {}

    @classmethod
    async def wait_for(cls, transfer: _Work) -> None:
        import asyncio  # Slow to import, and most programs have no use for it.

        loop = asyncio.get_running_loop()
        if loop not in cls._by_loop:
            cls._by_loop[loop] = cls(loop)
        self = cls._by_loop[loop]
        tag = next(self._tags)
        self._waiters[tag] = loop.create_future()
        try:
            transfer.notify(self._notifier, tag)
            await self._waiters[tag]
        finally:
            del self._waiters[tag]
            if not self._waiters:
                del cls._by_loop[loop]
                loop.remove_reader(self._notifier.fileno())

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._notifier = _native.Notifier()
        self._tags = itertools.count()
        self._waiters: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._notifier.fileno(), self._wake)

    def _wake(self) -> None:
        for tag in self._notifier.take():
            waiter = self._waiters.get(tag)
            if waiter is not None and not waiter.done():
                waiter.set_result(None)
