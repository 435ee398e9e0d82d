import asyncio
import multiprocessing
import os
import pickle
import select
import signal
import threading

import farspan
import numpy
import pytest


def test_a_value_comes_back_and_none_is_a_miss(any_pool):
    store = any_pool.store("kv")
    value = numpy.arange(100_000, dtype="float32")
    assert store.get("k") is None
    assert store.put("k", value) is True
    assert store.put(b"k", b"another") is False
    assert store.get("k") == value.tobytes()
    head, tail = numpy.empty(3, "float32"), numpy.empty(99_997, "float32")
    assert store.get_into("k", [head, tail])
    assert (tail == value[3:]).all()
    assert store.get_into("k", {40: head})
    assert head.tolist() == [10, 11, 12]
    assert store.exists("k") and store.pin("k", 1.5) and store.remove("k")
    assert not (store.exists("k") or store.pin("k", 1) or store.get_into("k", head))


def test_each_key_of_a_batch_has_its_own_status(pool):
    store = pool.store("kv")
    keys = ["a", 5, "b", "\ud800", "x" * 2000, "c", "d"]
    put = store.put_batch(keys, [b"1", b"2", None, b"3", b"4", [b"5", b"6"], b""]).result()
    assert put.ok == [True, False, False, False, False, True, False]
    assert sorted(put.errors) == [1, 2, 3, 4, 6]
    assert all(isinstance(error, farspan.InvalidArgumentError) for error in put.errors.values())
    assert 'not "5"' in str(put.errors[1]) and 'key "b"' in str(put.errors[2])

    buffers = [bytearray(1), bytearray(1), bytearray(3), b"12", {-1: bytearray(1)}]
    got = store.get_batch(["a", "b", "c", "c", "c"], buffers).result()
    assert got.statuses == ["hit", "miss", "failed", "failed", "failed"]
    assert (got.leading_hits, got.sizes[:3], buffers[0]) == (1, [1, 0, 2], b"1")
    with pytest.raises(farspan.InvalidArgumentError, match="has 2 bytes, and the buffer 3"):
        got.check()
    with pytest.raises(farspan.InvalidArgumentError, match="2 keys, and buffers for 1"):
        store.put_batch(["a", "b"], [b"1"])
    with pytest.raises(farspan.InvalidArgumentError, match="keys are a list"):
        store.exists_batch("ab")


def test_a_batch_is_awaited_notifies_and_outlives_its_handle(pool):
    store = pool.store("kv")
    store.put_batch(["dropped"], [bytes(8 << 20)])

    async def look():
        return await store.exists_batch(["dropped", "absent", "dropped"])

    assert asyncio.run(look()).leading_hits == 1
    notifier = farspan.Notifier()
    batch = store.get_batch(["dropped"], [bytearray(8 << 20)])
    batch.notify(notifier, 7)
    assert select.select([notifier], [], [], 20)[0]
    assert notifier.take() == [7] and batch.done()


def test_a_frozen_node_ends_in_errors_by_the_timeout(start_cluster):
    cluster = start_cluster(1)
    store = cluster.connect().store("kv")
    cluster.freeze(0)
    with pytest.raises(farspan.TimedOutError, match='key "k"'):
        store.get("k", timeout=0.1)
    batch = store.put_batch(["k"], [bytes(1 << 20)])
    with pytest.raises(farspan.TimedOutError, match="goes on"):
        batch.result(0.1)
    batch.cancel()
    assert isinstance(batch.result().errors[0], farspan.CancelledError)


def test_a_store_keeps_its_fingerprint_and_goes_to_other_processes(pool, eventually):
    store = pool.store("kv", fingerprint="fp16", copies=2)
    with pytest.raises(farspan.InvalidArgumentError, match="fingerprint"):
        pool.store("kv")
    child = multiprocessing.get_context("fork").Process(target=store.put, args=("k", b"v"))
    child.start()
    child.join()
    assert pickle.loads(pickle.dumps(store)).get("k") == b"v"
    assert pool.status().stores == [
        farspan.StoreInfo(name="kv", fingerprint="fp16", copies=2, label="")
    ]
    eventually(lambda: [node.store_keys for node in pool.status().nodes] == [1, 1])
    pool.remove_store("kv")
    for handle in (store, pickle.loads(pickle.dumps(store))):
        with pytest.raises(farspan.LostError):
            handle.get("k")
    with pytest.raises(farspan.NotFoundError):
        pool.store("kv", create=False)
    pool.close()
    with pytest.raises(farspan.InvalidArgumentError, match="closed"):
        store.get("k")


def test_ctrl_c_ends_the_wait_for_a_put_that_is_then_dropped(start_cluster):
    cluster = start_cluster(1)
    store = cluster.connect().store("kv")
    cluster.freeze(0)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        store.put_batch(["k"], [b"v"], timeout=3600).result()


def test_statistics_count_what_a_connection_did(pool):
    region, store = pool.create("r", "1MiB"), pool.store("kv")
    region.write(0, bytes(8192))
    region.read(0, 4096)
    store.put("k", b"value")
    assert store.get_into("k", bytearray(5))
    assert not store.get_into("absent", bytearray(5))
    stats = pool.stats()
    assert (stats.writes.count, stats.writes.bytes, stats.reads.bytes) == (1, 8192, 4096)
    assert (stats.puts.bytes, stats.gets.count, stats.hits, stats.misses) == (5, 2, 1, 1)
    assert 0 < stats.writes.longest_seconds < stats.elapsed_seconds
