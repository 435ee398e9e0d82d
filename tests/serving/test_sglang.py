"""The HiCache back end, behind SGLang's own factory and on its own host pools."""

import time
from contextlib import ExitStack, closing

import farspan
import pytest
import torch
from sglang.srt.arg_groups.fields.model import Model
from sglang.srt.mem_cache import device_pool_info as infos
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorageConfig,
    PoolHitPolicy,
    PoolName,
    PoolTransfer,
)
from sglang.srt.mem_cache.memory_pool_host import LogicalHostPool
from sglang.srt.mem_cache.pool_host.mamba import MambaPoolHost
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.mem_cache.storage import StorageBackendFactory

PAGE, LAYERS, TOKENS = 4, 3, 64
KEYS = [f"{index:064x}" for index in range(8)]
CPU = torch.device("cpu")
SIZES = {"device_capacity_tokens": TOKENS, "start_layer": 0, "end_layer": LAYERS}


def mha(layout="page_first", heads=2, width=16, dtype=torch.bfloat16):
    layers = tuple(torch.zeros(TOKENS, heads, width, dtype=dtype) for _ in range(LAYERS))
    table = torch.zeros(LAYERS, dtype=torch.uint64)
    buffers = infos.KVBuffers(
        k=layers, v=layers, k_data_ptrs=table, v_data_ptrs=table, layout=infos.KVBufferLayout.NHD
    )
    shape = {"head_num": heads, "head_dim": width, "v_head_dim": width}
    info = infos.MHABufferInfo(buffers=buffers, page_size=PAGE, dtype=dtype, device=CPU, **shape)
    return MHATokenToKVPoolHost(info, 2, 0, PAGE, layout, pin_memory=False, **SIZES)


def mla(layout="page_first"):
    info = infos.MLABufferInfo(
        buffers=tuple(torch.zeros(TOKENS, 1, 24, dtype=torch.bfloat16) for _ in range(LAYERS)),
        data_ptrs=torch.zeros(LAYERS, dtype=torch.uint64),
        layer_indices=tuple(range(LAYERS)),
        device_layer_num=LAYERS,
        page_size=PAGE,
        kv_lora_rank=16,
        qk_rope_head_dim=8,
        kv_cache_dim=24,
        dtype=torch.bfloat16,
        device=CPU,
    )
    return MLATokenToKVPoolHost(
        info, 2, 0, PAGE, layout, pin_memory=False, target_layer_num=LAYERS, **SIZES
    )


def mamba(side_states=0):
    """With side states, SGLang cannot tell where a page lies."""
    info = infos.MambaStateBufferInfo(
        temporal=torch.zeros(LAYERS, 16, 2, 8, 8),
        conv=(torch.zeros(LAYERS, 16, 8, 4, dtype=torch.bfloat16),),
        extra_checkpoint_buffers=tuple(torch.zeros(16, 8) for _ in range(side_states)),
    )
    return MambaPoolHost(info, 2, 0, device_capacity=16, pin_memory=False, layout="page_first")


def slots(host, pages):
    return torch.cat([torch.arange(host.page_size) + page * host.page_size for page in pages])


def read(host, pages):
    flat = [host.get_data_page(page * host.page_size).view(torch.uint8) for page in pages]
    return torch.stack(flat)


def filled(host):
    """A pool whose first 16 pages have random bytes."""
    for page in range(16):
        flat = host.get_dummy_flat_data_page()
        flat.view(torch.uint8).random_()
        host.set_from_flat_data_page(page * host.page_size, flat)
    return host


@pytest.fixture
def attach(monkeypatch):
    """Makes a back end as SGLang's cache controller does."""

    def make(options, host, sides=None, model=None, **changes):
        # A server publishes these arguments, which takes most of SGLang.
        arguments = Model(**{"model_path": "org/model", **(model or {})})
        monkeypatch.setattr("farspan.serving.sglang.get_model", lambda: arguments)
        extra = {"backend_name": "farspan", "module_path": "farspan.serving.sglang"}
        extra |= {"class_name": "FarspanStorage", "interface_v1": 1, **options}
        fields = dict.fromkeys(["tp_rank", "pp_rank", "attn_cp_rank"], 0)
        fields |= dict.fromkeys(["tp_size", "pp_size", "attn_cp_size"], 2)
        fields |= {"is_mla_model": isinstance(host, MLATokenToKVPoolHost)}
        fields |= {"enable_storage_metrics": False, "is_page_first_layout": True}
        fields |= {"model_name": "org/model-dtype_bfloat16", "extra_config": extra, **changes}
        made = StorageBackendFactory.create_backend("dynamic", HiCacheStorageConfig(**fields), host)
        backend = stack.enter_context(closing(made))
        backend.register_mem_pool_host(host)
        for name, side in {PoolName.KV: host, **sides}.items() if sides else ():
            backend.register_mem_host_pool_v2(side, str(name))
        backend.on_host_pools_registered()
        return backend

    with ExitStack() as stack:
        yield make


