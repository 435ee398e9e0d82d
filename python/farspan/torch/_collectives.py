"""The collectives of torch.distributed, in terms of a group's."""

import threading
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from farspan import _native
from farspan._calls import Reduction
from farspan._errors import InvalidArgumentError, UnsupportedError
from farspan._group import Group
from farspan.torch._work import Work, for_pytorch

_REDUCTIONS: dict[str, Reduction] = {
    "SUM": "sum",
    "PRODUCT": "product",
    "MIN": "min",
    "MAX": "max",
    "AVG": "average",
}


def _reduction(options: Any) -> Reduction:
    op = getattr(options, "reduceOp", ReduceOp.SUM if options is None else options)
    name = getattr(op, "op", op).name
    if name not in _REDUCTIONS:
        raise UnsupportedError(f"farspan has no ReduceOp.{name}, only {', '.join(_REDUCTIONS)}")
    return _REDUCTIONS[name]


def _only(items: Any) -> Any:
    """PyTorch wraps arguments in lists, which once had an item for each GPU."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise UnsupportedError(f"farspan takes one tensor for each rank, not {len(items)}")
    return items[0]


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


class Collectives:
    """The methods that a ProcessGroup and a Backend have in common."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self._lock = threading.Lock()
        #: Their callers may have dropped them, and rely on a later call's end.
        self._owing: list[Work] = []
        self._count = 0
        self._latest: _native.Call | None = None

    def _work(self, results: list[Tensor], options: Any) -> Work:
        return Work(self.group, results, getattr(options, "asyncOp", True))

    def _started(self, work: Work) -> Work:
        with self._lock:
            if work.is_collective():
                self._count += 1
                self._latest = work.last_call() or self._latest
            earlier = self._owing = [each for each in self._owing if each.has_copies()]
            if earlier:
                work.afterwards(lambda: [each.is_completed() for each in earlier])
            if work.has_copies():
                self._owing = [*earlier, work]
        return work.started()

    def _check_ranks(self, tensors: list[Tensor]) -> None:
        if len(tensors) != self.group.size:
            raise InvalidArgumentError(
                f"the list has {len(tensors)} tensors, and the group {self.group.size} ranks"
            )

    def _room_for(self, work: Work, tensors: list[Tensor]) -> Tensor:
        """One tensor, which is dealt out to these at the end."""
        self._check_ranks(tensors)
        sizes = [tensor.numel() for tensor in tensors]
        room = tensors[0].new_empty(sum(sizes), requires_grad=False)

        def deal() -> None:
            for tensor, part in zip(tensors, room.split(sizes), strict=True):
                tensor.detach().copy_(part.view(tensor.shape))

        work.afterwards(deal)
        return room

    @for_pytorch
    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        return self.allreduce_coalesced([_only(tensors)], opts)

    @for_pytorch
    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        work = self._work(tensors, opts)
        for tensor in tensors:
            if tensor.is_sparse:
                self._add_sparse(tensor, _reduction(opts))
            else:
                staged = work.target(tensor)
                work.start("all_reduce", staged, staged, reduction=_reduction(opts))
        return self._started(work)

    allreduce_sparse = allreduce

    def _add_sparse(self, tensor: Tensor, reduction: Reduction) -> None:
        """It blocks, since the ranks must first tell each other their sizes."""
        if reduction != "sum":
            raise UnsupportedError("sparse tensors can only be summed")
        own = tensor.detach().coalesce()
        counts = torch.empty(self.group.size, dtype=torch.int64)
        self.group.all_gather(torch.tensor([own.values().shape[0]]), counts)
        gathered = []
        for part in (own.indices().T, own.values()):
            parts = [part.new_empty((count, *part.shape[1:])) for count in counts.tolist()]
            work = self._work([tensor], None)
            self._broadcast_each(work, parts, part)
            work.started().wait()
            gathered.append(torch.cat(parts))
        indices, values = gathered
        summed = torch.sparse_coo_tensor(indices.T, values, tensor.shape, check_invariants=True)
        with torch.no_grad():
            tensor.copy_(summed.coalesce())

    @for_pytorch
    def reduce(self, tensors: Any, opts: Any) -> Work:
        tensor, root = _only(tensors), opts.rootRank
        work = self._work([tensor], opts)
        staged = work.target(tensor) if root == self.group.rank else work.source(tensor)
        work.start("reduce", staged, staged, reduction=_reduction(opts), root=root)
        return self._started(work)

    @for_pytorch
    def broadcast(self, tensors: Any, opts: Any = 0) -> Work:
        tensor, root = _only(tensors), getattr(opts, "rootRank", opts)
        work = self._work([tensor], opts)
        staged = work.source(tensor) if root == self.group.rank else work.target(tensor)
        work.start("broadcast", staged, staged, root=root)
        return self._started(work)

    def _broadcast_each(self, work: Work, outputs: list[Tensor], own: Tensor) -> None:
        outputs[self.group.rank].detach().copy_(
            own.detach().reshape(outputs[self.group.rank].shape)
        )
        for root, output in enumerate(outputs):
            staged = work.target(output)
            work.start("broadcast", staged, staged, root=root)

    @for_pytorch
    def allgather(self, output_tensors: Any, input_tensors: Any, opts: Any = None) -> Work:
        own = _only(input_tensors)
        outputs = output_tensors if isinstance(input_tensors, Tensor) else _only(output_tensors)
        self._check_ranks(outputs)
        work = self._work(outputs, opts)
        if len({output.numel() for output in outputs}) == 1:
            work.start("all_gather", work.source(own), self._room_for(work, outputs))
        else:
            self._broadcast_each(work, outputs, own)
        return self._started(work)

    @for_pytorch
    def allgather_coalesced(
        self, output_lists: list[list[Tensor]], input_list: list[Tensor], opts: Any = None
    ) -> Work:
        """There is a list for each rank."""
        work = self._work([output for outputs in output_lists for output in outputs], opts)
        for index, own in enumerate(input_list):
            room = self._room_for(work, [outputs[index] for outputs in output_lists])
            work.start("all_gather", work.source(own), room)
        return self._started(work)

    @for_pytorch
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    @for_pytorch
    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        work = self._work(outputs, opts)
        for whole, part in zip(outputs, inputs, strict=True):
            work.start("all_gather", work.source(part), work.target(whole))
        return self._started(work)

    @for_pytorch
    def reduce_scatter(self, output_tensors: Any, input_tensors: Any, opts: Any = None) -> Work:
        own = _only(output_tensors)
        inputs = input_tensors if isinstance(output_tensors, Tensor) else _only(input_tensors)
        self._check_ranks(inputs)
        if len({part.numel() for part in inputs}) == 1:
            return self.reduce_scatter_single(own, _joined(inputs), opts)
        work = self._work([own], opts)
        for root, part in enumerate(inputs):
            target = work.target(own) if root == self.group.rank else None
            work.start("reduce", work.source(part), target, reduction=_reduction(opts), root=root)
        return self._started(work)

    @for_pytorch
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    @for_pytorch
    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        work = self._work(outputs, opts)
        for part, whole in zip(outputs, inputs, strict=True):
            source, target = work.source(whole), work.target(part)
            work.start("reduce_scatter", source, target, reduction=_reduction(opts))
        return self._started(work)

    @for_pytorch
    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        opts: Any = None,
    ) -> Work:
        def elements(tensor: Tensor, rows: list[int]) -> list[int]:
            rows = rows or [len(tensor) // self.group.size] * self.group.size
            return [count * tensor.shape[1:].numel() for count in rows]

        # Always with counts, since some ranks may give them and others not.
        counts = elements(input, input_split_sizes), elements(output, output_split_sizes)
        work = self._work([output], opts)
        work.start("all_to_all", work.source(input), work.target(output), counts=counts)
        return self._started(work)

    @for_pytorch
    def alltoall(
        self, output_tensors: list[Tensor], input_tensors: list[Tensor], opts: Any = None
    ) -> Work:
        counts = [each.numel() for each in input_tensors], [each.numel() for each in output_tensors]
        work = self._work(output_tensors, opts)
        room = self._room_for(work, output_tensors)
        work.start("all_to_all", _joined(input_tensors), room, counts=counts)
        return self._started(work)

    @for_pytorch
    def gather(self, output_tensors: Any, input_tensors: Any, opts: Any) -> Work:
        own, is_root = _only(input_tensors), opts.rootRank == self.group.rank
        work = self._work(_only(output_tensors) if is_root else [own], opts)
        room = self._room_for(work, _only(output_tensors)) if is_root else None
        work.start("gather", work.source(own), room, root=opts.rootRank)
        return self._started(work)

    @for_pytorch
    def scatter(self, output_tensors: Any, input_tensors: Any, opts: Any) -> Work:
        own = _only(output_tensors)
        whole = _joined(_only(input_tensors)) if opts.rootRank == self.group.rank else None
        work = self._work([own], opts)
        work.start("scatter", whole, work.target(own), root=opts.rootRank)
        return self._started(work)

    @for_pytorch
    def send(self, tensors: Any, dstRank: int, tag: int) -> Work:
        work = self._work([_only(tensors)], None)
        work.start("send", work.source(_only(tensors)), root=dstRank, tag=tag)
        return self._started(work)

    @for_pytorch
    def recv(self, tensors: Any, srcRank: int, tag: int) -> Work:
        work = self._work([_only(tensors)], None)
        work.start("receive", None, work.target(_only(tensors)), root=srcRank, tag=tag)
        return self._started(work)

    @for_pytorch
    def recv_anysource(self, tensors: Any, tag: int) -> Work:
        raise UnsupportedError("farspan receives only from a rank that is named; give src")

    @for_pytorch
    def barrier(self, opts: Any = None) -> Work:
        seconds = getattr(opts, "timeout", timedelta(0)).total_seconds()
        work = self._work([], opts)
        work.start("barrier", timeout=seconds if seconds > 0 else None)
        return self._started(work)

    def getBackendName(self) -> str:
        return "farspan"

    def _get_sequence_number_for_group(self) -> int:
        return self._count

    def shutdown(self) -> None:
        """Lets the collectives that are under way finish, as Gloo does."""
        try:
            if self._latest is not None:
                self._latest.wait_for(None)
        finally:
            self.group.close()

    def abort(self) -> None:
        self.group.close()
