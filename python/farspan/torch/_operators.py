"""How PyTorch's operators are carried out on far tensors."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from farspan import UnsupportedError
from farspan.torch._arena import Piece
from farspan.torch._layout import as_bytes, batches, byte_span, is_dense, memory_order
from farspan.torch._pager import Pager
from farspan.torch._stored import Stored
from farspan.torch._tables import check_rows, on_rows_in_use, pool_bags, take_rows
from farspan.torch._tensor import HOST, FarTensor, Handler, fetch

aten = torch.ops.aten
Args = tuple[Any, ...]
Keywords = dict[str, Any]
Addresses = dict[Piece, int]

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_MAKE_LIKE = {
    *(f"{start}_like" for start in ("empty", "full", "ones", "rand", "randint", "randn", "zeros")),
    *(f"new_{end}" for end in ("empty", "empty_strided", "full", "ones", "zeros")),
}


def replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Applies `replace` to each `kind` in an operator's arguments or results."""
    if isinstance(value, kind):
        return replace(value)
    if isinstance(value, list):
        return [replaced(each, kind, replace) for each in value]
    if isinstance(value, tuple):
        return tuple([replaced(each, kind, replace) for each in value])
    if isinstance(value, dict):
        return {name: replaced(each, kind, replace) for name, each in value.items()}
    return value


def _far_among(value: Any) -> list[FarTensor]:
    found: list[FarTensor] = []
    replaced(value, FarTensor, found.append)
    return found


@functools.cache
def _written_arguments(func: OpOverload) -> list[tuple[int, str]]:
    arguments = enumerate(func._schema.arguments)
    return [
        (at, each.name) for at, each in arguments if each.alias_info and each.alias_info.is_write
    ]


