"""A group's calls, as torch.distributed waits for them."""

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import _DistBackendError
from torch.distributed import Work as TorchWork
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from farspan import _native
from farspan._arguments import to_dtype
from farspan._calls import Reduction, Request
from farspan._errors import Error, TimedOutError
from farspan._group import Group
from farspan.torch._link import current_queue

P = ParamSpec("P")
R = TypeVar("R")


@functools.cache
def _as_backend_error(kind: type[Error]) -> type[Error]:
    is_so = issubclass(kind, _DistBackendError)
    return (
        kind if is_so else type(kind.__name__, (kind, _DistBackendError), {"__module__": "farspan"})
    )


def for_pytorch(method: Callable[P, R]) -> Callable[P, R]:
    """Makes its errors DistBackendErrors too, and keeps torch.compile out of it."""

    @functools.wraps(method)
    def translated(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(*args, **kwargs)
        except Error as error:
            kind: type = type(error)
            raise _as_backend_error(kind)(*error.args) from None

    wrapped: Callable[P, R] = torch._disable_dynamo(translated)  # type: ignore[attr-defined]
    return wrapped


class Work(TorchWork):
    """The calls for one collective of PyTorch's, and the copies that must follow them."""

    def __init__(self, group: Group, results: list[Tensor], is_async: bool) -> None:
        super().__init__()
        self._group = group
        self._results = results
        self._is_async = is_async
        self._calls: list[_native.Call] = []
        self._copies: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        #: The other rank of a send or receive.
        self._peer: int | None = None
        self._future: torch.futures.Future[list[Tensor]] | None = None

    def source(self, tensor: Tensor) -> Tensor:
        return tensor.detach().resolve_conj().resolve_neg().contiguous()

    def target(self, tensor: Tensor) -> Tensor:
        """The tensor, or a contiguous copy that goes back to it at the end."""
        staged = self.source(tensor)
        if staged.data_ptr() != tensor.data_ptr():
            self.afterwards(lambda: tensor.detach().copy_(staged))
        return staged

    def afterwards(self, copy: Callable[[], object]) -> None:
        # A tensor that was made under inference_mode can be changed only under it.
        self._copies.append(torch.inference_mode(torch.is_inference_mode_enabled())(copy))

    def start(
        self,
        collective: str,
        source: Tensor | None = None,
        target: Tensor | None = None,
        *,
        reduction: Reduction | None = None,
        root: int = 0,
        counts: tuple[list[int], list[int]] | None = None,
        tag: int = 0,
        timeout: float | None = None,
    ) -> None:
        """The tensors are contiguous."""
        if collective in ("send", "receive"):
            self._peer = root
        if reduction in ("sum", "average") and source is not None and source.is_complex():
            real = torch.view_as_real(source)
            target = (
                real if target is source else None if target is None else torch.view_as_real(target)
            )
            source = real
        tensor = target if source is None else source
        request = Request(collective, source, target, {}, reduction)
        if tensor is not None and tensor.dtype == torch.bool and reduction != "average":
            # As Gloo and NCCL have it, a sum is "any" and a product "all".
            dtype = "uint8"
            reduction = "min" if reduction in ("product", "min") else "max"
        else:
            dtype = request.dtype()
        if counts is not None and tensor is not None and dtype != to_dtype(tensor.dtype):
            sends, receives = ([n * tensor.element_size() for n in each] for each in counts)
            counts = sends, receives
        queue = None if tensor is None else current_queue(tensor.device)
        capsule = None if source is None else to_dlpack(source)
        request = Request(
            collective,
            capsule,
            capsule if target is source else None if target is None else to_dlpack(target),
            {"dtype": dtype, "tag": tag % (1 << 32), "queue": queue, "timeout": timeout},
            reduction,
            root,
            counts,
        )
        self._calls.append(self._group._keep(self._group._start(request, self._is_async)))

    def started(self) -> "Work":
        """On a GPU it is finished from here on, since all that follows is in the same stream."""
        if self._results and self._results[0].is_cuda:
            for call in self._calls:
                if call.wait_for(0.0):
                    call.check()
            self._calls = []
        if not self._calls:
            self.wait()
        return self

    def is_collective(self) -> bool:
        return self._peer is None

    def last_call(self) -> _native.Call | None:
        return self._calls[-1] if self._calls else None

    def has_copies(self) -> bool:
        return bool(self._copies)

    @for_pytorch
    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        for call in self._calls:
            try:
                has_finished = call.wait_for(timeout.total_seconds() or None)
            except BaseException:
                call.cancel()
                raise
            if not has_finished:
                raise TimedOutError(f"the call has not finished within {timeout}, and goes on")
            call.check()
        with self._lock:
            while self._copies:
                self._copies.pop(0)()
        return True

    def is_completed(self) -> bool:
        if not all(call.wait_for(0.0) for call in self._calls):
            return False
        with suppress(Error):
            self.wait()
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Any:
        try:
            if self.is_completed():
                self.wait()
        except Error as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        return self._results

    def _source_rank(self) -> int:
        return -1 if self._peer is None else self._peer

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        """Callbacks may start collectives, as PowerSGD's do. On other threads those would race the
        program's own, in another order on each rank, and calls that look alike would be mixed up.
        So it waits, except for DistributedDataParallel's own code, whose callbacks start none."""
        if self._peer is None and sys._getframe(1).f_code.co_name != "_engine_run_backward":
            with suppress(Error):
                self.wait()
        with self._lock:
            if self._future is not None:
                return self._future
            devices = list({each.device for each in self._results if each.is_cuda})
            go: torch.futures.Future[None] = torch.futures.Future(devices=devices)  # type: ignore[arg-type]
            # PyTorch's C++ sees an error only if a callback raises it.
            future = self._future = go.then(lambda _: self._results if self.wait() else [])
        if self.is_completed():
            go.set_result(None)
        else:
            threading.Thread(target=go.set_result, args=[None], daemon=True).start()
        return future