def store(backend, keys=KEYS):
    return all(backend.batch_set_v1(keys, slots(backend.mem_pool_host, range(len(keys)))))


def transfer(name, host, pages):
    return PoolTransfer(name, slots(host, pages), keys=[KEYS[page] for page in pages])


def window(name, pages):
    return PoolTransfer(name, keys=KEYS[:pages], hit_policy=PoolHitPolicy.TRAILING_PAGES)


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        *((mha, name) for name in ("layer_first", "page_first", "page_first_direct", "page_head")),
        *((mla, name) for name in ("layer_first", "page_first", "page_first_direct")),
    ],
)
def test_pages_land_in_their_slots_and_nowhere_else(attach, options, kind, layout):
    source, target = filled(kind(layout)), filled(kind(layout))
    there, here = [9, 2, 3, 14, 0, 7], [5, 4, 11, 1, 15, 8, 12, 13]
    assert all(attach(options, source).batch_set_v1(KEYS[:6], slots(source, there)))
    expected = read(target, range(16))
    expected[here[:6]] = read(source, there)

    backend = attach(options, target)
    assert backend.batch_exists(KEYS) == 6
    assert backend.batch_exists([KEYS[0], KEYS[7], KEYS[1]]) == 1
    assert backend.batch_get_v1(KEYS, slots(target, here)) == [True] * 6 + [False] * 2
    known = [page for page in range(16) if page not in here[6:]]
    assert torch.equal(read(target, known), expected[known])


def test_the_copying_calls_work_without_interface_v1(attach, options):
    options = {**options, "interface_v1": 0}
    source = filled(mha("layer_first"))
    pages = [source.get_data_page(page * PAGE) for page in range(3)]
    first, second = attach(options, source), attach(options, mha("layer_first"))
    assert first.batch_set(KEYS[:2], pages[:2])
    assert first.set(KEYS[2], pages[2])
    assert second.batch_exists(KEYS) == 3
    assert [second.exists(KEYS[2]), second.exists(KEYS[3])] == [True, False]
    *got, missing = second.batch_get(KEYS[1:4], [torch.empty_like(page) for page in pages])
    assert missing is None
    got = torch.stack([second.get(KEYS[0]), *got]).view(torch.uint8)
    assert torch.equal(got, read(source, range(3)))


def test_another_layout_or_rank_finds_nothing(attach, options):
    assert store(attach(options, mha()))
    assert attach(options, mha(), dp_rank=1).batch_exists(KEYS) == len(KEYS)
    # Every one of these has pages of the same size.
    for host in (mha("layer_first"), mha(heads=4, width=8), mha(dtype=torch.float16)):
        assert attach(options, host).batch_exists(KEYS) == 0
    for field in ("tp_rank", "pp_rank", "attn_cp_rank", "tp_size", "pp_size", "attn_cp_size"):
        assert attach(options, mha(), **{field: 1}).batch_exists(KEYS) == 0, field
    assert attach(options, mha(), model_name="org/model-dtype_fp8").batch_exists(KEYS) == 0
    for field in ("model_path", "revision", "quantization"):
        assert attach(options, mha(), model={field: "another"}).batch_exists(KEYS) == 0, field
    assert attach({**options, "interface_v1": 0}, mha()).batch_exists(KEYS) == 0


def test_ranks_share_only_what_sglang_writes_once(attach, options):
    sides = {PoolName.SWA: mla(), PoolName.MAMBA: mamba(), PoolName.DRAFT: mha()}
    first, second = (attach(options, mla(), sides, tp_rank=rank) for rank in (0, 1))
    transfers = [transfer(name, host, [0]) for name, host in sides.items()]
    assert store(first)
    assert first.batch_set_v2(transfers) == {"swa": [True], "mamba": [True], "draft": [True]}
    assert second.batch_exists(KEYS) == len(KEYS)
    assert second.batch_get_v2(transfers) == {"swa": [True], "mamba": [False], "draft": [False]}


