"""Moves a model's weights to the pool."""

import functools
import gc
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from farspan import InvalidArgumentError, NoSpaceError, Pool, Region, UnsupportedError
from farspan._arguments import Size, to_size
from farspan.torch import _operators  # noqa: F401  (It gives far tensors their operators.)
from farspan.torch._deferred import Deferred, in_batches
from farspan.torch._layout import memory_order, return_free_memory
from farspan.torch._link import Device, Move, check_pool, to_device
from farspan.torch._pager import Pager, refuse_budget
from farspan.torch._saving import save_pretrained
from farspan.torch._survey import Storage, Survey, Weight
from farspan.torch._tensor import FarTensor

Model = TypeVar("Model", bound=nn.Module)

_WRITES_IN_FLIGHT = 3
_DDP_IGNORES = "_ddp_params_and_buffers_to_ignore"


def offload(
    model: Model,
    pool: Pool,
    budget: Size,
    *,
    device: Device | None = None,
    storage: Storage = None,
    keep: Iterable[str] = (),
    prefetch: bool = True,
    redundancy: str | None = None,
) -> Model:
    """Moves the model's weights into a scratch region, and returns the same model.

    From then on they take at most `budget` of the memory of `device`, which by default is where
    the model is. If some parameters are frozen, only those move. The rest of the model goes to
    `device`. If this raises, the model is as it was.

    `storage` quantises the weights in the pool: "fp8", "int8" or "int4", or a function from a
    parameter's name to one of these or None. `keep` lists patterns of names that stay ordinary
    tensors, within the budget. `prefetch=False` is for measuring what fetching ahead gains.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError(f"offload takes an nn.Module, not a {type(model).__name__}")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_meta:
            raise InvalidArgumentError(f"{name} has no values; farspan.torch.load can fill it in")
    if device is None:
        devices = {parameter.device for parameter in model.parameters()}
        if len(devices) > 1:
            raise InvalidArgumentError("the model is on several devices; say which with device=")
        device = devices.pop() if devices else "cpu"
    device = to_device(device)
    survey = Survey(model, device, storage, keep)
    size = check_budget(survey, budget)
    region = make_room(check_pool(pool), survey, redundancy)
    try:
        store(survey, region)
        install(model, survey, region, device=device, budget=size, prefetch=prefetch)
    except BaseException:
        region._abandon()
        raise
    del survey
    return_free_memory()
    return model


def check_budget(survey: Survey, budget: Size) -> int:
    size = to_size(budget, "budget")
    if not survey.weights:
        raise InvalidArgumentError(
            "the model has no weights to offload: all are small, kept, or trained beside others"
        )
    if size < survey.smallest_budget():
        raise refuse_budget(size, survey.smallest_budget(), "one step of this model")
    return size


def make_room(pool: Pool, survey: Survey, redundancy: str | None) -> Region:
    """A model that has been dropped keeps its region until Python collects it."""
    with suppress(NoSpaceError):
        return pool.create_scratch(survey.region_bytes, redundancy=redundancy)
    gc.collect()
    return pool.create_scratch(survey.region_bytes, redundancy=redundancy)


def store(survey: Survey, region: Region) -> None:
    writes: deque[Move] = deque()
    for weight in survey.weights:
        stored, first = weight.stored, 0
        stored.place(region, weight.offset)
        for values in in_batches(_as_rows(weight)):
            writes.append(stored.start_write(first, values))
            first += len(values)
            if len(writes) > _WRITES_IN_FLIGHT:
                survey.link.wait(writes.popleft())
    for write in writes:
        survey.link.wait(write)


def _as_rows(weight: Weight) -> Tensor:
    """With the stored rows as its first dimension."""
    values = weight.parameter.detach()
    if not weight.like.is_contiguous():
        values = values.permute(memory_order(weight.like))
    if values.dim() == 0 or len(values) != weight.stored.rows:
        values = values.reshape(weight.stored.rows, -1)
    return values


def install(
    model: nn.Module,
    survey: Survey,
    region: Region,
    *,
    device: torch.device,
    budget: int,
    prefetch: bool,
) -> None:
    """Does all that can fail before it changes the model."""
    pager = Pager(
        [weight.stored for weight in survey.weights],
        experts=survey.experts,
        tables=[weight.stored for weight in survey.weights if weight.is_only_looked_up()],
        link=survey.link,
        device=device,
        budget=budget,
        local_bytes=survey.local_bytes,
        prefetch=prefetch,
    )
    with torch.inference_mode(False), torch.no_grad():
        new: dict[int, Tensor] = {}
        for weight in survey.weights:
            weight.stored.place(region, weight.offset)
            weight.stored.pager, weight.stored.hot = pager, pager.hot.get(weight.stored)
            for old in (weight.parameter, *weight.views):
                new[id(old)] = _far_parameter(old, weight, device)
        moved = {
            id(tensor): _moved(tensor, device, copy=id(tensor) not in survey.entangled)
            for tensor in (*model.parameters(), *model.buffers())
            if id(tensor) not in new
        }
        for module in model.modules():
            for name, old in _own_tensors(module):
                if id(old) in new:
                    setattr(module, name, new[id(old)])
                elif name in module._buffers:
                    module._buffers[name] = moved[id(old)]
                elif isinstance(old, Deferred):
                    new[id(old)] = nn.Parameter(moved[id(old)], old.requires_grad)
                    setattr(module, name, new[id(old)])
                else:
                    old.data = moved[id(old)]  # An optimizer may have it already.
                    old.grad = None if old.grad is None else old.grad.to(device)
    survey.link.reset()
    pager.stopwatch.watch(model)
    vars(model)["_apply"] = functools.partial(_apply_if_possible, model)
    _watch_wrappers()
    _hide_from_ddp(model)
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()
        if any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__):
            vars(module)["save_pretrained"] = functools.partial(save_pretrained, module)


def _own_tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    everything = (*module._parameters.items(), *module._buffers.items())
    return [(name, tensor) for name, tensor in everything if tensor is not None]


def _far_parameter(old: Tensor, weight: Weight, device: torch.device) -> Tensor:
    like = weight.like
    if old is not weight.parameter:
        offset = (old.data_ptr() - weight.parameter.data_ptr()) // old.element_size()
        like = like.as_strided(old.shape, old.stride(), offset)
    new = nn.Parameter(FarTensor(weight.stored, like, device), old.is_floating_point())
    for name, value in vars(old).items():
        if name not in Deferred.FIELDS:
            vars(new).setdefault(name, value)
    for hook in (old._backward_hooks or {}).values():
        new.register_hook(hook)
    for hook in (old._post_accumulate_grad_hooks or {}).values():
        new.register_post_accumulate_grad_hook(hook)
    new.grad = None if old.grad is None else old.grad.to(device)
    return new.requires_grad_(old.requires_grad)


def _moved(tensor: Tensor, device: torch.device, copy: bool) -> Tensor:
    """A copy is made even on the same device, where it may keep a whole checkpoint mapped."""
    if isinstance(tensor, Deferred):
        return tensor.evaluate().to(device)
    return tensor.detach().to(device, copy=copy)


def _apply_if_possible(model: nn.Module, convert: Any, *args: Any, **kwargs: Any) -> Any:
    """Refuses `to`, `half` and the like before they have converted a part of the model."""
    far = {each.dtype: each for each in model.parameters() if isinstance(each, FarTensor)}
    for weight in far.values():
        sample = torch.empty((1,) * weight.dim(), dtype=weight.dtype, device=weight.device)
        converted = convert(sample)
        if converted is not sample or (sample.is_cpu and sample.is_shared()):
            raise UnsupportedError(
                f"{weight.stored.name} is in the pool, so the model cannot be moved, cast or "
                "shared; do that before offloading, or pass device= or dtype="
            )
    return type(model)._apply(model, convert, *args, **kwargs)


class _FrozenFarNames:
    """Keeps DistributedDataParallel from broadcasting the frozen weights through every rank. The
    names are found when it asks, since PEFT renames them and freezes them later."""

    def __init__(self, model: nn.Module, others: Iterable[str]) -> None:
        self._model = model
        self._others = others

    def __iter__(self) -> Iterator[str]:
        yield from self._others
        for name, parameter in self._model.named_parameters():
            if isinstance(parameter, FarTensor) and not parameter.requires_grad:
                yield name


def _hide_from_ddp(model: nn.Module) -> None:
    present = vars(model).get(_DDP_IGNORES, ())
    if not isinstance(present, _FrozenFarNames):
        vars(model)[_DDP_IGNORES] = _FrozenFarNames(model, present)


@functools.cache
def _watch_wrappers() -> None:
    """DistributedDataParallel asks only the outermost module, so tell each one that wraps ours."""

    def on_child(parent: nn.Module, name: str, child: Any) -> None:
        if child is not None and isinstance(vars(child).get(_DDP_IGNORES), _FrozenFarNames):
            _hide_from_ddp(parent)

    nn.modules.module.register_module_module_registration_hook(on_child)
