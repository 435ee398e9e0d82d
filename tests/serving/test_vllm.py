"""The secondary tier, behind vLLM's own factories, tiering manager and shared host cache."""

import hashlib
import time
import uuid
from contextlib import ExitStack, closing
from dataclasses import replace

import farspan
import numpy
import pytest
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.config import validate_extra_config
from vllm.v1.kv_offload import config as configs
from vllm.v1.kv_offload.base import (
    LookupResult,
    ReqContext,
    ScheduleEndContext,
    StoreTrigger,
    make_offload_key,
)
from vllm.v1.kv_offload.factory import OffloadingSpecFactory

CHUNK = 64 * 1024
KEYS = [make_offload_key(hashlib.sha256(bytes([index])).digest(), 0) for index in range(12)]
MODEL = configs.OffloadingModelConfig(name="org/model", dtype="bfloat16")
GROUP = configs.OffloadingGroupConfig(tokens_per_block=16, layer_names=("a", "b"), group_id=0)
PARALLEL = configs.OffloadingParallelConfig(
    **dict.fromkeys(["world_size", "local_world_size", "data_parallel_size"], 1),
    **dict.fromkeys(["tp_size", "pp_size", "pcp_size", "dcp_size"], 1),
    rank=0,
    data_parallel_index=0,
    data_parallel_rank_local=None,
    is_parallelism_agnostic=False,
)


def content(key):
    return numpy.random.default_rng(list(key)).integers(256, size=CHUNK, dtype=numpy.uint8)


class Engine:
    """Calls the tiering manager as vLLM's scheduler does, and stands in for the GPU's copies."""

    def __init__(self, options, **changes):
        tier = {"type": "FarspanTier", "module_path": "farspan.serving.vllm", **options}
        config = configs.OffloadingConfig(
            groups=(GROUP,),
            worker_kv_bytes_per_block=CHUNK,
            enable_kv_cache_events=False,
            extra_config={
                "spec_name": "TieringOffloadingSpec",
                "cpu_bytes_to_use": 16 * CHUNK,
                "secondary_tiers": [tier],
            },
            engine_id=f"farspan-test-{uuid.uuid4()}",
            model=MODEL,
            cache=configs.OffloadingCacheConfig(tokens_per_hash=16, blocks_per_chunk=1),
            parallel=PARALLEL,
            kv_cache_layout="LBNHC",
        )
        config = replace(config, **changes)
        validate_extra_config(config)
        self.manager = OffloadingSpecFactory.create_spec(config).get_manager()
        self.close = self.manager.shutdown
        self.longest_step = 0.0

    def host(self):
        return numpy.asarray(self.manager.primary_tier.get_kv_memoryview()).view(numpy.uint8)

    def request(self):
        request = ReqContext(req_id=str(uuid.uuid4()))
        self.manager.on_new_request(request)
        return request

    def step(self):
        start = time.monotonic()
        with self.manager.lock:
            is_busy = self.manager.on_schedule_end(ScheduleEndContext((), (), ()))
        self.longest_step = max(self.longest_step, time.monotonic() - start)
        time.sleep(0.001)
        return is_busy

    def begin_store(self, keys, request):
        trigger = StoreTrigger.ON_COMPUTE
        plan = self.manager.prepare_store(keys, request, trigger=trigger)
        for key, chunk in zip(plan.keys_to_store, plan.store_spec.chunk_ids, strict=True):
            self.host()[chunk] = content(key)
        self.manager.complete_store(plan.keys_to_store, request, trigger=trigger)

    def store(self, keys):
        request = self.request()
        self.begin_store(keys, request)
        self.manager.on_request_finished(request)
        while self.step():
            pass

    def forget(self):
        """Empties the host cache, so that only the pool has anything."""
        self.manager.reset_cache()
        self.manager.on_reset_flushed()
        self.host()[:] = 0

    def lookup(self, keys, request):
        """The leading keys that some tier has."""
        while True:
            answers = [self.manager.lookup(key, request) for key in keys]
            if LookupResult.RETRY not in answers:
                return keys[: [*answers, LookupResult.MISS].index(LookupResult.MISS)]
            self.step()

    def load(self, keys, request=None):
        """How many leading keys reach the host cache. Their bytes must be right."""
        request = request or self.request()
        for _ in range(3):
            hits = self.lookup(keys, request)
            if all(self.manager.lookup(key, request) is LookupResult.HIT for key in hits):
                break
            assert self.manager.commit_hits(hits, request) is not None
            while self.step():
                pass
        else:
            pytest.fail("the request keeps loading what is not there")
        chunks = self.manager.prepare_load(hits, request).chunk_ids
        for key, chunk in zip(hits, chunks, strict=True):
            assert numpy.array_equal(self.host()[chunk], content(key))
        self.manager.complete_load(hits, request)
        self.manager.on_request_finished(request)
        return len(hits)


