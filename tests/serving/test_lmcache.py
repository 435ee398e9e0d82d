"""The native plug-in, behind LMCache's own factory and L2 adapter."""

import json
import select
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import farspan
import pytest
import torch
from farspan.serving.lmcache import FarspanConnector
from lmcache.cli.commands.bench.l2_adapter_bench.data import (
    make_memory_objects,
    make_object_keys,
    wait_eventfd,
)
from lmcache.v1.distributed.l2_adapters import create_l2_adapter
from lmcache.v1.distributed.l2_adapters.config import get_l2_adapter_config_class

SIZE = 96 * 1024
KEYS = make_object_keys(12)


def spec(options):
    return {
        "type": "native_plugin",
        "module_path": "farspan.serving.lmcache",
        "class_name": "FarspanConnector",
        "adapter_params": {"namespace": "test-bf16", **options},
    }


def content(key, size=SIZE):
    generator = torch.Generator().manual_seed(key.kv_rank)
    return torch.randint(256, (size,), dtype=torch.uint8, generator=generator)


class Server:
    """Calls an L2 adapter as LMCache's controllers do."""

    def __init__(self, options):
        config = get_l2_adapter_config_class("native_plugin").from_dict(spec(options))
        self.adapter = create_l2_adapter(config)
        self.close = self.adapter.close

    def store(self, keys):
        memory = torch.empty(len(keys) * SIZE, dtype=torch.uint8)
        objects = make_memory_objects(memory, len(keys), SIZE, 0)
        memory.copy_(torch.cat([content(key) for key in keys]))
        task = self.adapter.submit_store_task(keys, objects)
        assert wait_eventfd(self.adapter.get_store_event_fd())
        return self.adapter.pop_completed_store_tasks()[task].is_successful()

    def lookup(self, keys):
        task = self.adapter.submit_lookup_and_lock_task(keys, {})
        assert wait_eventfd(self.adapter.get_lookup_and_lock_event_fd())
        found = self.adapter.query_lookup_and_lock_result(task)
        return [found.test(index) for index in range(len(keys))]

    def load(self, keys, size=SIZE):
        memory = torch.empty(len(keys), size, dtype=torch.uint8)
        task = self.adapter.submit_load_task(keys, make_memory_objects(memory, len(keys), size, 0))
        assert wait_eventfd(self.adapter.get_load_event_fd())
        loaded = self.adapter.query_load_result(task)
        ok = [loaded.test(index) for index in range(len(keys))]
        for key, row, hit in zip(keys, memory, ok, strict=True):
            assert not hit or torch.equal(row, content(key))
        return ok


@pytest.fixture
def server_on():
    with ExitStack() as stack:
        yield lambda options: stack.enter_context(closing(Server(options)))


def test_lmcaches_own_benchmark_verifies_it(options, pool):
    command = [Path(sys.executable).with_name("lmcache"), "bench", "l2", "--no-skip-verify"]
    command += ["--l2-adapter", json.dumps(spec(options)), "--in-flight", "4", "--rounds", "2"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "All 128 keys data verified OK" in run.stdout
    assert len(pool.status().stores) == 1


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_a_second_server_finds_each_key_that_the_first_stored(server_on, options, transport):
    options = {**options, "transport": transport}
    assert server_on(options).store(KEYS[::2])
    second = server_on(options)
    assert second.lookup(KEYS) == second.load(KEYS) == [True, False] * 6
    assert second.store(KEYS)
    second.adapter.delete(KEYS[:3])
    assert second.lookup(KEYS) == [False] * 3 + [True] * 9


def test_another_layout_gets_no_bytes(server_on, options):
    server = server_on(options)
    assert server.store(KEYS)
    assert not any(server.load(KEYS, SIZE // 2) + server.load(KEYS, SIZE * 2))
    assert not any(server_on({**options, "namespace": "test-fp16"}).lookup(KEYS))
    with pytest.raises(farspan.InvalidArgumentError, match='"namespace"'):
        server_on({**options, "namespace": None})


def test_a_key_that_is_too_long_fails_alone(server_on, options):
    server = server_on(options)
    keys = [*make_object_keys(1, "m" * 2000), *KEYS]
    assert not server.store(keys)
    assert server.lookup(keys) == server.load(keys) == [False] + [True] * len(KEYS)


def test_an_outage_is_a_miss_until_it_ends(server_on, outage, eventually):
    server = server_on(outage.options)
    assert server.store(KEYS)
    outage.begin()
    for call in (server.load, server.lookup):
        start = time.monotonic()
        assert not any(call(KEYS))
        assert time.monotonic() - start < outage.patience
    outage.end()
    eventually(lambda: server.store(KEYS) and all(server.load(KEYS)))


def test_without_a_pool_jobs_complete_through_the_descriptor(absence):
    absence.begin()
    with closing(FarspanConnector(namespace="test", **absence.options)) as connector:
        stored = connector.submit_batch_set(["a"], [memoryview(b"value")])
        found = connector.submit_batch_exists(["a", "b"])
        assert select.select([connector.event_fd()], [], [], 0)[0]
        assert connector.drain_completions() == [
            (stored, False, "1 of 1 keys were not stored", [False]),
            (found, True, "", [False, False]),
        ]
        assert not select.select([connector.event_fd()], [], [], 0)[0]
