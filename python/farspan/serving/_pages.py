"""The pages of one of SGLang's host pools, as keys and buffers."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import l3_page_span

from farspan._errors import InvalidArgumentError
from farspan._store import Value
from farspan.serving._options import digest

#: What SGLang's kinds of host pool say of their pages' bytes. Each has only some of these.
_GEOMETRY = (
    *("layout", "storage_format_tag", "dtype", "size_per_token", "item_bytes"),
    *("start_layer", "end_layer", "layer_num", "head_num", "head_dim", "v_head_dim"),
    *("head_group_num", "kv_lora_rank", "qk_rope_head_dim", "kv_cache_dim"),
    *("conv_dtype", "conv_state_shapes", "temporal_dtype", "temporal_state_shape"),
)


def as_value(page: torch.Tensor) -> Value:
    """Shares the memory of a contiguous page. One without bytes gets a byte that stands for it."""
    return page.view(-1).view(torch.uint8).numpy().data if page.numel() else bytearray(1)


def _flatten(numbers: Sequence[Any]) -> Iterator[int]:
    for item in numbers:
        if isinstance(item, Sequence):
            yield from item
        else:
            yield item


class Pages:
    """A page moves in place if the pool tells where its pieces are, and otherwise through a flat
    copy. The two order its bytes differently, so they have different keys."""

    def __init__(self, pool: Any, scope: object, *, in_place: bool = True) -> None:
        """Only pools with the same geometry and `scope` share keys."""
        self._pool = pool
        self._span: int = l3_page_span(pool)
        self.in_place = in_place and self._has_addresses()
        geometry = {name: getattr(pool, name, None) for name in _GEOMETRY}
        self._prefix = digest([scope, type(pool).__name__, geometry, self._span, self.in_place])

    def keys(self, hashes: Sequence[str]) -> list[str]:
        return [f"{self._prefix}/{page_hash}" for page_hash in hashes]

    def memory(self) -> list[torch.Tensor]:
        """The allocations that pages move to and from in place."""
        if not self.in_place:
            return []
        listing = getattr(self._pool, "get_hybrid_pool_buffer", lambda: [self._pool.kv_buffer])
        storages = [part.untyped_storage() for part in listing() if part is not None]
        distinct = {storage.data_ptr(): storage for storage in storages if storage.nbytes()}
        return [torch.empty(0, dtype=torch.uint8).set_(storage) for storage in distinct.values()]

    def check(self, hashes: Sequence[str], indices: torch.Tensor | None) -> None:
        count = 0 if indices is None else len(indices)
        if count != len(hashes) * self._span:
            raise InvalidArgumentError(
                f"{len(hashes)} pages of {self._span} slots were given {count} slots"
            )

    def views(self, indices: torch.Tensor) -> list[Value]:
        """Each page's pieces, where they lie. They do not keep the pool alive."""
        addresses, sizes = self._pool.get_page_buffer_meta(indices)
        pieces = [
            memoryview((ctypes.c_ubyte * size).from_address(address))
            for address, size in zip(_flatten(addresses), _flatten(sizes), strict=True)
        ]
        each = len(pieces) // (len(indices) // self._span)
        return [pieces[at : at + each] for at in range(0, len(pieces), each)]

    def slots(self, indices: torch.Tensor) -> list[int]:
        """Each page's first."""
        return indices[:: self._span].tolist()

    def blank(self) -> torch.Tensor:
        page: torch.Tensor = self._pool.get_dummy_flat_data_page()
        return page

    def copy_out(self, slot: int) -> torch.Tensor:
        page: torch.Tensor = self._pool.get_data_page(slot, flat=True)
        return page.contiguous()

    def copy_in(self, slot: int, page: torch.Tensor) -> None:
        self._pool.set_from_flat_data_page(slot, page)

    def _has_addresses(self) -> bool:
        try:
            return self._pool.get_page_buffer_meta(torch.arange(self._span)) is not None
        except (AttributeError, NotImplementedError, ValueError):
            return False
        except AssertionError:
            return True  # In a shared arena, only a slot that is allocated has an address.
