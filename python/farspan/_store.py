"""A cache of values by key, shared through a pool."""

import os
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from farspan import _native
from farspan._arguments import Buffer, KeptKey, Queue, to_handle
from farspan._errors import Error, InvalidArgumentError, LostError, NotFoundError, TimedOutError
from farspan._future import until_done

if TYPE_CHECKING:
    from farspan._pool import Pool

#: From 1 to 1,024 bytes. Text counts as its UTF-8.
Key: TypeAlias = str | bytes
#: One buffer, or a list of them that lie end to end.
Value: TypeAlias = Buffer | Sequence[Buffer]
#: Room for the whole value, or a dict of buffers by their offsets in it.
Destination: TypeAlias = Value | dict[int, Buffer]
Status: TypeAlias = Literal["hit", "miss", "stored", "failed"]


@dataclass(frozen=True, kw_only=True)
class BatchResult:
    """What became of each key, in their order."""

    #: A put of a key that was there already is a "hit", and changes nothing.
    statuses: list[Status]
    #: Of the whole values that were found, and otherwise 0.
    sizes: list[int]
    #: Of a put, pin or remove: on how many nodes it took effect.
    copies: list[int]
    #: By index, for those that have "failed".
    errors: dict[int, Error]

    @property
    def ok(self) -> list[bool]:
        return [status in ("hit", "stored") for status in self.statuses]

    @property
    def leading_hits(self) -> int:
        """How many keys from the first on were all ok."""
        return [*self.ok, False].index(False)

    def check(self) -> None:
        """Raises the first error, if any."""
        for error in self.errors.values():
            raise error


class Batch:
    """Requests to a store that are under way. It keeps its buffers alive until it has finished.

    `await batch` is like `result`. Dropping a batch of gets cancels it; any other is waited for,
    unless Ctrl-C has interrupted a wait for it.
    """

    __slots__ = ("_batch",)

    def __init__(self, batch: _native.Batch) -> None:
        self._batch = batch

    def done(self) -> bool:
        """Never blocks."""
        return self._batch.wait_for(0.0)

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it finished within `timeout` seconds."""
        return self._batch.wait_for(timeout)

    def result(self, timeout: float | None = None) -> BatchResult:
        """Waits. No key's failure raises. After a timeout here, or Ctrl-C, the batch goes on."""
        if not self._batch.wait_for(timeout):
            raise TimedOutError(f"the batch has not finished within {timeout} s, and goes on")
        statuses, sizes, copies, errors = self._batch.results()
        return BatchResult(statuses=statuses, sizes=sizes, copies=copies, errors=errors)

    def cancel(self) -> None:
        """Fails the keys that have not finished. Afterwards nothing touches its buffers."""
        self._batch.cancel()

    def notify(self, notifier: _native.Notifier, tag: int) -> None:
        """Gives `tag` to `notifier` when it has finished, or now if it has."""
        self._batch.notify(notifier, tag)

    def __await__(self) -> Generator[Any, None, BatchResult]:
        yield from until_done(self._batch)
        return self.result()


def _listed(items: Iterable[Any], what: str) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InvalidArgumentError(f"{what} are a list, not {items!r:.60}")
    return list(items)


