"""Usage: workers.py KIND URL TOKEN_FILE

A tenant's program, which checks every byte that it reads. It prints a line after each round, ends
when its standard input does, and exits with 1 at any error or wrong byte.
"""

import gc
import itertools
import os
import select
import sys

import farspan
import numpy as np

MIB = 1 << 20


def model(pool):
    import farspan.torch
    import torch

    def make():
        torch.manual_seed(0)
        return torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(8)]).eval()

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    local = make()
    while True:
        far = farspan.torch.offload(make(), pool, budget="12MiB", redundancy="2+1")
        for _ in range(150):
            batch = torch.randn(2, 1024)
            assert torch.equal(far(batch), local(batch))
            yield
        del far
        gc.collect()


def store(pool):
    def value_of(number):
        dice = np.random.default_rng(number)
        return dice.bytes(int(2 ** dice.uniform(3, 19)))

    dice = np.random.default_rng(1)
    kv = pool.store("kv", copies=2, key=bytes(range(32)))
    hits = 0
    for newest in itertools.count(0, 8):
        # A put may fail while a node is away, and any value may have been evicted.
        numbers = range(newest, newest + 8)
        kv.put_batch(map(str, numbers), map(value_of, numbers)).result()
        numbers = dice.integers(max(newest - 1500, 0), newest + 8, 16).tolist()
        wanted = [value_of(number) for number in numbers]
        buffers = [bytearray(len(value)) for value in wanted]
        found = kv.get_batch(map(str, numbers), buffers).result().ok
        for buffer, value, is_hit in zip(buffers, wanted, found, strict=True):
            assert not is_hit or buffer == value
        hits += sum(found)
        assert hits >= newest // 8, "it hardly ever hits"
        yield


def mapping(pool):
    dice = np.random.default_rng(2)
    shadow = np.zeros(32 * MIB, "uint8")
    region = pool.create("mapped", shadow.size, redundancy="2x", key=os.urandom(32))
    while True:
        with region.map(budget="6MiB") as mapped:
            far = np.frombuffer(mapped, "uint8")
            for _ in range(100):
                for start in dice.integers(shadow.size, size=8).tolist():
                    part = slice(start, start + int(2 ** dice.uniform(0, 20)))
                    assert np.array_equal(far[part], shadow[part])
                    far[part] = shadow[part] = dice.integers(
                        256, size=len(far[part]), dtype="uint8"
                    )
                yield
            del far
        assert region.read(0, shadow.size) == shadow.tobytes()


if __name__ == "__main__":
    kind, url, token_file = sys.argv[1:]
    transport = "shm" if kind == "model" else "tcp"
    with farspan.connect(url, token_file=token_file, transport=transport, timeout=60) as connected:
        for _ in {"model": model, "store": store, "mapping": mapping}[kind](connected):
            print(flush=True)
            if select.select([sys.stdin], [], [], 0.1)[0]:
                break
