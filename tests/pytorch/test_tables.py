"""Embedding tables that stay on the nodes."""

import copy
import runpy
import sys
from pathlib import Path

import pytest
import torch
from farspan.torch import fetch, offload, report
from torch import nn
from torch.testing import assert_close

ROWS, WIDTH = 20_000, 32
TENTH = ROWS * WIDTH * 4 // 10


def twins(model, pool, device, budget=TENTH, **options):
    return copy.deepcopy(model).to(device), offload(model, pool, budget, device=device, **options)


def skewed(count, device="cpu"):
    """Four of five are among 200 rows, which lie all over the table."""
    hot = torch.randint(200, (count,)) * 97
    return torch.where(torch.rand(count) < 0.8, hot, torch.randint(ROWS, (count,))).to(device)


def ragged(device):
    return skewed(900, device), torch.tensor([0, 0, 1, 65, 65, 700, 900], device=device)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 97}, {"include_last_offset": True}])
def test_bags_match_the_local_model_cold_and_hot(pool, device, mode, options):
    local, far = twins(nn.EmbeddingBag(ROWS, WIDTH, mode=mode, **options), pool, device)
    with torch.inference_mode():
        for _ in range(6):
            indices, offsets = ragged(device)
            assert_close(far(indices, offsets), local(indices, offsets), rtol=1e-5, atol=1e-4)
        square = indices.view(30, 30).int()
        assert_close(far(square), local(square), rtol=1e-5, atol=1e-4)
        nothing = indices[:0], offsets[:2]
        assert torch.equal(far(*nothing), local(*nothing))
    seen = report(far)
    assert seen.rows_on_device > 0
    assert (seen.rows_on_nodes > 0, seen.rows_gathered > 0) == (mode != "max", mode == "max")
    assert seen.gathering == ({"weight": "nodes take no maximum"} if mode == "max" else {})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types_are_rounded_once(pool, device, dtype):
    exact = nn.EmbeddingBag(ROWS, WIDTH, mode="sum").to(dtype)
    far = offload(copy.deepcopy(exact), pool, TENTH, device=device)
    exact.to(device, torch.float64)
    for _ in range(4):
        indices, offsets = ragged(device)
        weights = torch.rand(900, device=device).to(dtype)
        expected = exact(indices, offsets, weights.double()).to(dtype)
        assert_close(far(indices, offsets, weights), expected, rtol=1e-2, atol=1e-3)
    assert (report(far).rows_on_nodes > 0) == (dtype != torch.float64)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("sparse", [False, True])
def test_gradients_match(pool, device, mode, sparse):
    bag = nn.EmbeddingBag(ROWS, WIDTH, mode=mode, sparse=sparse and mode != "max", padding_idx=0)
    indices, offsets = ragged(device)
    weights, slope = torch.rand(900, device=device), torch.randn(7, WIDTH, device=device)
    gradients = []
    for model in twins(bag, pool, device):
        own = weights.clone().requires_grad_() if mode == "sum" else None
        (model(indices, offsets, own) * slope).sum().backward()
        gradients.append((model.weight.grad.to_dense(), own if own is None else own.grad))
    assert_close(*gradients)


def test_the_hottest_rows_come_to_stay_and_follow_a_change_of_taste(pool, device):
    local, far = twins(nn.EmbeddingBag(ROWS, WIDTH, mode="sum"), pool, device)
    for shift in (0, 1234):
        for step in range(100):
            if step == 80:
                report(far, reset=True)
            bags = (skewed(2048, device).view(32, 64) + shift) % ROWS
            assert_close(far(bags), local(bags), rtol=1e-5, atol=1e-4)
        seen = report(far)
        assert seen.rows_on_device + seen.rows_on_nodes == 20 * 2048
        assert seen.rows_on_device > 0.7 * 20 * 2048
        assert seen.resident_bytes <= TENTH


