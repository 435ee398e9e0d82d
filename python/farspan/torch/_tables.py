"""Lookups in embedding tables that stay on the nodes."""

import time
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from farspan.torch._hot import BOOKKEEPING_BYTES, HotRows
from farspan.torch._stored import Stored
from farspan.torch._tensor import HOST, FarTensor

_POOLABLE = (torch.float32, torch.float16, torch.bfloat16)
_SUM, _MEAN, _MAX = range(3)


def make_hot_rows(tables: list[Stored], size: int, device: torch.device) -> dict[Stored, HotRows]:
    """Shares `size` bytes among them: the same part of each."""
    part = size / sum(each.rows * (each.row_bytes + BOOKKEEPING_BYTES) for each in tables)
    slots = {each: min(each.rows, int(each.rows * part)) for each in tables}
    return {each: HotRows(each, count, device) for each, count in slots.items() if count > 0}


def check_rows(stored: Stored, rows: Tensor, lowest: int = 0) -> None:
    for row in map(int, rows.aminmax() if rows.numel() else ()):
        if not lowest <= row < stored.rows:
            raise IndexError(f"index {row} is out of range for the {stored.rows} of {stored.name}")


def take_rows(stored: Stored, rows: Tensor, places: Tensor, device: torch.device) -> Tensor:
    """A table of `rows`, which are distinct. `places` says which of them each lookup wants."""
    wanted = rows[places.flatten()]
    if (hot_rows := stored.hot) is None:
        stored.link.count_rows(gathered=len(wanted))
        return stored.gather(rows, device)
    is_here, hot = hot_rows.use(wanted, lambda values, slots, _: values[slots])
    stored.link.count_rows(on_device=len(hot), gathered=len(wanted) - len(hot))
    table = hot.new_empty((len(rows), stored.width))
    hot_places = places.flatten()[is_here]
    table[hot_places.to(device)] = hot
    is_cold = torch.ones_like(rows, dtype=torch.bool).index_fill_(0, hot_places, False)
    table[is_cold.to(device)] = stored.gather(rows[is_cold], device)
    return table


