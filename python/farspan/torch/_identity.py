"""What a model's keys and values depend on, besides the tokens."""

import hashlib
import os
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from farspan.torch._layout import as_bytes, memory_order
from farspan.torch._tensor import FarTensor, fetch

_PIECE_BYTES = 8 << 20
_MOST_THREADS = 8
#: Attributes that say where a model came from or how it is run, and not what it computes.
_IRRELEVANT = frozenset(vars(nn.Module())) | {
    "_commit_hash",
    "_ddp_params_and_buffers_to_ignore",
    "_is_hf_initialized",
    "_name_or_path",
    "_output_capturing_hooks_installed",
    "architectures",
    "name_or_path",
    "transformers_version",
}
#: The modules whose hooks only watch.
_WATCHERS = ("farspan.torch.", "transformers.utils.output_capturing")
_SCALARS = (bool, int, float, str, type(None), Enum, torch.dtype)


class Unfit(Exception):
    """Why a prompt is computed plainly."""


@dataclass(frozen=True)
class State:
    """A model as it is at one moment."""

    #: A hash of everything but its tensors' values.
    settings: bytes
    tensors: list[Tensor]
    device: torch.device
    #: From this length on, a prompt's length changes how its first tokens are rotated.
    rope_limit: int | None


def examine(model: nn.Module) -> State:
    """Raises Unfit if something else may decide what the model computes."""
    if nn.modules.module._global_forward_pre_hooks or nn.modules.module._global_forward_hooks:
        raise Unfit("a global forward hook may change what the model computes")
    settings: list[object] = [transformers.__version__]
    tensors: list[Tensor] = []
    numbers: dict[int, int] = {}
    configs: set[int] = set()
    limits: list[int] = []
    for path, module in model.named_modules():
        _check_module(module)
        settings.append((path, type(module).__module__, type(module).__qualname__))
        own = {name: value for name, value in vars(module).items() if name not in _IRRELEVANT}
        for name, value in sorted({**own, **module._parameters, **module._buffers}.items()):
            if isinstance(value, Tensor):
                _check_tensor(value)
                if numbers.setdefault(id(value), len(tensors)) == len(tensors):
                    tensors.append(value)
                settings.append((name, numbers[id(value)], value.shape, value.dtype))
            elif isinstance(value, transformers.PreTrainedConfig):
                if id(value) not in configs:
                    configs.add(id(value))
                    settings.append(_describe(value))
            elif (described := _describe(value)) is not ...:
                settings.append((name, described))
        if any(kind in str(own.get("rope_type")) for kind in ("dynamic", "longrope")):
            limits += _position_limits(vars(own.get("config", model.config)))
    devices = {tensor.device for tensor in tensors if isinstance(tensor, nn.Parameter)}
    if len(devices) != 1 or (device := devices.pop()).type not in ("cpu", "cuda"):
        raise Unfit("the model is neither on the CPU nor on one CUDA GPU")
    autocast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
    settings += [device.type, autocast]
    digest = hashlib.sha256(repr(settings).encode()).digest()
    return State(digest, tensors, device, min(limits, default=None))


def _check_module(module: nn.Module) -> None:
    kind = type(module)
    if module.training:
        raise Unfit("the model is in training mode")
    if kind.__module__.startswith("transformers_modules."):
        raise Unfit("the model runs remote code")
    if "forward" in vars(module):
        raise Unfit(f"the forward method of a {kind.__name__} has been replaced")
    for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
        if not str(getattr(hook, "__module__", "")).startswith(_WATCHERS):
            raise Unfit(f"a hook on a {kind.__name__} may change what it computes")


def _check_tensor(tensor: Tensor) -> None:
    if type(tensor) not in (Tensor, nn.Parameter, FarTensor):
        raise Unfit(f"the values of a {type(tensor).__name__} cannot be hashed")
    if tensor.is_meta or tensor.is_quantized or tensor.layout != torch.strided:
        raise Unfit("a tensor of the model is sparse, quantised or on the device meta")


