import asyncio
import signal
import threading
import time

import farspan
import pytest


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(1)


def test_a_future_can_be_polled_waited_for_and_cancelled(cluster):
    region = cluster.connect().create_scratch(100)
    region.write(0, b"abc")
    buffer = bytearray(3)
    cluster.freeze(0)
    slow, doomed = region.read_into_async(0, buffer), region.read_into_async(0, bytearray(3))
    assert not slow.done() and not slow.wait(0.01) and slow.times() is None
    with pytest.raises(TimeoutError, match="goes on"):
        slow.result(0.01)
    doomed.cancel()
    with pytest.raises(farspan.CancelledError):
        doomed.result()
    with pytest.raises(farspan.TimedOutError):
        region.read(0, 1, timeout=0.05)
    resumed = time.monotonic()
    cluster.resume(0)
    slow.result()
    assert buffer == b"abc"
    assert slow.times()[0] < resumed < slow.times()[1] < time.monotonic()


def test_flush_reports_a_write_whose_future_was_dropped(cluster):
    region = cluster.connect().create_scratch(100)
    cluster.kill(0)
    region.write_async(0, b"abc")
    with pytest.raises(farspan.UnavailableError, match="cannot write"):
        region.flush()


@pytest.mark.parametrize(
    "wait",
    [
        lambda pool, region: region.read(0, 10),
        lambda pool, region: region.write(0, b"x"),
        lambda pool, region: pool.list(),
        lambda pool, region: next(region.stream()),
    ],
)
def test_other_threads_run_during_a_wait(cluster, wait):
    pool = cluster.connect(timeout=20)
    region = pool.create_scratch(100)
    cluster.freeze(0)
    # It ends only if this timer gets the interpreter's lock.
    threading.Timer(0.2, cluster.resume, [0]).start()
    wait(pool, region)
    assert region.read(1, 1) == b"\0"


def test_asyncio_runs_other_tasks_meanwhile(cluster):
    region = cluster.connect().create_scratch("1MiB")

    async def main():
        await asyncio.gather(*(region.write_async(i * 4096, bytes([i])) for i in range(100)))
        buffers = [bytearray(1) for _ in range(100)]
        cluster.freeze(0)
        doomed = region.read_into_async(0, bytearray(1))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(doomed, 0.05)
        assert doomed.done()
        with pytest.raises(farspan.TimedOutError):
            await region.read_into_async(0, bytearray(1), timeout=0.05)
        asyncio.get_running_loop().call_later(0.05, cluster.resume, 0)
        await asyncio.gather(*(region.read_into_async(i * 4096, b) for i, b in enumerate(buffers)))
        return b"".join(buffers)

    assert asyncio.run(main()) == asyncio.run(main()) == bytes(range(100))


@pytest.mark.parametrize(
    "wait",
    [
        "region.read(0, 10)",
        "region.read_into(0, bytearray(10))",
        "region.write(0, b'x')",
        "region.write_async(0, b'x').result()",
        "region.write_async(0, b'x'); region.flush()",
        "next(region.stream())",
        "pool.create('new', '1MiB')",
        "pool.status()",
        "farspan.connect(pool.url, timeout=200)",
    ],
)
def test_ctrl_c_ends_a_wait_for_a_frozen_node(cluster, start_python, eventually, wait):
    child = start_python(
        f"""
        import sys, farspan
        pool = farspan.connect(sys.argv[1], transport="tcp", timeout=200)
        region = pool.create("r", 100)
        print("ready"); input()
        try:
            print("waiting"); {wait}
        except KeyboardInterrupt:
            print("interrupted"); input()
        print(region.read(1, 1)); input()
        """,
        cluster.url,
    )
    assert child.stdout.readline() == "ready\n"
    cluster.freeze(0)
    print(file=child.stdin, flush=True)
    assert child.stdout.readline() == "waiting\n"
    time.sleep(0.2)
    child.send_signal(signal.SIGINT)
    assert child.stdout.readline() == "interrupted\n"
    cluster.resume(0)
    print(file=child.stdin, flush=True)
    assert child.stdout.readline() == "b'\\x00'\n"
    time.sleep(0.2)
    eventually(lambda: [each.name for each in cluster.connect().status().regions] == ["r"])


def test_ctrl_c_leaves_a_with_block_without_waiting_for_writes(cluster, start_python):
    child = start_python(
        """
        import sys, farspan
        pool = farspan.connect(sys.argv[1], timeout=200)
        with pool, pool.create("r", 100) as region, region.stream(mode="w") as stream:
            chunk = next(stream)
            print("ready"); input()
            region.write_async(0, b"x")
            raise KeyboardInterrupt
        """,
        cluster.url,
    )
    assert child.stdout.readline() == "ready\n"
    cluster.freeze(0)
    child.communicate("\n", timeout=100)
    assert child.returncode == -signal.SIGINT


def test_the_interpreter_exits_under_daemon_threads_that_wait(cluster, start_python):
    child = start_python(
        """
        import sys, threading, time, farspan
        pool = farspan.connect(sys.argv[1], transport="tcp")
        region = pool.create_scratch("1MiB")
        def spin(call):
            while True: call()
        for call in (lambda: region.read(0, 9999), pool.list, lambda: list(region.stream())):
            threading.Thread(target=spin, args=(call,), daemon=True).start()
        time.sleep(0.2)
        """,
        cluster.url,
    )
    assert child.wait() == 0
