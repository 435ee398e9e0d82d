"""Collectives among the processes of a job."""

import atexit
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, SupportsIndex

from typing_extensions import Unpack

from farspan import _native
from farspan._arguments import (
    Buffer,
    Setting,
    Size,
    Words,
    to_count,
    to_handle,
    to_name,
    to_size,
    to_word,
    to_words,
)
from farspan._calls import Options, Reduction, Request, to_elements
from farspan._closing import Closing
from farspan._errors import InvalidArgumentError
from farspan._future import Future
from farspan._status import Path

P = ParamSpec("P")


@dataclass(frozen=True)
class Estimate:
    algorithm: str
    #: It ranks the algorithms, and is no measurement.
    microseconds: float
    #: What that time is made of.
    basis: str


@dataclass(frozen=True)
class Choice:
    """What the cost model expects."""

    algorithm: str
    reason: str
    #: Fastest first.
    estimates: tuple[Estimate, ...]


def _to_group_words(settings: Mapping[str, Setting]) -> Words:
    short = ("timeout", "address", "host", "place")
    return to_words({f"group_{k}" if k in short else k: v for k, v in settings.items()})


def invite(**settings: Setting) -> str:
    """Starts listening for a group that this process is to join as rank 0, and returns the
    `invitation` for all ranks. Here `address` is any host of the job."""
    return _native.invite(_to_group_words(settings))


def join(
    name: str = "",
    rank: int | None = None,
    size: int | None = None,
    *,
    invitation: str = "",
    device: object = "host",
    **settings: Setting,
) -> "Group":
    """Waits until all ranks have come. Under torchrun, mpirun or srun it needs no arguments.

    `settings` are a group's, as in `timeout=60, address="gpu-1:7000", transport="tcp"`. If all
    ranks give their GPU as `device`, NCCL starts now.
    """
    return join_in(None, name, rank, size, invitation, device, settings)


def join_in(
    pool: _native.Pool | None,
    name: str,
    rank: int | None,
    size: int | None,
    invitation: str,
    device: object,
    settings: Mapping[str, Setting],
) -> "Group":
    native = _native.join(
        pool,
        to_name(name, "a group's name"),
        None if rank is None else to_count(rank, "rank"),
        None if size is None else to_count(size, "size"),
        to_word(invitation, "an invitation"),
        str(device),
        _to_group_words(settings),
    )
    return Group(native)


def _blocking(
    ask: "Callable[Concatenate[Group, P], Request]",
) -> "Callable[Concatenate[Group, P], None]":
    @functools.wraps(ask)
    def method(self: "Group", /, *args: P.args, **kwargs: P.kwargs) -> None:
        call = self._start(ask(self, *args, **kwargs), background=False)
        try:
            call.wait_for(None)
        except BaseException:
            call.cancel()
            raise
        call.check()

    return method


def _async(
    ask: "Callable[Concatenate[Group, P], Request]",
) -> "Callable[Concatenate[Group, P], Future]":
    @functools.wraps(ask)
    def method(self: "Group", /, *args: P.args, **kwargs: P.kwargs) -> Future:
        return Future(self._keep(self._start(ask(self, *args, **kwargs), background=True)))

    return method


