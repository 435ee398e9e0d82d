"""Sorts a model's parameters into those that go to the pool and those that stay."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList

from farspan import InvalidArgumentError, UnsupportedError
from farspan.torch._arena import ALIGNMENT, Piece
from farspan.torch._deferred import Deferred
from farspan.torch._formats import find_format
from farspan.torch._layout import BLOCK, address_range, is_dense, overlapping, round_up
from farspan.torch._link import Link
from farspan.torch._stored import Stored
from farspan.torch._tensor import FarTensor

#: None, "fp8", "int8" or "int4"; or a function from a parameter's name to one of these.
Storage = str | Callable[[str], str | None] | None

#: Biases and norms below this size are not worth a transfer.
_SMALL_BYTES = 1 << 20
#: Modules that hand several weights to one operator.
_FUSED = (nn.MultiheadAttention, nn.RNNBase, nn.TransformerEncoderLayer, ParametrizationList)
_TABLES = (nn.Embedding, nn.EmbeddingBag)
_LOOKING_UP = (nn.Embedding.forward, nn.EmbeddingBag.forward)
_ONE_EXPERT = re.compile(r".*(?<!shared_)experts?[._]\d+(?=\.)")
_IN_MIXTURE = re.compile(r"(?<!shared_)experts?(?![a-z])|(?<![a-z])moe(?![a-z])")


@dataclass
class Weight:
    parameter: Tensor
    #: Its shape and strides in the pool.
    like: Tensor
    stored: Stored
    #: Where it starts in the model's region.
    offset: int
    uses: list[tuple[nn.Module, str]] = field(default_factory=list)
    #: Other parameters that view its memory.
    views: list[Tensor] = field(default_factory=list)

    def is_only_looked_up(self) -> bool:
        return all(type(m).forward in _LOOKING_UP and not m.max_norm for m, _ in self.uses)


class Survey:
    def __init__(
        self,
        model: nn.Module,
        device: torch.device,
        storage: Storage,
        keep: Iterable[str],
        only_deferred: bool = False,
    ) -> None:
        """With `only_deferred`, those that no checkpoint fills stay: they differ by process."""
        self.link = Link()
        self.weights: list[Weight] = []
        self.region_bytes = 0
        #: Of the parameters that stay and count towards the budget.
        self.local_bytes = 0
        #: The ids of those that stay because they share memory.
        self.entangled: set[int] = set()
        self._model = model
        self._by_id: dict[int, Weight] = {}
        if not callable(storage):
            find_format(storage)

        named = list(model.named_parameters(remove_duplicate=False))
        kept = _matching(named, [keep] if isinstance(keep, str) else keep)
        for module in model.modules() if device.type == "cuda" else ():
            if isinstance(module, nn.RNNBase):  # cuDNN wants their addresses.
                kept |= {id(each) for each in module.parameters()}
        floating = [each for _, each in named if each.is_floating_point()]
        is_partly_frozen = not all(each.requires_grad for each in floating)
        moving: dict[int, str] = {}
        for name, parameter in model.named_parameters():
            if isinstance(parameter, FarTensor):
                raise InvalidArgumentError(f"{name} is in the pool already")
            if is_partly_frozen and parameter.requires_grad:
                continue
            if only_deferred and not _is_deferred(parameter):
                continue
            if id(parameter) in kept or _is_small(name, parameter):
                self.local_bytes += parameter.nbytes
            else:
                moving[id(parameter)] = name
        views = self._untangle(moving)
        tables = {id(each.weight) for each in model.modules() if isinstance(each, _TABLES)}
        for parameter in model.parameters():
            if name := moving.get(id(parameter), ""):
                # Embeddings suffer most from coarse codes, above all when tied to the output.
                if callable(storage):
                    self._add(name, parameter, storage(name))
                else:
                    self._add(
                        name, parameter, "int8" if storage and id(parameter) in tables else storage
                    )
        for base, view in views:
            self._by_id[id(view)] = self._by_id[id(base)]
            self._by_id[id(base)].views.append(view)
        for name, parameter in named:
            if weight := self._by_id.get(id(parameter)):
                path, _, attribute = name.rpartition(".")
                weight.uses.append((model.get_submodule(path), attribute))
        self.experts = self._find_experts()

    def _untangle(self, moving: dict[int, str]) -> list[tuple[Tensor, Tensor]]:
        """Tensors that share memory must go on doing so. Takes them out of `moving`, but for one
        that the others are views of, and returns each base with each of its views."""
        views: list[tuple[Tensor, Tensor]] = []
        for group in overlapping([*self._model.parameters(), *self._model.buffers()]):
            base = max(group, key=lambda each: each.nbytes)
            first, end = address_range(base)
            can_move = is_dense(base) and all(
                id(each) in moving
                and each.dtype == base.dtype
                and first <= address_range(each)[0] <= address_range(each)[1] <= end
                for each in group
            )
            for each in group:
                if not can_move:
                    self.entangled.add(id(each))
                    self.local_bytes += each.nbytes if moving.pop(id(each), "") else 0
                elif each is not base:
                    del moving[id(each)]
                    views.append((base, each))
        return views

    def _add(self, name: str, parameter: Tensor, storage: str | None) -> None:
        is_plain = type(parameter) is nn.Parameter or _is_deferred(parameter)
        if not is_plain or parameter.is_sparse or parameter.is_quantized or parameter.is_nested:
            kind = type(parameter).__name__ if not is_plain else "sparse, quantised or nested"
            raise UnsupportedError(f"cannot offload {name}, which is {kind}; list it in keep=")
        like = parameter.new_empty(parameter.shape, device="meta")
        if is_dense(parameter) and not _is_deferred(parameter):
            like = like.as_strided(parameter.shape, parameter.stride())
        stored = Stored(name, like, self.link, find_format(storage))
        self._by_id[id(parameter)] = Weight(parameter, like, stored, self.region_bytes)
        self.weights.append(self._by_id[id(parameter)])
        self.region_bytes += round_up(stored.packed_bytes, BLOCK)

    def _find_experts(self) -> list[list[Stored]]:
        """By name: `experts.3.up.weight`, or one stack of matrices for all, as in `experts.up`."""
        groups: dict[str, list[Stored]] = {}
        for stored in (weight.stored for weight in self.weights):
            if one := _ONE_EXPERT.match(stored.name):
                groups.setdefault(one[0], []).append(stored)
                continue
            path = stored.name.rpartition(".")[0]
            if (stored.is_stack or path in groups) and _IN_MIXTURE.search(stored.name):
                groups.setdefault(path, []).append(stored)
        return list(groups.values())

    def smallest_budget(self) -> int:
        """What stays, and the most that one operator needs at once."""
        experts = {stored for group in self.experts for stored in group}

        def need(weight: Weight) -> int:
            stored = weight.stored
            if weight.is_only_looked_up():
                return ALIGNMENT
            piece = Piece(stored, 0, 1 if stored.is_stack and stored in experts else stored.rows)
            return piece.size + piece.room_size

        needs = [need(weight) for weight in self.weights]
        for module in self._model.modules():
            if isinstance(module, _FUSED):
                weights = (self._by_id.get(id(each)) for each in module.parameters())
                needs.append(sum(need(weight) for weight in weights if weight))
        return self.local_bytes + max(needs, default=0)


def _is_deferred(parameter: Tensor) -> bool:
    return isinstance(parameter, Deferred)


def _is_small(name: str, parameter: Tensor) -> bool:
    if isinstance(parameter, nn.UninitializedParameter):
        raise InvalidArgumentError(f"{name} has no shape yet; run the lazy module once first")
    return parameter.numel() == 0 or (parameter.dim() < 2 and parameter.nbytes < _SMALL_BYTES)


def _matching(named: list[tuple[str, nn.Parameter]], patterns: Iterable[str]) -> set[int]:
    found: set[int] = set()
    for pattern in patterns:
        matches = {id(parameter) for name, parameter in named if fnmatchcase(name, pattern)}
        if not matches:
            raise InvalidArgumentError(f"keep={pattern!r} matches no parameter of the model")
        found |= matches
    return found
