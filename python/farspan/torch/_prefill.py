"""A model's first pass over a prompt: which ones can be cut short, and their keys and values."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from farspan import Error
from farspan.torch._cache import _Layer as FarLayer
from farspan.torch._identity import Unfit

Inputs = dict[str, Any]

_CACHE_NAMES = ("cache", "past_key_values")
_UNDERSTOOD = {
    *_CACHE_NAMES,
    "attention_mask",
    "input_ids",
    "logits_to_keep",
    "position_ids",
    "return_dict",
    "use_cache",
}
_OUTPUTS = ("output_attentions", "output_hidden_states", "output_router_logits")
_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer, FarLayer)
_PROBE_TOKENS = 8


@dataclass(frozen=True)
class Row:
    padding: int
    tokens: tuple[int, ...]


class Prompt:
    """The inputs of a first pass. Raises Unfit unless the tokens alone decide its result."""

    def __init__(self, inputs: Inputs, config: Any) -> None:
        for name in _OUTPUTS:
            if inputs.get(name) or getattr(config, name, False):
                raise Unfit(f"{name} asks about every token")
        for name, value in inputs.items():
            is_empty = value is None or (isinstance(value, dict) and not value)
            if name not in _UNDERSTOOD and name not in _OUTPUTS and not is_empty:
                raise Unfit(f"the model is given {name}")
        self._inputs = inputs
        self.cache = _empty_cache(inputs)
        ids, wanted = inputs["input_ids"], inputs.get("logits_to_keep")
        if not isinstance(wanted, int) or wanted < 1:
            raise Unfit("the model returns the logits of every token")
        self.length: int = ids.shape[1]
        #: How many columns may be left out of the pass.
        self.most = max(0, self.length - wanted)
        paddings = _paddings(ids, inputs.get("attention_mask"), inputs.get("position_ids"))
        self.rows = [
            Row(padding, tuple(tokens[padding:]))
            for padding, tokens in zip(paddings, ids.tolist(), strict=True)
        ]

    def without(self, columns: int) -> Inputs:
        """The inputs for a cache that holds the first `columns`."""
        names = [
            name for name in ("input_ids", "position_ids") if self._inputs.get(name) is not None
        ]
        return self._inputs | {name: self._inputs[name][:, columns:].contiguous() for name in names}


def _empty_cache(inputs: Inputs) -> DynamicCache:
    cache = next((inputs[name] for name in _CACHE_NAMES if inputs.get(name) is not None), None)
    if cache is None or inputs.get("use_cache") is False:
        raise Unfit("the model is run without a cache")
    if not isinstance(cache, DynamicCache):
        raise Unfit(f"the cache is a {type(cache).__name__}")
    if cache.offloading:
        raise Unfit("the cache is offloaded to the host")
    for layer in cache.layers:
        if type(layer) not in _LAYERS:
            raise Unfit(f"the cache has a {type(layer).__name__}")
    if cache.get_seq_length():
        raise Unfit("the cache holds tokens already")
    return cache


def _paddings(ids: Tensor, mask: object, positions: Tensor | None) -> list[int]:
    if mask is None:
        mask = torch.ones_like(ids)
    if not isinstance(mask, Tensor) or mask.shape != ids.shape:
        raise Unfit("the attention mask has another shape than the tokens")
    paddings = (mask == 0).sum(dim=1, keepdim=True)
    counted = torch.arange(ids.shape[1], device=mask.device) - paddings
    if not (mask == (counted >= 0)).all():
        raise Unfit("the attention mask hides more than padding on the left")
    if positions is None:
        if paddings.any():
            raise Unfit("the prompt is padded, and the model takes no position_ids")
    elif positions.shape not in (ids.shape, ids[:1].shape):
        raise Unfit("position_ids have another shape than the tokens")
    elif not ((positions.to(mask.device) == counted) | (counted < 0)).all():
        raise Unfit("position_ids do not count the tokens from 0")
    return list(paddings.view(-1).tolist())


class Recording:
    """Keeps all that a cache is given until `stop`, also what a sliding window then forgets."""

    def __init__(self, cache: DynamicCache, columns: int) -> None:
        self.layers: list[int] = []
        #: Keys, values, keys and so on, of the first `columns` at most.
        self.states: list[Tensor] = []
        self._cache, self._columns, self._update = cache, columns, cache.update
        vars(cache)["update"] = self._record

    def _record(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> Any:
        self.layers.append(layer_idx)
        for states in (key_states, value_states):
            head = states.detach()[..., : self._columns, :]
            # A view of a small part would keep the rest alive.
            self.states.append(head if 2 * head.numel() >= states.numel() else head.clone())
        return self._update(key_states, value_states, layer_idx, *args, **kwargs)

    def stop(self) -> None:
        vars(self._cache).pop("update", None)

    @property
    def layout(self) -> "Layout":
        forms = tuple(
            (tuple(each.shape[1:-2] + each.shape[-1:]), each.dtype) for each in self.states
        )
        return Layout(tuple(self.layers), forms)


@dataclass(frozen=True)
class Layout:
    """A token's record: the keys and values of each layer in turn. A block is a run of records."""

    layers: tuple[int, ...]
    forms: tuple[tuple[tuple[int, ...], torch.dtype], ...]

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) * dtype.itemsize for shape, dtype in self.forms]

    @property
    def record_bytes(self) -> int:
        return sum(self.sizes)

    def views(self, records: Tensor) -> Iterator[Tensor]:
        """Of bytes in the shape [rows, tokens, record], as the states that a cache takes."""
        for part, (shape, dtype) in zip(records.split(self.sizes, -1), self.forms, strict=True):
            yield part.view(dtype).unflatten(-1, shape).movedim(1, -2)

    def pack(self, states: list[Tensor]) -> Tensor:
        first = states[0]
        shape = (len(first), first.shape[-2], self.record_bytes)
        records = first.new_empty(shape, dtype=torch.uint8)
        for view, each in zip(self.views(records), states, strict=True):
            view.copy_(each)
        return records