class Group(Closing):
    """One rank of a group, from `join` or `Pool.join`. Thread-safe.

    Each collective blocks, and has a twin such as `all_reduce_async`, which returns a Future. All
    take the keywords `dtype`, `algorithm`, `tag`, `queue` and `timeout`. A call that fails, is
    cancelled or meets Ctrl-C breaks the group on every rank.
    """

    def __init__(self, native: _native.Group) -> None:
        self._native = native
        self.rank = native.rank
        self.size = native.size
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._unfinished: list[_native.Call] = []
        self._next_sweep = 0
        _open_groups.add(self)

    def __repr__(self) -> str:
        return f"<farspan.Group: rank {self.rank} of {self.size}>"

    def _start(self, request: Request, background: bool) -> _native.Call:
        options = request.options
        if options and (unknown := options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"{request.collective} has no argument {min(unknown)!r}")
        if not isinstance(timeout := options.get("timeout"), int | float | None):
            raise InvalidArgumentError(f"timeout is a number of seconds, not {timeout!r}")
        return self._native.start(
            request.collective,
            request.source,
            request.target,
            request.dtype(),
            "sum" if request.reduction is None else str(request.reduction),
            to_count(request.root, "a rank"),
            request.counts,
            str(options.get("algorithm", "auto")),
            to_count(options.get("tag", 0), "tag"),
            to_handle(options.get("queue")),
            timeout,
            background,
        )

    def _keep(self, call: _native.Call) -> _native.Call:
        """So that it goes on if its future is dropped."""
        with self._lock:
            if len(self._unfinished) >= self._next_sweep:
                self._unfinished = [each for each in self._unfinished if not each.wait_for(0.0)]
                self._next_sweep = 2 * len(self._unfinished)
            self._unfinished.append(call)
        return call

    def _all_reduce(
        self,
        buffer: Buffer,
        reduction: Reduction = "sum",
        *,
        out: Buffer | None = None,
        **options: Unpack[Options],
    ) -> Request:
        """Combines the ranks' buffers, in place unless there is `out`."""
        return Request("all_reduce", buffer, buffer if out is None else out, options, reduction)

    def _reduce(
        self,
        buffer: Buffer,
        root: int,
        reduction: Reduction = "sum",
        *,
        out: Buffer | None = None,
        **options: Unpack[Options],
    ) -> Request:
        """Like `all_reduce`, but only the root gets the result."""
        target = (buffer if out is None else out) if root == self.rank else None
        return Request("reduce", buffer, target, options, reduction, root)

    def _broadcast(self, buffer: Buffer, root: int, **options: Unpack[Options]) -> Request:
        """Fills `buffer` with the root's."""
        source, target = (buffer, None) if root == self.rank else (None, buffer)
        return Request("broadcast", source, target, options, root=root)

    def _all_gather(self, part: Buffer, whole: Buffer, **options: Unpack[Options]) -> Request:
        """`part` is this rank's part of `whole`."""
        return Request("all_gather", part, whole, options)

    def _reduce_scatter(
        self, whole: Buffer, part: Buffer, reduction: Reduction = "sum", **options: Unpack[Options]
    ) -> Request:
        """`part` gets this rank's part of the result."""
        return Request("reduce_scatter", whole, part, options, reduction)

    def _all_to_all(
        self,
        source: Buffer,
        target: Buffer,
        send_counts: Iterable[SupportsIndex] | None = None,
        receive_counts: Iterable[SupportsIndex] | None = None,
        **options: Unpack[Options],
    ) -> Request:
        """`target` gets this rank's part of each rank's `source`, or else as many elements as
        the counts say."""
        request = Request("all_to_all", source, target, options)
        if send_counts is None and receive_counts is None:
            return request
        counts = (
            to_elements(send_counts, "send_counts"),
            to_elements(receive_counts, "receive_counts"),
        )
        return request._replace(counts=counts)

    def _gather(
        self, part: Buffer, whole: Buffer | None, root: int, **options: Unpack[Options]
    ) -> Request:
        """The root's `whole` gets the parts, which have one size. Others may give None for it."""
        return Request("gather", part, whole if root == self.rank else None, options, root=root)

    def _scatter(
        self, whole: Buffer | None, part: Buffer, root: int, **options: Unpack[Options]
    ) -> Request:
        """The reverse of `gather`."""
        return Request("scatter", whole if root == self.rank else None, part, options, root=root)

    def _send(self, buffer: Buffer, rank: int, **options: Unpack[Options]) -> Request:
        """It finishes only once that rank has called `receive`."""
        return Request("send", buffer, None, options, root=rank)

    def _receive(self, buffer: Buffer, rank: int, **options: Unpack[Options]) -> Request:
        """Takes that rank's next `send`, which has the same size and type."""
        return Request("receive", None, buffer, options, root=rank)

    def _barrier(self, **options: Unpack[Options]) -> Request:
        """Waits until every rank has called it."""
        return Request("barrier", None, None, options)

    all_reduce, all_reduce_async = _blocking(_all_reduce), _async(_all_reduce)
    reduce, reduce_async = _blocking(_reduce), _async(_reduce)
    broadcast, broadcast_async = _blocking(_broadcast), _async(_broadcast)
    all_gather, all_gather_async = _blocking(_all_gather), _async(_all_gather)
    reduce_scatter, reduce_scatter_async = _blocking(_reduce_scatter), _async(_reduce_scatter)
    all_to_all, all_to_all_async = _blocking(_all_to_all), _async(_all_to_all)
    gather, gather_async = _blocking(_gather), _async(_gather)
    scatter, scatter_async = _blocking(_scatter), _async(_scatter)
    send, send_async = _blocking(_send), _async(_send)
    receive, receive_async = _blocking(_receive), _async(_receive)
    barrier, barrier_async = _blocking(_barrier), _async(_barrier)

    def part(self, count: int, rank: int | None = None) -> slice:
        """The elements that a rank, by default this one, has of `count`."""
        if not isinstance(count, SupportsIndex):
            raise InvalidArgumentError(f"count is a whole number, not {count!r}")
        rank = self.rank if rank is None else to_count(rank, "rank")
        return slice(*self._native.part(to_size(count, "count"), rank))

    def explain(self, collective: str, size: Size) -> Choice:
        """Which algorithm a call on the host gets, and why. `size` is its larger buffer's."""
        algorithm, reason, estimates = self._native.explain(str(collective), to_size(size, "size"))
        return Choice(algorithm, reason, tuple(Estimate(*each) for each in estimates))

    def paths(self) -> list[Path]:
        """The transport to each rank that this one has exchanged data with, and why."""
        return [
            Path(node=node, transport=transport, reason=reason, bytes_read=0, bytes_written=0)
            for node, transport, reason in self._native.paths()
        ]

    def close(self) -> None:
        """Cancels this rank's unfinished calls and leaves, without waiting for the others."""
        if self._process == os.getpid():
            self._native.close()
        self._unfinished = []


_open_groups: "weakref.WeakSet[Group]" = weakref.WeakSet()


@atexit.register
def _close_groups() -> None:
    for group in list(_open_groups):
        group.close()
