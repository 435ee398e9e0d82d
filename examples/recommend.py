"""Scores clicks with a recommendation model whose tables are ten times its budget.

The tables stay on the nodes, which add up each bag's rows. The device keeps the dense layers and
the hottest rows. Without --pool it starts two nodes of its own.
"""

import argparse
import copy
from contextlib import ExitStack

import farspan
import farspan.torch
import torch
from torch import Tensor, nn

TABLES, WIDTH, BAG, FEATURES = 4, 128, 64, 13


class Recommender(nn.Module):
    """Combines a bag from each table with some plain features, by their pairwise products."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, WIDTH) for _ in range(TABLES))
        self.bottom = nn.Sequential(nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, WIDTH))
        self.top = nn.Sequential(
            nn.Linear(WIDTH + (TABLES + 1) ** 2, 256), nn.ReLU(), nn.Linear(256, 1)
        )

    def forward(self, features: Tensor, bags: Tensor) -> Tensor:
        dense = self.bottom(features)
        pooled = [table(own) for table, own in zip(self.tables, bags, strict=True)]
        vectors = torch.stack([dense, *pooled], dim=1)
        products = (vectors @ vectors.transpose(1, 2)).flatten(1)
        return torch.sigmoid(self.top(torch.cat([dense, products], dim=1)))


def make_batch(rows: int, size: int) -> tuple[Tensor, Tensor]:
    """Items are popular by Zipf's law, and the popular ones lie all over the table."""
    ranks = (rows ** torch.rand(TABLES, size, BAG, dtype=torch.float64)).long()
    return torch.randn(size, FEATURES), ranks * 7919 % rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pool", help="farspan://HOST:PORT")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, default=200_000, help="of each table")
    parser.add_argument("--batches", type=int, default=50)
    arguments = parser.parse_args()

    local = Recommender(arguments.rows).eval()
    table_bytes = sum(each.nbytes for each in local.tables.parameters())
    budget = table_bytes // 10
    with ExitStack() as stack, torch.inference_mode():
        url = arguments.pool
        if url is None:
            memory = table_bytes + (64 << 20)
            url = stack.enter_context(farspan.serve(memory, listen="127.0.0.1:0")).url
            stack.enter_context(farspan.serve(memory, listen="127.0.0.1:0", join=url))
        pool = stack.enter_context(farspan.connect(url))
        model = farspan.torch.offload(copy.deepcopy(local), pool, budget, device=arguments.device)
        print(f"the tables take {table_bytes / budget:.0f} times the budget")

        largest = 0.0
        for _ in range(arguments.batches):
            features, bags = make_batch(arguments.rows, 128)
            scores = model(features.to(arguments.device), bags.to(arguments.device)).cpu()
            expected = local(features, bags)
            torch.testing.assert_close(scores, expected)
            largest = max(largest, float((scores - expected).abs().max()))
        print(f"its scores match the local model's, within {largest:.1e}")
        print(farspan.torch.report(model))


if __name__ == "__main__":
    main()
