"""SGLang's HiCache storage back end."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sglang
import torch
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorage,
    HiCacheStorageConfig,
    PoolHitPolicy,
    PoolName,
    PoolTransfer,
    PoolTransferResult,
)
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.runtime_context import get_model

from farspan._errors import InvalidArgumentError, UnsupportedError
from farspan.serving._link import Link
from farspan.serving._options import Options
from farspan.serving._pages import Pages, as_value

__all__ = ["FarspanStorage"]

_SGLANGS_OWN_KEYS = ("backend_name", "module_path", "class_name", "interface_v1")

#: Waits for a transfer that has been started, and says which pages were ok.
Finish = Callable[[], list[bool]]


def _leading(ok: Sequence[bool]) -> int:
    return [*ok, False].index(False)


def _needed(transfer: PoolTransfer, length: int) -> range:
    """Which pages of a side pool it takes to restore a prefix of `length` pages."""
    if transfer.hit_policy == PoolHitPolicy.TRAILING_PAGES:
        return range(max(0, length - max(1, len(transfer.keys or ()))), length)
    if transfer.hit_policy == PoolHitPolicy.BLOCK_GROUPS:
        block = max(1, transfer.block_pages)
        return range(block - 1, length, block)
    return range(length)


def _restorable(transfer: PoolTransfer, found: list[bool]) -> set[int]:
    """The lengths of the prefixes for which a side pool has all that it takes."""
    if transfer.hit_policy == PoolHitPolicy.TRAILING_PAGES:
        lengths, run = set(), 0
        for length, is_there in enumerate(found, 1):
            run = run + 1 if is_there else 0
            if run >= len(_needed(transfer, length)):
                lengths.add(length)
        return lengths
    pages = _needed(transfer, len(found))
    return {page + 1 for page in pages[: _leading([found[page] for page in pages])]}


class FarspanStorage(HiCacheStorage):  # type: ignore[misc]
    """Takes its options from the back end's extra configuration. Its calls wait, on SGLang's
    prefetch and backup threads."""

    rank_keyed_mha_drafts = True

    def __init__(self, config: HiCacheStorageConfig, arguments: Mapping[str, object]) -> None:
        if config.unified_suffixes or config.unified_pool_plans or config.should_split_heads:
            raise UnsupportedError(
                "Farspan does not share pages between parallel layouts; "
                "leave out the unified key scheme and tp_lcm_size"
            )
        extra = {**(config.extra_config or {}), **arguments}
        options = Options.parse({k: v for k, v in extra.items() if k not in _SGLANGS_OWN_KEYS})
        self._config = config
        self._uses_v1 = bool(extra.get("interface_v1"))
        self._pools: dict[str, Pages] = {}
        # The model's name is only its alias in the API, and then the cache's data type. Shapes
        # differ by rank and pool, so they are in the keys.
        model = get_model()
        layout = {
            "engine": "sglang",
            "version": sglang.__version__,
            "model": config.model_name,
            "weights": [model.model_path, model.revision, model.quantization],
            "mla": config.is_mla_model,
            "tp_pp_cp_dcp": [config.tp_size, config.pp_size, config.attn_cp_size, config.dcp_size],
        }
        self._link = Link(options, layout)

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        super().register_mem_pool_host(mem_pool_host)
        scope = self._scope(PoolName.KV, mem_pool_host)
        self._flat = Pages(mem_pool_host, scope, in_place=False)
        self._add(PoolName.KV, Pages(mem_pool_host, scope) if self._uses_v1 else self._flat)

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        super().register_mem_host_pool_v2(host_pool, host_pool_name)
        if host_pool_name != PoolName.KV:
            self._add(host_pool_name, Pages(host_pool, self._scope(host_pool_name, host_pool)))

    def batch_exists(self, keys: list[str], extra_info: object = None) -> int:
        return _leading(self._link.find(self._pools[PoolName.KV].keys(keys)).result())

    def batch_get_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: object = None
    ) -> list[bool]:
        return self._start(PoolName.KV, keys, host_indices, self._get)()

    def batch_set_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: object = None
    ) -> list[bool]:
        return self._start(PoolName.KV, keys, host_indices, self._put)()

    def batch_exists_v2(
        self,
        keys: list[str],
        pool_transfers: list[PoolTransfer] | None = None,
        extra_info: object = None,
    ) -> PoolTransferResult:
        sides = pool_transfers or []
        names = [PoolName.KV, *(side.name for side in sides)]
        if not all(self._is_registered(name) for name in names):
            return PoolTransferResult(0, {}, [])
        stored = {name: self._pools[name].keys(keys) for name in names}
        jobs = {name: self._link.find(stored[name], pin=False) for name in stored}
        found = {name: job.result() for name, job in jobs.items()}

        kv_pages = _leading(found[PoolName.KV])
        hits = {PoolName.KV: kv_pages}
        common = set(range(1, kv_pages + 1))
        for side in sides:
            lengths = _restorable(side, found[side.name][:kv_pages])
            hits[side.name] = max(lengths, default=0)
            common &= lengths

        length = max(common, default=0)
        wanted = [stored[side.name][page] for side in sides for page in _needed(side, length)]
        self._link.find(stored[PoolName.KV][:length] + wanted).result()
        hits = {name: count for name, count in hits.items() if count}
        return PoolTransferResult(length, hits, sorted(common))

    def batch_get_v2(
        self, transfers: list[PoolTransfer], extra_info: object = None
    ) -> dict[str, list[bool]]:
        return self._move(transfers, self._get)

    def batch_set_v2(
        self, transfers: list[PoolTransfer], extra_info: object = None
    ) -> dict[str, list[bool]]:
        return self._move(transfers, self._put)

    # Without `interface_v1`, SGLang copies pages to and from flat tensors, and calls these.

    def batch_get(
        self, keys: list[str], target_locations: list[torch.Tensor], target_sizes: object = None
    ) -> list[torch.Tensor | None]:
        job = self._link.get(self._flat.keys(keys), [as_value(page) for page in target_locations])
        pairs = zip(target_locations, job.result(), strict=True)
        return [page if ok else None for page, ok in pairs]

    def batch_set(
        self,
        keys: list[str],
        values: list[torch.Tensor],
        target_locations: object = None,
        target_sizes: object = None,
    ) -> bool:
        pages = [as_value(page.contiguous()) for page in values]
        return all(self._link.put(self._flat.keys(keys), pages).result())

    def get(
        self, key: str, target_location: torch.Tensor | None = None, target_sizes: object = None
    ) -> torch.Tensor | None:
        page = self._flat.blank() if target_location is None else target_location
        return self.batch_get([key], [page])[0]

    def set(
        self,
        key: str,
        value: torch.Tensor,
        target_location: object = None,
        target_sizes: object = None,
    ) -> bool:
        return self.batch_set([key], [value])

    def exists(self, key: str) -> bool:
        return self._link.find(self._flat.keys([key])).result()[0]

    def clear(self) -> None:
        self._link.clear()

    def close(self) -> None:
        self._link.close()

    def _scope(self, name: str, pool: Any) -> list[object]:
        """What every tensor-parallel rank has alike is written by one of them, and read by all."""
        config = self._config
        is_draft = name in (PoolName.DRAFT, PoolName.DRAFT_SWA)
        is_sharded = (
            not config.is_rank_replicated
            or name == PoolName.MAMBA
            or (is_draft and isinstance(pool, MHATokenToKVPoolHost))
        )
        tp_rank = config.tp_rank if is_sharded else None
        return [str(name), tp_rank, config.pp_rank, config.attn_cp_rank, config.dcp_rank]

    def _add(self, name: str, pages: Pages) -> None:
        self._pools[name] = pages
        for allocation in pages.memory():
            self._link.register(allocation)

    def _is_registered(self, name: str) -> bool:
        if name not in self._pools:
            self._link.warn(f'SGLang has registered no host pool "{name}"')
        return name in self._pools

    def _move(
        self,
        transfers: list[PoolTransfer],
        how: Callable[[Pages, list[str], torch.Tensor], Finish],
    ) -> dict[str, list[bool]]:
        started = [
            self._start(one.name, one.keys or [], one.host_indices, how) for one in transfers
        ]
        results: dict[str, list[bool]] = {}
        for transfer, finish in zip(transfers, started, strict=True):
            results.setdefault(transfer.name, []).extend(finish())
        return results

    def _start(
        self,
        name: str,
        hashes: list[str],
        indices: torch.Tensor,
        how: Callable[[Pages, list[str], torch.Tensor], Finish],
    ) -> Finish:
        if hashes and self._is_registered(name):
            pages = self._pools[name]
            try:
                pages.check(hashes, indices)
                return how(pages, pages.keys(hashes), indices)
            except InvalidArgumentError as error:
                self._link.warn(error)
        return lambda: [False] * len(hashes)

    def _put(self, pages: Pages, keys: list[str], indices: torch.Tensor) -> Finish:
        if pages.in_place:
            return self._link.put(keys, pages.views(indices)).result
        copies = [as_value(pages.copy_out(slot)) for slot in pages.slots(indices)]
        return self._link.put(keys, copies).result

    def _get(self, pages: Pages, keys: list[str], indices: torch.Tensor) -> Finish:
        if pages.in_place:
            return self._link.get(keys, pages.views(indices)).result
        copies = [pages.blank() for _ in keys]
        job = self._link.get(keys, [as_value(page) for page in copies])

        def finish() -> list[bool]:
            for slot, page, ok in zip(pages.slots(indices), copies, job.result(), strict=True):
                if ok:
                    pages.copy_in(slot, page)
            return job.result()

        return finish