def _arguments(func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    formals = func._schema.arguments
    given = {formal.name: value for formal, value in zip(formals, args, strict=False)} | kwargs
    return {formal.name: given.get(formal.name, formal.default_value) for formal in formals}


def on_rows_in_use(func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an operator on bags with a table of only their rows."""
    named = _arguments(func, args, kwargs)
    table, indices = named["weight"], named["indices"]
    rows, places = indices.to(HOST, torch.int64).unique(return_inverse=True)
    check_rows(table.stored, rows)
    padding = (rows == named["padding_idx"]).nonzero().flatten().tolist()
    named["weight"] = take_rows(table.stored, rows, places, table.device)
    named["indices"] = places.to(indices)
    named["padding_idx"] = padding[0] if padding else -1
    result = func(**named)
    if isinstance(result, Tensor) or named["mode"] != _MAX or len(rows) == 0:
        return result
    *others, winners = result
    return *others, torch.where(winners < 0, winners, rows.to(winners)[winners.clamp(min=0)])


def pool_bags(func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The device adds up the rows that it has, and the nodes the others."""
    named = _arguments(func, args, kwargs)
    table: FarTensor = named["weight"]
    stored, indices, weights = table.stored, named["indices"], named["per_sample_weights"]
    if named["mode"] == _MAX or stored.format or stored.dtype not in _POOLABLE:
        cause = "it is quantised" if stored.format else f"nodes do not add {stored.dtype}"
        stored.link.note_gathering(
            stored.name, "nodes take no maximum" if named["mode"] == _MAX else cause
        )
        return on_rows_in_use(func, args, kwargs)
    rows = indices.to(HOST, torch.int64)
    check_rows(stored, rows)
    edges = named["offsets"].to(HOST, torch.int64)
    if len(edges) and (edges[0] != 0 or edges[-1] > len(rows) or (edges.diff() < 0).any()):
        raise ValueError(f"offsets must rise from 0 to at most {len(rows)}, the number of indices")
    if named["include_last_offset"] and len(edges) and edges[-1] != len(rows):
        # What becomes of the indices that are left differs among PyTorch's own kernels.
        stored.link.note_gathering(stored.name, "the last offset leaves indices out")
        return on_rows_in_use(func, args, kwargs)
    # PyTorch checks the other arguments, and gives what the backward pass needs, from any table.
    is_padding = indices == named["padding_idx"]
    stand_in = {
        "weight": torch.zeros(2, 1, dtype=table.dtype, device=table.device),
        "indices": is_padding.to(indices.dtype),
        "padding_idx": 1 if named["padding_idx"] >= 0 else -1,
    }
    blank, *for_backward = func(**named | stand_in)

    if not named["include_last_offset"]:
        edges = torch.cat([edges, edges.new_tensor([len(rows)])])
    end = int(edges[-1]) if len(blank) else 0
    weights = None if weights is None else weights.detach()[:end].to(HOST, torch.float32)
    bags = _Bags(rows[:end], edges, weights)
    if named["padding_idx"] >= 0:
        bags = bags.only(~is_padding[:end].to(HOST))
    sums = _add_up(stored, bags, table.device)
    if named["mode"] == _MEAN:
        sums /= bags.edges.diff().clamp(min=1).to(sums)[:, None]
    return sums.to(table.dtype), *for_backward


class _Bags:
    """On the host. Bag i has the rows from edge i to edge i + 1."""

    def __init__(self, rows: Tensor, edges: Tensor, weights: Tensor | None) -> None:
        self.rows, self.edges, self.weights = rows, edges, weights

    def only(self, is_kept: Tensor) -> "_Bags":
        kept_before = torch.cat([self.edges.new_zeros(1), is_kept.cumsum(0)])
        weights = None if self.weights is None else self.weights[is_kept]
        return _Bags(self.rows[is_kept], kept_before[self.edges], weights)


def _add_up(stored: Stored, bags: _Bags, device: torch.device) -> Tensor:
    """In float32."""
    if (hot_rows := stored.hot) is None or len(bags.rows) == 0:
        return _add_up_on_nodes(stored, bags).to(device)

    def add_hot(values: Tensor, slots: Tensor, is_here: Tensor) -> Tensor:
        hot = bags.only(is_here)
        if values.dtype != torch.float32:  # Or this part would be rounded by itself.
            slots, places = slots.unique(return_inverse=True)
            values, slots = values[slots].float(), places
        return torch.nn.functional.embedding_bag(
            slots,
            values,
            hot.edges[:-1].to(device),
            mode="sum",
            per_sample_weights=None if hot.weights is None else hot.weights.to(device),
        )

    is_here, sums = hot_rows.use(bags.rows, add_hot)
    cold = bags.only(~is_here)
    stored.link.count_rows(on_device=len(bags.rows) - len(cold.rows))
    return sums.add_(_add_up_on_nodes(stored, cold).to(device)) if len(cold.rows) else sums


def _add_up_on_nodes(stored: Stored, bags: _Bags) -> Tensor:
    sums = torch.empty(len(bags.edges) - 1, stored.width, dtype=torch.float32, device=HOST)
    since = time.monotonic()
    report = stored.region.lookup(
        sums,
        bags.rows.contiguous(),
        bags.edges[:-1].contiguous(),
        weights=None if bags.weights is None else bags.weights.contiguous(),
        offset=stored.offset,
        rows=stored.rows,
        dtype=stored.dtype,
    )
    read = report.rows_on_client * stored.row_bytes + (sums.nbytes if report.rows_on_nodes else 0)
    stored.link.add_blocking_read(read, since)
    stored.link.count_rows(on_nodes=report.rows_on_nodes, gathered=report.rows_on_client)
    if report.reason:
        stored.link.note_gathering(stored.name, report.reason)
    return sums