def _compute(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    """Runs it on the real values, and writes back what it changes."""
    changed = _far_among(
        [args[at] if at < len(args) else kwargs.get(name) for at, name in _written_arguments(func)]
    )
    operands = _far_among((args, kwargs))
    changing = {tensor.stored for tensor in changed if tensor.numel()}
    for stored in changing:
        stored.make_changeable()
    pieces: dict[int, Piece] = {}
    by_pager: dict[Pager, dict[Piece, None]] = {}
    for tensor in operands:
        stored = tensor.stored
        if stored.pager and tensor.numel():
            # Views of something that changes must meet in one frame.
            is_joint = stored in changing and sum(each.stored is stored for each in operands) > 1
            span = (0, stored.rows) if is_joint else tensor.row_span()
            pieces[id(tensor)] = piece = stored.pager.piece(stored, *span)
            by_pager.setdefault(stored.pager, {})[piece] = None

    def run(addresses: Addresses) -> Any:
        unpaged = {
            t.stored: t.device for t in changed if t.stored in changing and not t.stored.pager
        }
        copies = {stored: stored.read(0, stored.rows, device) for stored, device in unpaged.items()}

        def realise(far: FarTensor) -> Tensor:
            if (piece := pieces.get(id(far))) and far.stored.pager:
                return far.stored.pager.view(addresses[piece] + far.lead_bytes(piece.first), far)
            return far.over(copies[far.stored], 0) if far.stored in copies else fetch(far)

        real = {id(each): realise(each) for each in operands}
        real_args, real_kwargs = replaced((args, kwargs), FarTensor, lambda far: real[id(far)])
        result = func(*real_args, **real_kwargs)
        for pager, held in by_pager.items():
            for piece in held:
                if piece.stored in changing:
                    pager.write_back(piece)
        for stored, rows in copies.items():
            stored.write(0, rows)
        originals = {id(real[id(tensor)]): tensor for tensor in changed}

        def leave_frames(output: Tensor) -> Tensor:
            if id(output) in originals:
                return originals[id(output)]
            return output.clone() if any(each.holds(output) for each in by_pager) else output

        return replaced(result, Tensor, leave_frames)

    # Always in the same order, so that two threads cannot each hold what the other needs.
    call: Callable[[Addresses], Any] = run
    for pager in sorted(by_pager, key=id):
        call = functools.partial(_holding, pager, list(by_pager[pager]), call)
    return call({})


def _holding(
    pager: Pager, pieces: list[Piece], use: Callable[[Addresses], Any], held: Addresses
) -> Any:
    return pager.hold(pieces, lambda addresses: use(held | addresses))


def _one_by_one(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    """Optimizers hand all weights to one operator, which treats each by itself."""
    results: list[Tensor] = []
    for at in range(len(args[0])):
        own = [
            value[at : at + 1] if isinstance(value, list) or formal.name == "scalars" else value
            for value, formal in zip(args, func._schema.arguments, strict=False)
        ]
        results += _compute(func, tuple(own), kwargs) or []
    return results if func._schema.returns else None


def _view(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    base = args[0]
    if not isinstance(base, FarTensor) or _far_among(args[1:]):
        return _compute(func, args, kwargs)

    def wrap(meta: Tensor) -> Tensor:
        if meta.is_conj() or meta.is_neg():
            return func(fetch(base), *args[1:], **kwargs)  # type: ignore[no-any-return]
        return FarTensor(base.stored, meta, base.device)

    result = func(base.as_meta(), *args[1:], **kwargs)
    if base.is_inference() == torch.is_inference_mode_enabled():
        return replaced(result, Tensor, wrap)
    # A view shares the version counter of its base, so it must be of the same kind.
    with torch.inference_mode(base.is_inference()):
        return replaced(result, Tensor, wrap)


def _decompose(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    """Inference mode passes on operators that other modes have taken apart by now."""
    return func._op_dk(_COMPOSITE, *args, **kwargs)


def _make_like(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    if not isinstance(args[0], FarTensor) or _far_among(args[1:]):
        return _compute(func, args, kwargs)
    device = kwargs.get("device") or args[0].device
    return func(args[0].as_meta(), *args[1:], **{**kwargs, "device": device})


def _unless_too_large(source: FarTensor) -> Tensor:
    """A copy of something larger than the budget need not pass through it."""
    pager = source.stored.pager
    fits = pager and source.numel() and pager.fits(pager.piece(source.stored, *source.row_span()))
    return source if fits else fetch(source)


def _duplicate(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    return _compute(func, (_unless_too_large(args[0]), *args[1:]), kwargs)


def _copy(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    """Whole rows go straight to the pool. Those that are the same already leave a weight shared."""
    target, source = args[:2]
    if not isinstance(target, FarTensor):
        return _compute(func, (target, _unless_too_large(source), *args[2:]), kwargs)
    stored = target.stored
    first, end = target.row_span()
    is_rows = byte_span(target) == (first * stored.row_bytes, end * stored.row_bytes)
    source = source.expand(target.shape)
    if isinstance(source, FarTensor) and source.stored is stored:
        if _geometry(source) == _geometry(target):
            return target
        source = fetch(source)
    if not (is_rows and is_dense(target) and target.dtype == stored.dtype and target.numel()):
        return _compute(func, (target, source), kwargs)
    source = source.permute(memory_order(target)).reshape(end - first, -1)
    for start, stop in batches(end - first, stored.row_bytes):
        values = as_bytes(fetch(source[start:stop]).to(stored.dtype))
        if stored.is_shared or stored.format:
            present = as_bytes(stored.read(first + start, first + stop, values.device))
            if torch.equal(values, present):
                continue
            stored.make_changeable()
        if stored.pager is not None:
            stored.pager.write(stored, first + start, values)
        else:
            stored.write(first + start, values)
    return target


def _geometry(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def _is_table(tensor: object) -> bool:
    """Whether its first dimension counts exactly the stored rows."""
    if not isinstance(tensor, FarTensor) or tensor.dim() < 2 or tensor.dtype != tensor.stored.dtype:
        return False
    stored = tensor.stored
    rows = (len(tensor), tensor.numel() // max(1, len(tensor)), tensor.stride(0))
    is_whole = rows == (stored.rows, stored.width, stored.width)
    return is_whole and is_dense(tensor)


def _comes_whole(pager: Pager, stored: Stored) -> bool:
    is_there = pager.piece(stored, 0, stored.rows).home is not None and stored.format is None
    return (is_there or pager.takes_whole(stored)) and not pager.is_expert(stored)


def _on_bags(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    is_backward = "backward" in func._schema.name
    table, indices = args[is_backward : is_backward + 2]
    pager = table.stored.pager if _is_table(table) and table.dim() == 2 else None
    if (
        pager is None
        or _comes_whole(pager, table.stored)
        or len(_far_among((args, kwargs))) > 1
        or indices.dtype not in (torch.int32, torch.int64)
        or indices.dim() != 1
    ):
        return _compute(func, args, kwargs)
    return (on_rows_in_use if is_backward else pool_bags)(func, args, kwargs)


def _look_up(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    """Fetches only the rows that are asked for, and runs the operator on a table of those."""
    table, at = args[0], 2 if func is aten.index_select.default else 1
    index = args[at][0] if func is aten.index.Tensor else args[at]
    pager = table.stored.pager if _is_table(table) else None
    if (
        pager is None
        or type(index) is not Tensor
        or index.dtype not in (torch.int32, torch.int64)
        or (func is aten.index_select.default and args[1] % table.dim() != 0)
    ):
        return _compute(func, args, kwargs)
    stored = table.stored
    if _comes_whole(pager, stored):
        return _compute(func, args, kwargs)

    rows, places = index.to(HOST, torch.int64).unique(return_inverse=True)
    check_rows(stored, rows, -stored.rows if func is aten.index.Tensor else 0)
    rows %= stored.rows
    shape = (len(rows), *table.shape[1:])
    if pager.is_expert(stored):
        small = torch.empty_strided(shape, table.stride(), dtype=table.dtype, device=table.device)
        _expect_experts(table, rows.tolist())
        for place, row in enumerate(rows.tolist()):
            _compute(aten.copy_.default, (small[place], table[row]), {})
    else:
        small = take_rows(stored, rows, places, table.device).as_strided(shape, table.stride())
    places = places.to(index.device)
    if func is aten.embedding.default:
        return func(small, places)
    rest = [places, *args[at][1:]] if func is aten.index.Tensor else places
    return _compute(func, (small, *args[1:at], rest), kwargs)


def _expect_experts(stack: FarTensor, routed: list[int]) -> None:
    if pager := stack.stored.pager:
        pieces = [pager.piece(stack.stored, *stack[each].row_span()) for each in routed]  # type: ignore[attr-defined]
        # In a backward pass the expert's other weights have been used already.
        is_first = (
            pager.is_first_of_expert(stack.stored) and torch._C._current_graph_task_id() == -1
        )
        later = [other for piece in pieces for other in pager.companions(piece)] if is_first else []
        pager.expect(pieces + later)


def _grouped_product(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    """Multiplies each expert's tokens by that expert, and fetches none that has no tokens."""
    tokens, stack = args[:2]
    ends = args[2] if len(args) > 2 else kwargs.get("offs")
    has_bias = (args[3] if len(args) > 3 else kwargs.get("bias")) is not None
    if _far_among(tokens) or tokens.dim() != 2 or stack.dim() != 3 or ends is None or has_bias:
        return _compute(func, args, kwargs)
    edges = [0, *ends.tolist()]
    routed = [each for each in range(len(stack)) if edges[each] < edges[each + 1]]
    _expect_experts(stack, routed)
    options = {name: value for name, value in kwargs.items() if name != "offs"}
    dtype = (args[4] if len(args) > 4 else kwargs.get("out_dtype")) or tokens.dtype
    result = tokens.new_zeros((len(tokens), stack.shape[2]), dtype=dtype)
    for each in routed:
        own = slice(edges[each], edges[each + 1])
        end = ends[each : each + 1] - edges[each]
        result[own] = _compute(func, (tokens[own], stack[each : each + 1], end, *args[3:]), options)
    return result


def _batched_product(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    """Some mixtures give every expert all tokens, with zeros for those not routed to it."""
    tokens, stack = args
    pager = stack.stored.pager if _is_table(stack) and not _far_among(tokens) else None
    if pager is None or not pager.is_expert(stack.stored) or len(tokens) != len(stack):
        return _compute(func, args, kwargs)
    routed = tokens.flatten(1).any(dim=1).nonzero().flatten().tolist()
    _expect_experts(stack, routed)
    result = tokens.new_zeros((*tokens.shape[:2], stack.shape[2]))
    for each in routed:
        own = slice(each, each + 1)
        result[own] = _compute(func, (tokens[own], stack[own]), {})
    return result


def _product(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    """Most operators on weights are these, so the usual case takes a short way."""
    far = [at for at, each in enumerate(args) if type(each) is FarTensor]
    if any(each is not None and each.numel() == 0 for each in args):
        # An expert that is called with no tokens need not be fetched.
        def blank(far: FarTensor) -> Tensor:
            return torch.zeros((), dtype=far.dtype, device=far.device).expand(far.shape)

        return func(*replaced(args, FarTensor, blank), **kwargs)
    weight = args[far[0]]
    pager = weight.stored.pager
    if len(far) > 1 or pager is None:
        return _compute(func, args, kwargs)
    piece = pager.piece(weight.stored, *weight.row_span())

    def run(addresses: Addresses) -> Any:
        real = pager.view(addresses[piece] + weight.lead_bytes(piece.first), weight)
        return func(*args[: far[0]], real, *args[far[0] + 1 :], **kwargs)

    return pager.hold([piece], run)


def _refuse(func: OpOverload, args: Args, kwargs: Keywords) -> Any:
    name = _far_among((args, kwargs))[0].stored.name
    if func.namespace == "aten":
        raise UnsupportedError(f"{name} is in the pool, where {func} cannot change its layout")
    raise UnsupportedError(
        f"{name} is in the pool, and cannot take part in {func}; give DistributedDataParallel "
        "init_sync=False, or use farspan.torch.fetch"
    )


_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys((f"aten::{name}" for name in _MAKE_LIKE), _make_like),
    **dict.fromkeys(("aten::addmm", "aten::linear", "aten::matmul", "aten::mm"), _product),
    **dict.fromkeys(("aten::_grouped_mm", "transformers::grouped_mm_fallback"), _grouped_product),
    **dict.fromkeys(("aten::embedding", "aten::index", "aten::index_select"), _look_up),
    **{
        f"aten::_embedding_bag{end}": _on_bags
        for end in ("", "_forward_only", "_per_sample_weights_backward")
    },
    **dict.fromkeys(("aten::_to_copy", "aten::clone"), _duplicate),
    **dict.fromkeys(("aten::_has_compatible_shallow_copy_type", "aten::embedding_bag"), _decompose),
    "aten::_unsafe_view": _view,
    "aten::bmm": _batched_product,
    "aten::copy_": _copy,
    "aten::detach_": lambda func, args, kwargs: args[0],
}


@functools.cache
def _handler_for(func: OpOverload) -> Handler:
    name, overload = func._schema.name, func._schema.overload_name
    if name in _HANDLERS and overload in ("", "Tensor", "padding_idx"):
        return _HANDLERS[name]
    if re.match(r"aten::(_foreach_|_fused_(ada\w+|sgd)_$)", name) and "out" not in overload:
        return _one_by_one
    # A collective would go on using a frame after it has returned.
    if torch.Tag.inplace_view in func.tags or "c10d" in func.namespace:
        return _refuse
    if func.is_view:
        is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE)
        return _decompose if is_composite else _view
    return _compute


FarTensor.handler_for = staticmethod(_handler_for)
