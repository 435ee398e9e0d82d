"""One rank of test_distributed.py's job. It runs each part with each back end, and leaves what
they gave in a folder."""

import json
import sys
import time
from datetime import timedelta

import farspan.torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel


class Net(nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        self.table = nn.EmbeddingBag(50, 32, sparse=sparse)
        self.body = nn.Sequential(
            nn.Linear(32, 300), nn.BatchNorm1d(300), nn.GELU(), nn.Linear(300, 300), nn.GELU()
        )
        self.heads = nn.ModuleList([nn.Linear(300, 5), nn.Linear(300, 5)])

    def forward(self, tokens, heads):
        hidden = self.body(self.table(tokens))
        return sum(self.heads[head](hidden) for head in heads)


def train(way):
    torch.manual_seed(0 if way == "fsdp" else dist.get_rank())
    model = Net(sparse=way == "sparse")
    if way == "fsdp":
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    else:
        model = DistributedDataParallel(
            model,
            bucket_cap_mb=25 if way == "compiled" else 0.05,
            find_unused_parameters=way == "unused",
        )
    if way == "hook":
        model.register_comm_hook(None, default_hooks.allreduce_hook)
    if way == "compiled":
        model = torch.compile(model, backend="eager")
    if way == "zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    tokens = torch.randint(50, (16, 4), generator=torch.Generator().manual_seed(dist.get_rank()))
    losses = []
    for step in range(20):
        heads = [(step + dist.get_rank()) % 3 // 2] if way == "unused" else [0, 1]
        loss = nn.functional.cross_entropy(model(tokens, heads), tokens[:, 0] % 5)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def collectives():
    rank, size = dist.get_rank(), dist.get_world_size()
    found = {}

    def own(*shape, dtype=torch.float32):
        return (torch.arange(torch.Size(shape).numel()).view(shape) % 7 + rank).to(dtype)

    for dtype in (torch.float64, torch.bfloat16, torch.float16, torch.int8, torch.bool):
        for op in ("SUM", "PRODUCT", "MIN", "MAX"):
            dist.all_reduce(tensor := own(4, dtype=dtype), getattr(dist.ReduceOp, op))
            found[f"{op} {dtype}"] = tensor
    dist.all_reduce(tensor := own(3, dtype=torch.complex64) * 1j)
    found["complex"] = torch.view_as_real(tensor).clone()
    dist.reduce(tensor, 0)
    found["complex at the root"] = None if rank else torch.view_as_real(tensor).clone()
    lists = found["coalesced"] = [[own(2), own(3)] for _ in range(size)]
    dist.all_gather_coalesced(lists, [own(2), own(3)])
    dist.all_reduce(found.setdefault("transposed", own(3, 2).T))
    dist.all_reduce(found.setdefault("empty", own(0)))
    dist.all_reduce(found.setdefault("scalar", torch.tensor(1.0 * rank)))
    dist.reduce(tensor := own(5), 1)
    found["reduce"] = tensor if rank == 1 else None
    dist.broadcast(found.setdefault("broadcast", own(2, 2)), 2)
    dist.all_gather(found.setdefault("all_gather", [own(2, 3) for _ in range(size)]), own(2, 3))
    dist.all_gather_single(found.setdefault("gather single", own(2 * size)), own(2))
    dist.reduce_scatter_single(found.setdefault("scatter single", own(2)), own(2 * size))
    dist.reduce_scatter(found.setdefault("reduce_scatter", own(2)), list(own(size, 2)))
    dist.all_to_all_single(found.setdefault("even", own(size, 2)), own(size, 2))
    rows = [1 + other for other in range(size)]
    tensor = found["splits"] = own(sum(rows), 2)
    dist.all_to_all_single(tensor, own(size * (1 + rank), 2), rows, [1 + rank] * size)
    dist.gather(own(2), found.setdefault("gather", None if rank else list(own(size, 2))), 0)
    dist.scatter(found.setdefault("scatter", own(2)), list(own(size, 2)) if rank == 1 else None, 1)
    passing = [
        dist.P2POp(dist.isend, own(300_000), (rank + 1) % size, tag=3),
        dist.P2POp(dist.irecv, tensor := torch.empty(300_000), (rank - 1) % size, tag=3),
    ]
    for work in dist.batch_isend_irecv(passing):
        work.wait()
    found["passed"] = tensor[-9:]
    dist.all_gather_object(found.setdefault("objects", [None] * size), {"rank": "x" * rank})
    found["functional"] = functional.all_reduce(own(3), "sum", dist.group.WORLD) + 0
    work = dist.all_reduce(found.setdefault("polled", own(9)), async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    found["future"] = dist.all_reduce(own(2), async_op=True).get_future().wait()
    pair = dist.new_group([1, 2])
    if rank != 0:
        dist.broadcast(found.setdefault("subgroup", own(2)), 2, pair)
    dist.barrier()
    return json.dumps(found, default=torch.Tensor.tolist)


def beyond_gloo():
    rank, size = dist.get_rank(), dist.get_world_size()
    uneven = [torch.empty(other) for other in range(size)]
    dist.all_gather(uneven, torch.full((rank,), 1.0 * rank))
    assert torch.cat(uneven).tolist() == [1, 2, 2]
    dist.reduce_scatter(part := torch.empty(rank), uneven, dist.ReduceOp.AVG)
    assert part.tolist() == [rank] * rank
    dist.all_to_all(uneven, [torch.full((rank,), 1.0 * other) for other in range(size)])
    assert torch.cat(uneven).tolist() == [rank] * 3
    strided = torch.ones(8)
    dist.all_reduce(strided[::2], async_op=True)
    dist.barrier()
    assert strided.tolist() == [3, 1] * 4
    try:
        dist.all_reduce(torch.ones(1, dtype=torch.int32), dist.ReduceOp.BXOR)
    except farspan.UnsupportedError as error:
        return str(error)


def power_sgd():
    """Its callbacks start collectives, and the equal layers make those look alike."""
    model = nn.Sequential(*[nn.Linear(64, 64) for _ in range(6)])
    model = DistributedDataParallel(model, bucket_cap_mb=0.01)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    torch.manual_seed(dist.get_rank())
    for _ in range(10):
        model.zero_grad()
        model(torch.randn(2, 64)).sum().backward()
    return [parameter.grad.sum().item() for parameter in model.parameters()]


def overlaps():
    """A backward pass gets past its first bucket while another rank has not begun."""
    model = nn.Sequential(*[nn.Linear(64, 64) for _ in range(3)])
    parallel = DistributedDataParallel(model, bucket_cap_mb=0.01)
    for _ in range(2):
        parallel(torch.ones(64)).sum().backward()
    loss = parallel(torch.ones(64)).sum()
    if dist.get_rank() == 0:
        model[0].weight.register_hook(lambda _: dist.send(torch.ones(1), 1))
    if dist.get_rank() == 1:
        (work := dist.irecv(torch.ones(1), 0)).wait(timedelta(seconds=20))
        assert work._source_rank() == 0
    loss.backward()


def mismatch():
    """One rank takes a step more than the others."""
    model = DistributedDataParallel(nn.Linear(4, 4))
    try:
        if dist.get_rank() == 1:
            model(torch.ones(4)).sum().backward()
        dist.barrier()
    except RuntimeError as error:
        return str(error)


if __name__ == "__main__":
    torch.set_num_threads(1)
    results = {}
    for backend in ("gloo", "farspan", "cpu:farspan,cuda:gloo"):
        dist.init_process_group(backend)
        ways = (
            ["plain"]
            if ":" in backend
            else ["plain", "unused", "hook", "sparse", "zero", "fsdp", "compiled"]
        )
        found = results[backend] = {way: train(way) for way in ways}
        if ":" in backend:
            found["back ends"] = [
                dist.group.WORLD._get_backend(torch.device(each)).name() for each in ("cpu", "cuda")
            ]
        else:
            found["collectives"] = collectives()
        if backend == "farspan":
            overlaps()
            found |= {"refusal": beyond_gloo(), "power": power_sgd(), "mismatch": mismatch()}
        if ":" in backend:
            # It has the name that another pair had before.
            dist.barrier(dist.new_group([0, 1]))
            # Closing does not wait for this.
            dist.irecv(torch.ones(1), (dist.get_rank() + 1) % 3)
        rank = dist.get_rank()
        dist.destroy_process_group()
    with open(f"{sys.argv[1]}/{rank}.json", "w") as file:
        json.dump(results, file)
