import array
import asyncio
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import farspan
import numpy as np
import pytest


def on_ranks(size, body, join=farspan.join, **settings):
    name = uuid.uuid4().hex

    def run(rank):
        with join(name, rank, size, **{"timeout": 60, **settings}) as group:
            return body(group)

    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(run, range(size)))


def test_every_collective_through_a_pool(pool):
    def body(group):
        rank, mine = group.rank, group.part(10)
        numbers = np.arange(10, dtype="float32")
        out, part = np.empty_like(numbers), np.empty_like(numbers[mine])
        group.all_reduce(numbers * rank, out=out)
        assert (out == numbers * 3).all()
        group.reduce(own := numbers + rank, 1, "max")
        assert (own == numbers + (2 if rank == 1 else rank)).all()
        group.broadcast(text := b"from two" if rank == 2 else bytearray(8), 2)
        assert text == b"from two"
        group.all_gather(numbers[mine], out)
        assert (out == numbers).all()
        group.reduce_scatter(numbers + rank, part, "average", algorithm="pat")
        assert (part == numbers[mine] + 1).all()
        group.all_to_all(swapped := np.arange(3) + 10 * rank, swapped)
        assert swapped.tolist() == [rank, 10 + rank, 20 + rank]
        group.all_to_all(np.full(3 * rank, rank), got := np.empty(3, int), [rank] * 3, range(3))
        assert got.tolist() == [1, 2, 2]
        whole = array.array("h", [9, 9, 9]) if rank == 0 else None
        group.gather(array.array("h", [-rank]), whole, 0)
        group.scatter(whole, back := array.array("h", [9]), 0)
        assert back[0] == -rank
        sending = group.send_async(np.array([1j * rank]), (rank + 1) % 3, tag=7)
        group.receive(turned := np.empty(1, complex), (rank - 1) % 3, tag=7)
        sending.result()
        assert turned[0] == 1j * ((rank - 1) % 3)
        group.barrier()
        return {(path.transport, path.reason) for path in group.paths()}

    assert on_ranks(3, body, pool.join) == [{("tcp", "it was asked for")}] * 3
    assert pool.list() == []


def test_futures_can_be_awaited_or_dropped():
    async def main(group):
        first, second = np.ones(300_000), np.ones(3, "float16")
        time.sleep(0.1 * group.rank)
        group.all_reduce_async(first)
        await group.all_reduce_async(second.view("uint8"), dtype="float16")
        return first[-1], second[-1]

    assert on_ranks(2, lambda group: asyncio.run(main(group))) == [(2, 2)] * 2


def test_a_mismatch_says_who_called_what():
    def body(group):
        with pytest.raises(farspan.MismatchError) as caught:
            group.all_reduce(np.ones(4, "float64" if group.rank == 1 else "int64"))
        return str(caught.value)

    for text in on_ranks(3, body):
        assert text.endswith(
            "ranks 0, 2 called all_reduce(4 int64, sum); rank 1 called all_reduce(4 float64, sum)"
        )


def test_an_invitation_and_the_models_reasons():
    choice, _ = on_ranks(
        2, lambda group: group.explain("all_reduce", "8B"), invitation=farspan.invite()
    )
    assert choice.algorithm == choice.estimates[0].algorithm == "direct"
    assert "among 2 ranks takes direct" in choice.reason


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda g: g.all_reduce(b"1234"), "read-only"),
        (lambda g: g.all_reduce(np.ones(4)[::2]), "not C-contiguous"),
        (lambda g: g.all_reduce(np.ones(4, complex)), "cannot reduce complex128"),
        (lambda g: g.all_reduce(np.ones(4, ">f4")), "cannot reduce >f4"),
        (lambda g: g.all_reduce(np.ones(4), out=np.ones(8, "f4")), "both float32 and float64"),
        (lambda g: g.all_reduce(np.ones(4), "mean"), '"mean" is none of sum, product'),
        (lambda g: g.all_reduce(np.ones(4), algorithm="fast"), "none of auto, direct"),
        (lambda g: g.all_reduce(np.ones(4), dtype="float8"), "none of float32"),
        (lambda g: g.broadcast([1, 2], 0), "neither the buffer protocol nor DLPack"),
        (lambda g: g.broadcast(np.ones(1), -1), "a rank is a whole number"),
        (lambda g: g.gather(np.ones(1), None, 0), "the output has 0 elements"),
        (lambda g: g.all_to_all(np.ones(1), np.ones(1), [1]), "receive_counts is a whole number"),
        (lambda g: g.barrier(timeout="1s"), "timeout is a number of seconds"),
        (lambda g: farspan.join(rank=0, size=1, speed=9), "is not a setting"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_group_working(call, cause):
    with farspan.join(rank=0, size=1) as group:
        with pytest.raises(farspan.InvalidArgumentError, match=cause):
            call(group)
        with pytest.raises(TypeError, match="no argument 'op'"):
            group.all_reduce(np.ones(1), op="sum")
        group.barrier()


@pytest.mark.parametrize(
    ("ending", "error", "text"),
    [
        ("print(); group.receive(bytearray(1), 0)", farspan.CancelledError, "rank 1 has cancelled"),
        ("print()", farspan.UnavailableError, r"rank 1 \(process .*\) has left the group"),
    ],
)
def test_ctrl_c_or_a_plain_exit_reaches_the_other_rank(start_python, ending, error, text):
    name = uuid.uuid4().hex
    child = start_python(f"import farspan; group = farspan.join({name!r}, 1, 2); {ending}")
    with farspan.join(name, 0, 2, timeout=60) as group:
        child.stdout.readline()
        if error is farspan.CancelledError:
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
        child.wait(30)
        with pytest.raises(error, match=text):
            group.barrier()


def test_a_join_that_met_ctrl_c_leaves_its_rank_free(start_python):
    name = uuid.uuid4().hex
    child = start_python(f"""
        import os, threading, farspan
        threading.Timer(0.3, os.kill, [os.getpid(), 2]).start()
        try:
            farspan.join({name!r}, 0, 2)
        except KeyboardInterrupt:
            print()
        farspan.join({name!r}, 0, 2).barrier()
    """)
    child.stdout.readline()
    with farspan.join(name, 1, 2, timeout=60) as group:
        group.barrier()


def test_a_forked_child_leaves_the_group_alone(start_python):
    child = start_python("""
        import os, farspan
        group = farspan.join(rank=0, size=1)
        if os.fork() == 0:
            try:
                group.barrier()
            except farspan.InvalidArgumentError as error:
                print(error)
        else:
            os.wait()
            group.barrier()
            print("fine")
    """)
    first, second = child.communicate()[0].splitlines()
    assert "belongs to the parent process" in first and second == "fine"
