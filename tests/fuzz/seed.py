"""Usage: seed.py FOLDER. Fills it with a small input of each kind, for the fuzzer to start from."""

import functools
import shutil
import struct
import sys
from pathlib import Path

import machines as made


def checked(part):
    digest = functools.reduce(lambda h, byte: (h ^ byte) * 16777619 % 2**32, part, 2166136261)
    return part + struct.pack("<I", digest)


def call_log(rank, function):
    """Of the NCCL profiler: one of two ranks, which waits in a collective and a message."""
    fixed = (b"\x89FSCALL", 1, 6, 7, rank, 10**12, 200, rank, 2, 400, b"gpu-0", b"", rank, 16)
    log = checked(struct.pack("<8sIIQQqqIII64s56sII", *fixed))
    log += struct.pack("<QQQqqIIQ", 2, 1, 0, 900, 100, 0, 0, 0)
    for serial, called in enumerate([function, 6 + rank], 1):
        log += checked(struct.pack("<QQQIBBBx", serial, 1, 8, 1 - rank, called, 7, 0))
        log += struct.pack("<HH", 2, 1)
    return log


def call_folder(*logs):
    pieces = [piece for log in logs for piece in (b"log", log)]
    return b"\x89FSPACK\0" + b"".join(struct.pack("<Q", len(piece)) + piece for piece in pieces)


SEEDS = [
    call_folder(call_log(0, 4), call_log(1, 4)),
    call_folder(call_log(0, 4), call_log(1, 2)),
    made.two_bridges(),
    made.board(18, 3).encode("utf-16"),
    made.PREFIXES["mpirun"](made.ENCODINGS["mangled colours"](made.board(4, 2))),
    made.board(12, 2)
    + made.access(2, "OK")
    + made.gpu_list("NVIDIA A100", 2, lambda gpu: made.links(3, 1)),
    made.gpu_list("NVIDIA H100", 2, lambda gpu: made.instances(gpu, "3g.40gb", "1c.2g.20gb")),
    made.Server([["gpu", "nic"], ["gpu"]], [["gpu", "nvme"]]).xml,
    made.nccl_table(300, ranks=2) + made.board(18, 2),
    made.nccl_table(9, ranks=4, hosts=2, redop="none", parts=4),
    made.nccl_log("Using network Socket", "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct")
    + made.board(2, 2),
    made.nccl_log(
        "NET/IB : name=mlx5_0 speed=100000", "WARN Got completion with error 12,", nodes=2
    ),
]

folder = Path(sys.argv[1])
shutil.copytree(made.FILES, folder, dirs_exist_ok=True)
for number, seed in enumerate(SEEDS):
    (folder / f"seed-{number}").write_bytes(seed if isinstance(seed, bytes) else seed.encode())