def test_single_rows_come_from_the_device_and_see_a_change(pool, device):
    local, far = twins(nn.Embedding(ROWS, WIDTH), pool, device)
    with torch.no_grad():
        for step in range(8):
            if step == 5:
                assert report(far).rows_on_device > 1500
                for model in (local, far):
                    model.weight[97].copy_(torch.ones(WIDTH))
            indices = torch.cat([skewed(999, device), torch.tensor([97], device=device)]).view(
                4, -1
            )
            assert torch.equal(far(indices), local(indices))


def test_the_dense_part_stays_and_only_sums_travel(pool, device):
    model = nn.Sequential(nn.EmbeddingBag(ROWS, WIDTH), nn.Linear(WIDTH, 512), nn.Linear(512, 8))
    local, far = twins(model, pool, device)
    for step in range(6):
        if step == 5:
            report(far, reset=True)
        bags = torch.arange(step, ROWS, 100, device=device)[:32].view(2, 16)
        assert_close(far(bags), local(bags))
    assert report(far).bytes_read == 2 * WIDTH * 4


def test_an_operator_on_a_whole_table_takes_the_hot_rows_room(pool, device):
    tables = nn.ModuleList(nn.EmbeddingBag(ROWS, WIDTH) for _ in range(3))
    local, far = twins(tables, pool, device, 12 * TENTH)
    bags = skewed(640, device).view(10, 64)
    for _ in range(3):
        assert_close(far[0](bags), local[0](bags))
        assert_close(far[0](bags) @ far[1].weight.T, local[0](bags) @ local[1].weight.T)
    assert report(far).resident_bytes <= 12 * TENTH


def test_a_quantised_table_is_gathered_and_says_so(pool, device):
    far = offload(nn.EmbeddingBag(ROWS, 128), pool, TENTH, device=device, storage="int8")
    bags = skewed(640, device).view(10, 64)
    assert_close(far(bags), nn.functional.embedding_bag(bags, fetch(far.weight)))
    assert "rows of weight were fetched: it is quantised" in str(report(far))


def test_a_dead_node_changes_nothing(start_cluster, device):
    cluster = start_cluster(3)
    with cluster.connect() as pool:
        local, far = twins(nn.EmbeddingBag(ROWS, WIDTH), pool, device, "8KiB", redundancy="2+1")
        bags = torch.randint(ROWS, (10, 64), device=device)
        cluster.kill(2)
        assert_close(far(bags), local(bags))


def test_bad_indices_and_offsets_are_errors(pool, device):
    far = offload(nn.EmbeddingBag(ROWS, WIDTH), pool, TENTH, device=device)
    for wrong in (ROWS, -1):
        with pytest.raises(IndexError, match=f"index {wrong} is out of range"):
            far(torch.tensor([[0, wrong]], device=device))
    for offsets in ([1], [0, 3], [0, 2, 1]):
        with pytest.raises(ValueError, match="offsets must rise"):
            far(torch.tensor([4, 5], device=device), torch.tensor(offsets, device=device))


def test_the_recommendation_example_matches_the_local_model(monkeypatch, capsys):
    example = Path(__file__).parents[2] / "examples/recommend.py"
    monkeypatch.setattr(sys, "argv", [example, "--rows", "10000", "--batches", "6"])
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert "the tables take 10 times the budget" in printed
    assert "scores match the local model's" in printed
    assert " 0 added up on nodes" not in printed
    assert ", 0 fetched" in printed


def test_the_default_type_does_not_matter(pool, device):
    local, far = twins(nn.EmbeddingBag(ROWS, WIDTH), pool, device)
    batches = [ragged(device) for _ in range(4)]
    torch.set_default_dtype(torch.float64)
    try:
        for batch in batches:
            assert_close(far(*batch), local(*batch), rtol=1e-5, atol=1e-4)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("options", [{"mode": "mean"}, {"mode": "sum", "padding_idx": 97}])
def test_indices_after_the_last_offset_count_as_they_do_locally(pool, options):
    model = nn.EmbeddingBag(ROWS, WIDTH, include_last_offset=True, **options)
    local, far = twins(model, pool, "cpu")
    batch = torch.arange(90, 150), torch.tensor([0, 20, 40])
    assert_close(far(*batch), local(*batch))
