import array

import farspan
import numpy as np
import pytest


@pytest.fixture
def region(pool):
    region = pool.create_scratch(8 + 1000 * 6 * 2)
    region.write(8, np.arange(6000).reshape(1000, 6).astype(np.float16) % 64)
    return region


def test_bags_are_added_up_on_the_nodes_or_here(region):
    table = np.frombuffer(region.read(8, 12_000), np.float16).reshape(1000, 6).astype(np.float32)
    indices, starts = np.array([999, 3, 3, 7]), array.array("q", [0, 3, 3])
    results = np.empty((3, 6), np.float32)
    options = {"offset": 8, "dtype": np.float16}

    report = region.lookup(results, indices, starts, pooling="mean", **options)
    assert report == farspan.LookupReport(4, 0, "")
    np.testing.assert_array_equal(results, [table[[999, 3, 3]].mean(0), np.zeros(6), table[7]])

    weights = np.array([1, 2, 3, 4], np.float32)
    report = region.lookup(results, indices, starts, weights=weights, on_nodes=False, **options)
    assert report == farspan.LookupReport(0, 4, "on_nodes is off")
    np.testing.assert_array_equal(results, [table[999] + 5 * table[3], np.zeros(6), 4 * table[7]])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"indices": np.array([1.0])}, "indices must be .* int64"),
        ({"indices": [1]}, "indices must be"),
        ({"starts": None}, "starts must be"),
        ({"results": np.empty((1, 6))}, "results must be .* float32"),
        ({"results": np.empty((1, 12), np.float32)[:, ::2]}, "results must be a contiguous"),
        ({"results": np.empty((1, 0), np.float32)}, "rows of 0 numbers"),
        ({"weights": np.empty(0, np.float32)}, "1 indices and 0 weights"),
        ({"dtype": "int8"}, 'not "int8"'),
        ({"pooling": "max"}, 'not "max"'),
        ({"indices": np.array([500])}, "index 500, at position 0, is outside the table's 500 rows"),
        ({"rows": 501}, "do not fit"),
    ],
)
def test_bad_arguments_are_named(region, change, words):
    good = {
        "results": np.empty((1, 6), np.float32),
        "indices": np.array([1]),
        "starts": np.array([0]),
    }
    with pytest.raises(farspan.Error, match=words):
        region.lookup(**good | change)
