import ctypes
import multiprocessing
import operator
import pickle
import time

import farspan
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")


def in_forked_child(call):
    """Returns what `call` returns or raises there."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send(call())
        except farspan.Error as error:
            theirs.send(error)

    child = context.Process(target=run)
    child.start()
    child.join()
    assert child.exitcode == 0
    return ours.recv()


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_a_forked_child_reads_by_itself_and_leaves_the_parent_alone(cluster, transport):
    pool = cluster.connect(transport)
    region, scratch = pool.create("r", "4MiB"), pool.create_scratch(10)
    region.write(0, b"parent")
    stream, future = region.stream(mode="w", budget="1MiB"), scratch.write_async(0, b"s")
    assert in_forked_child(lambda: region.read(0, 6)) == b"parent"
    assert in_forked_child(lambda: pool.create("own", 1).name) == "own"
    assert "reading only" in str(in_forked_child(lambda: region.write(0, b"child")))
    assert "publish it first" in str(in_forked_child(lambda: scratch.read(0, 1)))
    assert "parent process" in str(in_forked_child(lambda: next(stream)))
    assert in_forked_child(pool.close) is None
    future.result()
    assert bytes(next(stream))[:6] == b"parent"
    region.write(0, b"still")
    assert scratch.read(0, 1) == b"s"


def test_handles_travel_to_a_spawned_process(pool):
    region = pool.create("r", 10)
    region.write(0, b"abc")
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        assert workers.apply(operator.methodcaller("read", 0, 3), [region]) == b"abc"
    with pytest.raises(farspan.InvalidArgumentError, match="publish it first"):
        pickle.dumps(pool.create_scratch(1))


def test_a_handle_never_opens_another_region_of_its_name(pool):
    sent = pickle.dumps(pool.create("r", 10))
    pool.remove("r")
    pool.create("r", 10)
    with pytest.raises(farspan.LostError, match="another has its name"):
        pickle.loads(sent).read(0, 1)


def test_an_embedded_pool_says_that_it_is_private():
    region = farspan.connect("embedded", embedded_memory="8MiB").create("r", 1)
    assert "farspan serve" in str(in_forked_child(lambda: region.read(0, 1)))
    assert region.read(0, 1) == b"\0"


def test_a_client_gives_its_spare_buffers_back():
    class Heap(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in [*"abcd", "mapped", *"fg", "used", *"ij"]]

    def heap_bytes():
        ask = ctypes.CDLL(None).mallinfo2
        ask.restype = Heap
        return ask().mapped + ask().used

    with farspan.connect("embedded", embedded_memory="128MiB") as pool:
        region, data = pool.create("r", "32MiB", key=bytes(32)), bytes(32 << 20)
        region.write(0, data)
        busy, limit = heap_bytes(), time.monotonic() + 30
        while heap_bytes() > busy - (1 << 20):
            assert time.monotonic() < limit
            time.sleep(0.1)