def _describe(value: object) -> object:
    """Something with the same `repr` in every process, or `...` for what is not plain data."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Tensor):
        raise Unfit("the model keeps tensors in a list, dict or config")
    if isinstance(value, list | tuple):
        return [_describe(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(each)) for each in value)
    if isinstance(value, dict):
        return sorted(repr((_describe(key), _describe(each))) for key, each in value.items())
    if isinstance(value, FunctionType | BuiltinFunctionType):
        return value.__module__, value.__qualname__
    if isinstance(value, transformers.PreTrainedConfig):
        return _describe({key: each for key, each in vars(value).items() if key not in _IRRELEVANT})
    return ...


def _position_limits(settings: Mapping[str, Any]) -> Iterator[int]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _position_limits(value)
        elif str(name).endswith("max_position_embeddings") and isinstance(value, int):
            yield value


@dataclass(frozen=True)
class _Known:
    tensor: "weakref.ref[Tensor]"
    stamp: object
    digest: bytes


class Digests:
    """SHA-256 of every byte of each tensor, computed again only for those that seem changed."""

    def __init__(self) -> None:
        self._known: dict[int, _Known] = {}

    def of(self, tensors: list[Tensor]) -> bytes:
        known, stale = {}, []
        for tensor, stamp in zip(tensors, _stamps(tensors), strict=True):
            old = self._known.get(id(tensor))
            if old is not None and old.tensor() is tensor and old.stamp == stamp:
                known[id(tensor)] = old
            else:
                stale.append((tensor, stamp))
        digests = _hash([tensor for tensor, _ in stale]) if stale else []
        for (tensor, stamp), digest in zip(stale, digests, strict=True):
            known[id(tensor)] = _Known(weakref.ref(tensor), stamp, digest)
        self._known = known
        return hashlib.sha256(b"".join(known[id(each)].digest for each in tensors)).digest()


def _stamps(tensors: list[Tensor]) -> Iterator[object]:
    """PyTorch does not count changes made through `.data`, which is how adapters are merged. So a
    stamp also has the values along each axis: of a matrix, its first row and first column."""
    samples: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
    for tensor in tensors:
        if not isinstance(tensor, FarTensor) and tensor.numel():
            plain = tensor.detach()
            axes = list(zip(plain.shape, plain.stride(), strict=True)) or [(1, 1)]
            lines = [plain.as_strided((size,), (step,)) for size, step in axes]
            samples.setdefault((plain.device, plain.dtype), []).extend(lines)
    unread = {kind: as_bytes(torch.cat(each)).cpu().numpy().data for kind, each in samples.items()}
    for tensor in tensors:
        if isinstance(tensor, FarTensor):
            yield tensor.stored.version
        elif not tensor.numel():
            yield None
        else:
            kind, size = (tensor.device, tensor.dtype), (sum(tensor.shape) or 1) * tensor.itemsize
            sample, unread[kind] = bytes(unread[kind][:size]), unread[kind][size:]
            version = None if tensor.is_inference() else tensor._version
            yield tensor.data_ptr(), tensor.shape, tensor.stride(), version, sample


def _hash(tensors: list[Tensor]) -> list[bytes]:
    """This thread brings pieces to the host, a few at a time, and others hash them."""
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)))
    running: deque[Future[bytes]] = deque()
    parts: list[list[Future[bytes]]] = []
    with ThreadPoolExecutor(threads) as executor:
        for tensor in tensors:
            order = memory_order(tensor)
            parts.append([executor.submit(_sha256, repr(order).encode())])
            for piece in _pieces(tensor.detach().permute(order)):
                if len(running) > threads:
                    running.popleft().result()
                running.append(executor.submit(_sha256, as_bytes(fetch(piece)).cpu().numpy().data))
                parts[-1].append(running[-1])
    return [_sha256(b"".join(part.result() for part in each)) for each in parts]


def _pieces(tensor: Tensor) -> list[Tensor]:
    if tensor.nbytes <= _PIECE_BYTES:
        return [tensor]
    step = max(1, _PIECE_BYTES * len(tensor) // tensor.nbytes)
    return [tensor[first : first + step] for first in range(0, len(tensor), step)]


def _sha256(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()
