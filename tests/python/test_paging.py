"""Caches and mappings."""

import gc
import signal
import threading

import farspan
import numpy
import pytest

WORDS = 4 << 20


@pytest.fixture
def region(pool):
    made = pool.create("numbers", WORDS * 4)
    made.write(0, numpy.arange(WORDS, dtype="uint32"))
    return made


def stored(region):
    return numpy.frombuffer(region.read(0, region.size), "uint32")


def test_a_pin_is_an_array_that_keeps_its_frames(region):
    with region.cache(budget="256KiB", page_bytes="64KiB", tiers={"host": "1MiB"}) as cache:
        kept = numpy.asarray(cache.pin(60_000, "128KiB", dtype="uint32"))
        with pytest.raises(farspan.NoSpaceError, match="raise the budget"):
            cache.pin(1 << 20, "128KiB")
        for offset in range(1 << 20, 2 << 20, 1 << 16):
            assert numpy.from_dlpack(cache.pin(offset, 8, dtype=numpy.uint32))[0] == offset // 4
        [tier] = cache.stats().tiers
        assert 0 < tier.used_bytes <= tier.budget == 1 << 20
    assert not kept.flags.writeable
    assert (kept == numpy.arange(15_000, 15_000 + (32 << 10))).all()


def test_a_write_counts_from_the_end_of_its_block_though_the_array_lives_on(region):
    cache = region.cache(budget="1MiB", mode="w", stable_addresses=True)
    with cache.pin(400, 40, mode="w", dtype="uint32") as pin:
        array = numpy.asarray(pin)
        array[:] = 7
    assert array.ctypes.data == cache.address + 400
    region.flush()
    assert stored(region)[99:111].tolist() == [99, *[7] * 10, 110]
    array[0] = 8
    region.close()
    assert stored(region.pool.open("numbers"))[100] == 8


def test_small_reads_hints_and_refusals(region):
    cache = region.cache(budget="4MiB")
    rows = numpy.zeros((3, 4), "uint32")
    cache.gather(zip([4000, 8 << 20, 40], rows, strict=True))
    assert rows[:, 0].tolist() == [1000, 2 << 20, 10]
    cache.hint("will_need", 0, "1MiB")
    cache.read_into(80, rows[0])
    assert (rows[0, 0], cache.stats().bytes_direct, cache.address) == (20, 48, None)
    for call, text in [
        (lambda: cache.hint("soon", 0, 1), "will_need"),
        (lambda: cache.pin(0, 3, dtype="uint32"), "no whole number"),
        (lambda: cache.pin(0, 4, mode="w"), "reading only"),
        (lambda: region.cache(tiers=["host"]), "a dict like"),
        (lambda: region.map("1MiB"), "too small"),
    ]:
        with pytest.raises(farspan.InvalidArgumentError, match=text):
            call()


def test_a_signal_ends_the_wait_for_a_pin(cluster, region):
    cache = region.cache(budget="1MiB")
    for index in range(2):
        cluster.freeze(index)
    with pytest.raises(farspan.TimedOutError):
        cache.pin(0, 1, timeout=0.2)
    main = threading.get_ident()
    threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        cache.pin(1 << 20, 1)
    for index in range(2):
        cluster.resume(index)
    assert bytes(cache.pin(4, 1)) == b"\1"


def test_numpy_computes_on_a_mapping_that_outlives_its_pool(cluster):
    with cluster.connect() as pool:
        region = pool.create("numbers", WORDS * 4)
        array = numpy.frombuffer(region.map(budget="4MiB"), dtype="uint32")
        array[:] = numpy.arange(WORDS)
    array += 1
    assert array.sum() == WORDS * (WORDS + 1) // 2
    del array
    gc.collect()
    with cluster.connect() as pool, pool.open("numbers").map("4MiB") as mapping:
        array = numpy.frombuffer(mapping, "uint32")
        assert len(mapping) == WORDS * 4 and not array.flags.writeable
        assert (array == numpy.arange(1, WORDS + 1)).all()
        assert mapping.stats().resident_bytes <= 4 << 20 < mapping.stats().bytes_read
    assert array[5] == 6
    with pytest.raises(BufferError, match="closed"):
        memoryview(mapping)


def test_changes_are_stored_when_the_program_ends(cluster, region, start_python):
    region.close()
    code = """
        import ctypes, farspan, sys
        region = farspan.connect(sys.argv[1]).open("numbers", mode="w")
        view, cache = memoryview(region.map()), region.cache(mode="w")
        pinned = memoryview(cache.pin(1 << 20, 1, mode="w"))
        view[0] = pinned[0] = 9
        for each in (view, pinned, cache):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
    """
    assert start_python(code, cluster.url).wait() == 0
    assert stored(region.pool.open("numbers"))[[0, 1 << 18]].tolist() == [9, (1 << 18) + 9]