@pytest.mark.parametrize("side_states", [0, 1], ids=["in place", "copied"])
def test_side_pools_move_too(attach, options, side_states):
    source = {PoolName.SWA: filled(mha()), PoolName.MAMBA: filled(mamba(side_states))}
    target = {PoolName.SWA: mha(), PoolName.MAMBA: mamba(side_states)}
    written = [transfer(name, host, [5, 2]) for name, host in source.items()]
    attach(options, mha(), source).batch_set_v2(written)
    wanted = [transfer(name, host, [2, 3, 5]) for name, host in target.items()]
    outcome = attach(options, mha(), target).batch_get_v2(wanted)
    for name, host in target.items():
        assert outcome[name] == [True, False, True]
        assert torch.equal(read(host, [2, 5]), read(source[name], [2, 5]))


def test_a_prefix_is_restorable_where_every_pool_has_its_part(attach, options):
    sides = {PoolName.SWA: mha(), PoolName.MAMBA: mamba(), PoolName.INDEXER: mla()}
    backend = attach(options, mha(), sides)
    assert store(backend, KEYS[:7])
    kept = {"swa": [0, 2, 3, 5, 6, 7], "mamba": [0, 2, 3, 6, 7], "indexer": [0, 1, 2, 3, 4, 6]}
    backend.batch_set_v2([transfer(name, sides[name], pages) for name, pages in kept.items()])

    def restorable(*transfers):
        result = backend.batch_exists_v2(KEYS, list(transfers))
        assert result.kv_hit_pages == max(result.restorable_prefix_pages, default=0)
        return result.restorable_prefix_pages

    blocks = PoolTransfer("indexer", hit_policy=PoolHitPolicy.BLOCK_GROUPS, block_pages=2)
    assert restorable() == [1, 2, 3, 4, 5, 6, 7]
    assert restorable(window("mamba", 1)) == [1, 3, 4, 7]
    assert restorable(window("swa", 2)) == [1, 4, 7]
    assert restorable(PoolTransfer("indexer")) == [1, 2, 3, 4, 5]
    assert restorable(blocks) == [2, 4]
    assert restorable(window("mamba", 1), window("swa", 2), PoolTransfer("indexer")) == [1, 4]
    result = backend.batch_exists_v2(KEYS, [window("swa", 2), PoolTransfer("indexer")])
    assert result.extra_pool_hit_pages == {"kv": 7, "swa": 7, "indexer": 5}


def test_a_main_pool_without_bytes_has_hits_and_misses(attach, options):
    host = LogicalHostPool(TOKENS, PAGE)
    backend = attach(options, host)
    assert store(backend, KEYS[:2])
    assert backend.batch_exists(KEYS) == 2
    assert backend.batch_get_v1(KEYS[:3], slots(host, range(3))) == [True, True, False]


def test_a_wrong_call_is_a_miss(attach, options):
    host = mha()
    backend = attach(options, host)
    assert store(backend)
    assert backend.batch_get_v1(KEYS[:2], slots(host, [0])) == [False, False]
    assert backend.batch_get_v2([transfer("swa", host, [0])]) == {"swa": [False]}
    assert backend.batch_exists_v2(KEYS, [PoolTransfer("swa")]).kv_hit_pages == 0
    assert backend.batch_exists([]) == 0


def test_what_it_cannot_honour_is_refused(attach, options):
    with pytest.raises(farspan.InvalidArgumentError, match='"master_server_address"'):
        attach({**options, "master_server_address": "x"}, mha())
    with pytest.raises(farspan.UnsupportedError, match="unified key scheme"):
        attach(options, mha(), unified_suffixes=["a"])


def test_clearing_empties_it_for_every_client(attach, options, eventually):
    first, second = attach(options, mha()), attach(options, mha())
    assert store(first)
    first.clear()
    assert first.batch_exists(KEYS) == 0
    eventually(lambda: second.batch_exists(KEYS) == 0)
    eventually(lambda: store(second) and first.batch_exists(KEYS) == len(KEYS))


def test_an_outage_is_a_miss_until_it_ends(attach, outage, eventually):
    host, side = mha(), mamba()
    backend = attach(outage.options, host, {PoolName.MAMBA: side})
    everywhere, state = slots(host, range(len(KEYS))), transfer("mamba", side, [7])
    assert store(backend)
    assert backend.batch_set_v2([state]) == {"mamba": [True]}
    outage.begin()
    for hits in (
        lambda: backend.batch_exists_v2(KEYS, [window("mamba", 1)]).kv_hit_pages,
        lambda: backend.batch_exists(KEYS),
        lambda: sum(backend.batch_get_v1(KEYS, everywhere)),
        lambda: sum(backend.batch_get_v2([state])["mamba"]),
    ):
        start = time.monotonic()
        assert hits() == 0
        assert time.monotonic() - start < outage.patience
    outage.end()
    eventually(lambda: store(backend) and all(backend.batch_get_v1(KEYS, everywhere)))
