"""The back end of torch.distributed, under the real torchrun."""

import json
import subprocess
import sys
from pathlib import Path

import farspan.torch
import pytest
import torch
import torch.distributed as dist

HERE = Path(__file__).parent
ALONE = HERE.parents[1] / "scripts/alone"


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "3"]
    torchrun += ["--master-addr", "127.0.0.1", HERE / "distributed_job.py", folder]
    subprocess.run([ALONE, *torchrun] if ALONE.exists() else torchrun, check=True)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


@pytest.mark.parametrize("way", ["plain", "unused", "hook", "sparse", "zero", "fsdp", "compiled"])
def test_training_gives_gloos_losses(ranks, way):
    for rank in ranks:
        assert rank["farspan"][way] == pytest.approx(rank["gloo"][way], rel=1e-5)
        assert rank["farspan"][way][-1] < 0.9 * rank["farspan"][way][0]


def test_every_collective_gives_what_gloo_does(ranks):
    for rank in ranks:
        ours, theirs = (json.loads(rank[name]["collectives"]) for name in ("farspan", "gloo"))
        assert ours == theirs and len(ours) > 35
        assert "no ReduceOp.BXOR" in rank["farspan"]["refusal"]


def test_hooks_whose_callbacks_communicate_give_all_ranks_the_same_gradients(ranks):
    assert (
        ranks[0]["farspan"]["power"] == ranks[1]["farspan"]["power"] == ranks[2]["farspan"]["power"]
    )


def test_an_invitation_that_was_left_in_the_store_is_replaced():
    store = dist.HashStore()
    for _ in range(2):
        dist.init_process_group("farspan", store=store, rank=0, world_size=1)
        dist.barrier()
        dist.destroy_process_group()
        (key,) = [key for key in store.list_keys() if "farspan/" in key]
        farspan.join(rank=0, size=1, invitation=(spent := farspan.invite())).close()
        store.set(key, spent)


def test_it_can_take_the_host_and_leave_the_gpu_to_another(ranks):
    for rank in ranks:
        mixed = rank["cpu:farspan,cuda:gloo"]
        assert mixed["back ends"] == ["farspan", "gloo"]
        assert mixed["plain"] == rank["farspan"]["plain"]


def test_a_rank_that_takes_a_step_more_is_named_on_every_rank(ranks):
    for rank in ranks:
        text = "ranks 0, 2 called barrier(); rank 1 called all_reduce(20 float32, sum)"
        assert text in rank["farspan"]["mismatch"]


def test_one_rank_on_each_device(device):
    assert dist.Backend.default_device_backend_map["cpu"] == "gloo"
    dist.init_process_group("farspan", store=dist.HashStore(), rank=0, world_size=1)
    try:
        tensor = torch.arange(6.0, device=device).view(2, 3).T
        dist.all_gather(parts := [torch.empty_like(tensor)], tensor)
        (result,) = dist.all_reduce(parts[0], dist.ReduceOp.AVG, async_op=True).get_future().wait()
        assert torch.equal(result, tensor)
    finally:
        dist.destroy_process_group()
