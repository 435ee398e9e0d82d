"""Usage: torchrun --nproc-per-node 2 with_gloo.py TURNS SECONDS SIZE...

Times torch.distributed's all_reduce with the back ends farspan and gloo in alternating turns.
Prints a line of JSON for each size, with each turn's microseconds for a call.
"""

import json
import os
import sys
import time
from typing import Any

import farspan.torch  # noqa: F401
import torch
import torch.distributed as dist


def time_calls(tensor: torch.Tensor, group: dist.ProcessGroup, calls: int) -> float:
    """By the slower rank's clock."""
    tensor.zero_()
    dist.barrier(group)
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor, group=group)
    each = torch.tensor([(time.perf_counter() - start) * 1e6 / calls])
    dist.all_reduce(each, dist.ReduceOp.MAX, group)
    return each.item()


def main(turns: int, seconds: float, sizes: list[int]) -> None:
    if os.environ.get("BENCH_BINDS"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(os.environ["RANK"]) % len(cores)]})
    dist.init_process_group("gloo")
    groups: dict[str, Any] = {
        "farspan": dist.new_group(backend="farspan"),
        "peer": dist.new_group(backend="gloo"),
    }
    for size in sizes:
        tensor = torch.empty(size // 4)
        calls = {}
        for name, group in groups.items():
            dist.all_reduce(tensor.fill_(1), group=group)
            if not tensor.eq(dist.get_world_size()).all():
                sys.exit(f"{name}: a sum is wrong")
            calls[name] = max(round(seconds * 1e6 / time_calls(tensor, group, 3)), 2)
        times: dict[str, list[float]] = {name: [] for name in groups}
        for turn in range(turns):
            for name in sorted(groups, reverse=turn % 2 == 1):
                times[name].append(time_calls(tensor, groups[name], calls[name]))
        if dist.get_rank() == 0:
            print(json.dumps({"bytes": size, **times}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), [int(word) for word in sys.argv[3:]])
