"""Loads a checkpoint straight into the pool, once for all processes."""

import hashlib
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from farspan import (
    AlreadyExistsError,
    BusyError,
    Error,
    InvalidArgumentError,
    LostError,
    NotFoundError,
    Pool,
    Region,
    UnsupportedError,
)
from farspan._arguments import Size, to_redundancy
from farspan.torch._checkpoint import Checkpoint, Source, read_json, refuse_quantised
from farspan.torch._link import Device, check_pool, to_device
from farspan.torch._offload import check_budget, install, make_room, store
from farspan.torch._survey import Storage, Survey

#: Part of every region's name. Raise it with any change to where or how the weights are stored.
_LAYOUT_VERSION = 1
_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "token")
_POLL_SECONDS = 0.1
#: The last parts of names that only quantised checkpoints have.
_QUANTISERS = {
    "qweight": "GPTQ or AWQ",
    "SCB": "bitsandbytes",
    "absmax": "bitsandbytes",
    "weight_scale_inv": "block-wise FP8",
    "weight_packed": "compressed-tensors",
    "weight_scale": "scaled FP8 or INT8",
    "W_q": "HQQ",
}


def load(
    source: Source,
    pool: Pool,
    budget: Size,
    *,
    model: Any = None,
    device: Device = "cpu",
    dtype: torch.dtype | str | None = None,
    storage: Storage = None,
    keep: Iterable[str] = (),
    prefetch: bool = True,
    redundancy: str | None = None,
    **options: Any,
) -> Any:
    """Returns an offloaded model, without ever holding its weights in local memory.

    `source` is a name on the Hugging Face hub, a folder, an index of shards, or one or more
    safetensors files. `model` is a class of transformers, Auto classes included, and by default the
    one in config.json. Or it is an nn.Module of your own, best made on the device "meta", whose
    state has the names in the files. `options` go to the hub and to `from_pretrained`; the other
    arguments are those of `offload`.

    The weights go into a region named "model/...", which stays until it is removed. Of the
    processes that ask for the same weights and redundancy, one loads them and the others attach.
    """
    device, pool = to_device(device), check_pool(pool)
    hub_options = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
    checkpoint = Checkpoint(source, hub_options)
    undo: list[tuple[nn.Module, str, Tensor]] = []
    try:
        with torch.inference_mode(False):
            if isinstance(model, nn.Module):
                if options or dtype is not None:
                    given = ", ".join(options or ["dtype"])
                    raise InvalidArgumentError(f"{given} cannot apply to a model that is built")
                _assign(model, checkpoint, undo)
                recipe = ""
            else:
                model, recipe = _build(model, checkpoint, dtype, options)
            survey = Survey(model, device, storage, keep, only_deferred=True)
        size = check_budget(survey, budget)
        name = _region_name(checkpoint, survey, recipe, to_redundancy(redundancy))
        region = _attach_or_load(pool, name, survey, redundancy)
        for weight in survey.weights:
            weight.stored.is_shared = True
        install(model, survey, region, device=device, budget=size, prefetch=prefetch)
    except BaseException:
        for module, attribute, old in undo:
            setattr(module, attribute, old)
        raise
    return model


def _build(kind: Any, checkpoint: Checkpoint, dtype: Any, options: Any) -> tuple[nn.Module, str]:
    """Has transformers load deferred tensors. Also returns what decides how it converts them."""
    if not (checkpoint.folder / "config.json").exists():
        raise InvalidArgumentError(f"{checkpoint.folder} has no config.json; pass your own model=")
    refuse_quantised(read_json(checkpoint.folder / "config.json"), checkpoint.name)
    for name, tensor in checkpoint.tensors.items():
        last = name.rpartition(".")[2]
        if last in _QUANTISERS or (last == "weight" and not tensor.is_floating_point()):
            method = _QUANTISERS.get(last, tensor.dtype)
            raise UnsupportedError(f"{checkpoint.name} is quantised with {method}: it has {name}")
    if refused := {"device_map", "quantization_config"} & options.keys():
        raise UnsupportedError(f"load has device= and storage= instead of {', '.join(refused)}")
    import transformers

    config = options.pop("config", None)
    if config is None:
        remote = {"trust_remote_code": options.pop("trust_remote_code", False)}
        config, options = transformers.AutoConfig.from_pretrained(
            checkpoint.folder, return_unused_kwargs=True, **remote, **options
        )
        options.pop("name_or_path", None)
        options.pop("_from_auto", None)
    else:
        remote = {}
    if kind is None:
        named = (getattr(transformers, name, None) for name in config.architectures or ())
        kind = next(filter(None, named), transformers.AutoModel)
    if not (isinstance(kind, type) and hasattr(kind, "from_pretrained")):
        raise InvalidArgumentError(f"model is an nn.Module or a transformers class, not {kind!r}")
    if not issubclass(kind, transformers.PreTrainedModel):
        with torch.device("meta"):
            sample = kind.from_config(config, **remote)  # type: ignore[attr-defined]
        kind, config = type(sample), sample.config
    if "generation_config" not in options and kind.can_generate():
        with suppress(OSError):
            found = transformers.GenerationConfig.from_pretrained(checkpoint.folder)
            options["generation_config"] = found
    state = dict(checkpoint.tensors)
    model = kind.from_pretrained(None, config=config, state_dict=state, dtype=dtype, **options)
    model.name_or_path = model.config.name_or_path = checkpoint.name
    return model, f"{kind.__name__} {transformers.__version__} {options.get('key_mapping')}"