class Store:
    """From `Pool.store`. Thread-safe. In a forked child, and after pickling, its first call
    connects and opens it again, which may take the connection's timeout, and raises if it fails.
    A pickle has the encryption key as it was given: its bytes, or only the path of its file.

    A key names one value for good. That value is seen whole or not at all, and may be evicted at
    any time unless it is pinned. Of one batch's keys, the earlier ones are evicted later.

    `timeout` is the seconds after which the keys that have not finished fail. Without it, a key
    fails once its node has been silent for the connection's timeout.
    """

    def __init__(
        self,
        pool: "Pool",
        name: str,
        fingerprint: str,
        native: _native.Store | None,
        key: KeptKey = None,
    ) -> None:
        self._pool = pool
        self._key = key
        self._name = name
        self._fingerprint = fingerprint
        self._store = native
        self._process = None if native is None else os.getpid()

    @property
    def _live(self) -> _native.Store:
        _ = self._pool._live
        if self._store is None or self._process != os.getpid():
            try:
                again = self._pool.store(
                    self._name, fingerprint=self._fingerprint, create=False, key=self._key
                )
            except NotFoundError:
                raise LostError(f"store {self._name!r} has been removed") from None
            self._store = again._live
            self._process = os.getpid()
        return self._store

    def _abandon(self) -> None:
        self._store = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._pool, self._name, self._fingerprint, None, self._key)

    def __repr__(self) -> str:
        return f"<farspan.Store {self._name!r}>"

    @property
    def name(self) -> str:
        return self._name

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def copies(self) -> int:
        return self._live.copies

    def put_batch(
        self,
        keys: Iterable[Key],
        values: Iterable[Value],
        *,
        queue: Queue = None,
        timeout: float | None = None,
    ) -> Batch:
        """The values must not change until it has finished."""
        pairs = _listed(keys, "keys"), _listed(values, "values")
        return Batch(self._live.put(*pairs, to_handle(queue), timeout))

    def get_batch(
        self,
        keys: Iterable[Key],
        buffers: Iterable[Destination],
        *,
        queue: Queue = None,
        timeout: float | None = None,
    ) -> Batch:
        """A buffer, or a list of them, must have exactly the value's size. A dict takes parts of
        the value, by offset. After a miss or a failure, that key's buffers are unknown."""
        pairs = _listed(keys, "keys"), _listed(buffers, "buffers")
        return Batch(self._live.get(*pairs, to_handle(queue), timeout))

    def exists_batch(self, keys: Iterable[Key], *, timeout: float | None = None) -> Batch:
        return Batch(self._live.exists(_listed(keys, "keys"), timeout))

    def pin_batch(
        self, keys: Iterable[Key], seconds: float, *, timeout: float | None = None
    ) -> Batch:
        """Keeps the values that are there for at least that long, an hour at most, unless a region
        or the node's machine needs the memory."""
        if not isinstance(seconds, int | float) or not 0 <= seconds <= 3600:
            raise InvalidArgumentError(f"a pin lasts from 0 to 3600 seconds, not {seconds!r}")
        return Batch(self._live.pin(_listed(keys, "keys"), float(seconds), timeout))

    def remove_batch(self, keys: Iterable[Key], *, timeout: float | None = None) -> Batch:
        """A node that cannot be reached keeps its copy, which may be a hit when it is back."""
        return Batch(self._live.remove(_listed(keys, "keys"), timeout))

    def put(
        self, key: Key, value: Value, *, queue: Queue = None, timeout: float | None = None
    ) -> bool:
        """Returns False if the key was there already."""
        batch = self.put_batch([key], [value], queue=queue, timeout=timeout)
        return _only(batch).statuses == ["stored"]

    def get(self, key: Key, *, timeout: float | None = None) -> bytes | None:
        """None is a miss."""
        return self._live.read(key, timeout)

    def get_into(
        self,
        key: Key,
        buffer: Destination,
        *,
        queue: Queue = None,
        timeout: float | None = None,
    ) -> bool:
        """Returns False for a miss."""
        return _only(self.get_batch([key], [buffer], queue=queue, timeout=timeout)).ok[0]

    def exists(self, key: Key, *, timeout: float | None = None) -> bool:
        return _only(self.exists_batch([key], timeout=timeout)).ok[0]

    def pin(self, key: Key, seconds: float, *, timeout: float | None = None) -> bool:
        """Returns False for a miss."""
        return _only(self.pin_batch([key], seconds, timeout=timeout)).ok[0]

    def remove(self, key: Key, *, timeout: float | None = None) -> bool:
        """Returns whether it was there."""
        return _only(self.remove_batch([key], timeout=timeout)).ok[0]


def _only(batch: Batch) -> BatchResult:
    try:
        result = batch.result()
    except BaseException:
        batch.cancel()
        raise
    result.check()
    return result