class Resumption:
    """Puts records into an empty cache, for a pass that follows them.

    A plain pass sees its whole prompt, and only the mask applies a sliding window, or in some
    models does not. So until `finish`, full layers stand in for the sliding ones.
    """

    def __init__(self, cache: DynamicCache, layout: Layout, records: Tensor) -> None:
        self._layers: list[Any] = cache.layers
        self._sliding: dict[int, DynamicSlidingWindowLayer] = {}
        views = layout.views(records)
        for index, keys, values in zip(layout.layers, views, views, strict=True):
            layer = self._layers[index] if index < len(self._layers) else None
            if type(layer) is DynamicSlidingWindowLayer:
                self._sliding[index] = layer
                layer = self._layers[index] = DynamicLayer()
            if type(layer) is DynamicLayer:
                # It copies all that it holds at its next update, so this need not.
                layer.lazy_initialization(keys, values)
                layer.keys, layer.values = keys, values
            else:
                cache.update(keys, values, index)

    def finish(self) -> None:
        while self._sliding:
            index, layer = self._sliding.popitem()
            layer.update(self._layers[index].keys, self._layers[index].values)
            self._layers[index] = layer


def probe(model: Any, device: torch.device) -> Layout:
    """Learns the layout, and raises Unfit unless a prompt can go on from another prompt's prefix,
    padded or not. That finds attention that looks ahead, and state that is not in the cache."""
    if model.config.is_encoder_decoder:
        raise Unfit("the model has an encoder")
    try:
        with torch.no_grad():
            return _probe(model, device)
    except (Unfit, Error, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise Unfit(f"the model fails on a trial prompt: {error!r}") from error


def _probe(model: Any, device: torch.device) -> Layout:
    accepted = inspect.signature(model.forward).parameters
    cache_name = "past_key_values" if "past_key_values" in accepted else "cache"

    def prompt(tokens: Tensor, padding: int = 0) -> Prompt:
        positions = torch.arange(-padding, len(tokens), device=device)[None]
        inputs = {cache_name: DynamicCache(config=model.config), "use_cache": True}
        inputs |= {"input_ids": tokens[positions], "attention_mask": (positions >= 0).long()}
        inputs |= {"position_ids": positions.clamp(min=0)} if "position_ids" in accepted else {}
        return Prompt(inputs | {"logits_to_keep": 1, "return_dict": True}, None)

    def run(prompt: Prompt, skipped: int = 0) -> tuple[Recording, Tensor]:
        recording = Recording(prompt.cache, prompt.length)
        try:
            return recording, model(**prompt.without(skipped)).logits[:, -1]
        finally:
            recording.stop()

    half, words = _PROBE_TOKENS, model.get_input_embeddings().weight.shape[0]
    tokens = (torch.arange(3 * half, device=device) * 37 + 1009) % words
    ours, theirs = tokens[: 2 * half], torch.cat([tokens[:half], tokens[2 * half :]])
    (whole, logits), (other, _) = run(prompt(ours)), run(prompt(theirs))
    layout = whole.layout
    is_by_token = all(each.dim() >= 3 and each.shape[-2] == len(ours) for each in whole.states)
    if not layout.layers or len(set(layout.layers)) < len(layout.layers) or not is_by_token:
        raise Unfit("the model does not cache keys and values once for each layer and token")
    prefix = [each[..., :half, :] for each in other.states]
    if not _agree(prefix, [each[..., :half, :] for each in whole.states]):
        raise Unfit("the keys and values of a token depend on later tokens")
    padding = 3 if "position_ids" in accepted else 0
    resumed = prompt(ours, padding)
    Resumption(
        resumed.cache, layout, torch.nn.functional.pad(layout.pack(prefix), (0, 0, padding, 0))
    )
    rest, resumed_logits = run(resumed, padding + half)
    expected = [each[..., half:, :] for each in whole.states]
    if not _agree([*rest.states, resumed_logits], [*expected, logits]):
        raise Unfit("the model does not go on from its cached keys and values alone")
    return layout


def _agree(found: list[Tensor], expected: list[Tensor]) -> bool:
    """Up to rounding, which depends on the shapes of a pass."""
    is_coarse = any(each.element_size() < 4 for each in expected)
    return all(
        (ours.float() - theirs.float()).norm()
        <= (0.1 if is_coarse else 0.01) * theirs.float().norm()
        for ours, theirs in zip(found, expected, strict=True)
    )