@pytest.fixture
def engine_on():
    with ExitStack() as stack:
        yield lambda *given, **changes: stack.enter_context(closing(Engine(*given, **changes)))


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_a_second_engine_loads_the_prefix_that_the_first_stored(engine_on, options, transport):
    options = {**options, "transport": transport}
    engine_on(options).store(KEYS[:9][::-1])
    replica = replace(PARALLEL, data_parallel_size=2, data_parallel_index=1)
    assert engine_on(options, parallel=replica).load(KEYS) == 9


def test_another_layout_finds_nothing(engine_on, options):
    engine_on(options).store(KEYS)
    for changes in (
        {"model": replace(MODEL, name="other/model")},
        {"model": replace(MODEL, dtype="float16")},
        {"kv_cache_layout": "LBHNC"},
        {"groups": (replace(GROUP, layer_names=("b", "a")),)},
        {"parallel": replace(PARALLEL, rank=1)},
        {
            "parallel": replace(PARALLEL, tp_size=2, world_size=2, local_world_size=2),
            "worker_kv_bytes_per_block": CHUNK // 2,
        },
    ):
        assert engine_on(options, **changes).load(KEYS) == 0, changes


def test_vllms_own_options_pass_and_unknown_ones_do_not(engine_on, options):
    engine_on({**options, "access_mode": "read", "locality": "LOCAL"}).store(KEYS)
    assert engine_on(options).load(KEYS) == 0
    with pytest.raises(farspan.InvalidArgumentError, match='"root_dir"'):
        engine_on({**options, "root_dir": "/"})


def test_a_chunk_that_went_after_its_lookup_ends_the_prefix(engine_on, options, pool):
    engine_on({**options, "store": "kv"}).store(KEYS)
    engine = engine_on({**options, "store": "kv"})
    request = engine.request()
    assert engine.lookup(KEYS, request) == KEYS
    [info] = pool.status().stores
    assert pool.store("kv", fingerprint=info.fingerprint).remove(KEYS[5])
    assert engine.load(KEYS, request) == 5


def test_a_preempted_request_finds_what_it_stored(engine_on, options):
    engine = engine_on(options)
    request = engine.request()
    assert engine.lookup(KEYS, request) == []
    engine.begin_store(KEYS, request)
    engine.forget()
    assert engine.load(KEYS, request) == len(KEYS)


def test_a_load_that_finds_no_room_is_a_miss(engine_on, options):
    engine_on(options).store(KEYS)
    engine = engine_on(options)
    request = engine.request()
    engine.manager.commit_hits(engine.lookup(KEYS, request), request)
    others = [make_offload_key(bytes([index]), 0) for index in range(16)]
    engine.manager.prepare_store(others, engine.request(), trigger=StoreTrigger.ON_COMPUTE)
    assert engine.step()
    assert not engine.step()
    assert engine.lookup(KEYS, request) == []


def test_an_outage_is_a_miss_and_never_holds_up_a_step(engine_on, outage, eventually):
    engine = engine_on(outage.options)
    engine.store(KEYS)
    engine.forget()
    request = engine.request()
    assert engine.lookup(KEYS, request) == KEYS
    outage.begin()
    for attempt in (lambda: engine.load(KEYS, request), lambda: engine.load(KEYS)):
        start = time.monotonic()
        assert attempt() == 0
        assert time.monotonic() - start < outage.patience
    engine.store(KEYS)
    assert engine.longest_step < outage.timeout / 2
    outage.end()

    def works():
        engine.forget()
        engine.store(KEYS)
        engine.forget()
        return engine.load(KEYS) == len(KEYS)

    eventually(works)


def test_shutdown_unmaps_the_host_cache_with_jobs_under_way(start_cluster):
    cluster = start_cluster(1)
    engine = Engine({"pool": cluster.url, "timeout": 30, "transport": "tcp"})
    cluster.freeze(0)
    engine.begin_store(KEYS, engine.request())
    assert engine.step()
    with open("/proc/self/maps") as maps:
        assert "farspan-test" in maps.read()
    start = time.monotonic()
    engine.close()
    assert time.monotonic() - start < 10
    with open("/proc/self/maps") as maps:
        assert "farspan-test" not in maps.read()