def _assign(model: nn.Module, checkpoint: Checkpoint, undo: list[Any]) -> None:
    """Like a strict `load_state_dict`, except that of tied weights one name is enough."""
    state = model.state_dict(keep_vars=True)
    if extra := checkpoint.tensors.keys() - state.keys():
        raise InvalidArgumentError(f"the model lacks {_some(extra)}, which the checkpoint has")
    new: dict[int, Tensor] = {}
    for name, values in checkpoint.tensors.items():
        old = state[name]
        if values.shape != old.shape or values.is_floating_point() != old.is_floating_point():
            raise InvalidArgumentError(
                f"{name} is {values.dtype} {list(values.shape)} in the checkpoint, and "
                f"{old.dtype} {list(old.shape)} in the model"
            )
        cast = values.to(old.dtype)
        new[id(old)] = (
            nn.Parameter(cast, old.requires_grad) if isinstance(old, nn.Parameter) else cast
        )
    if missing := [name for name, old in state.items() if id(old) not in new]:
        raise InvalidArgumentError(f"the checkpoint lacks {_some(missing)}")
    if empty := [n for n, old in model.named_buffers() if old.is_meta and id(old) not in new]:
        raise InvalidArgumentError(f"{_some(empty)} is on the device meta and in no checkpoint")
    for module in model.modules():
        for name, old in [*module._parameters.items(), *module._buffers.items()]:
            if id(old) in new:
                undo.append((module, name, old))
                setattr(module, name, new[id(old)])


def _some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")


def _region_name(checkpoint: Checkpoint, survey: Survey, recipe: str, redundancy: str) -> str:
    """It stands for the bytes and their layout, so the region needs no table of contents."""
    layout = [
        (w.stored.name, w.like.shape, str(w.like.dtype), w.stored.format and w.stored.format.name)
        for w in survey.weights
    ]
    described = json.dumps([_LAYOUT_VERSION, checkpoint.identity, recipe, layout, redundancy])
    label = checkpoint.label.encode(errors="replace").decode()
    return f"model/{label}/{hashlib.sha256(described.encode()).hexdigest()[:24]}"


def _attach_or_load(pool: Pool, name: str, survey: Survey, redundancy: str | None) -> Region:
    while True:
        if region := _attach(pool, name):
            return region
        turn = _take_turn(pool, f"{name}.loading")
        if turn is None:
            time.sleep(_POLL_SECONDS)
            continue
        try:
            if region := _attach(pool, name):
                return region
            with make_room(pool, survey, redundancy) as draft:
                store(survey, draft)
                # Another has taken over, if this process was frozen for long.
                with suppress(AlreadyExistsError):
                    draft.publish(name)
        finally:
            with suppress(Error):
                pool.remove(turn.name, timeout=2)
            turn._abandon()


def _attach(pool: Pool, name: str) -> Region | None:
    try:
        region = pool.open(name)
    except NotFoundError:
        return None
    if any(each.name == name and each.health == "lost" for each in pool.list()):
        raise LostError(
            f"a node that holds part of {name} is down. If it will not come back, remove that "
            "region, and load the model again"
        )
    return region


def _take_turn(pool: Pool, name: str) -> Region | None:
    """The lease on an empty region is the right to load. It passes on if its holder dies."""
    with suppress(AlreadyExistsError):
        return pool.create(name, 0)
    with suppress(BusyError, NotFoundError):
        return pool.open(name, "w")
    return None
