"""Scans Arrow record batches where they lie in the pool, with no copy.

    python examples/arrow_scan.py farspan://HOST:PORT [--rows N] [--budget SIZE]

The region holds an Arrow IPC file. Arrow reads such a file in place, so the batches' columns point
into the mapping, and only the columns that a query touches are fetched. cuDF has the same layout:
`cudf.DataFrame.from_arrow` takes these batches to a GPU.
"""

import argparse

import farspan
import numpy
import pyarrow
import pyarrow.compute

BATCH_ROWS = 1 << 20
SCHEMA = pyarrow.schema([("store", "int32"), ("cents", "int64"), ("weight", "float64")])


class RegionWriter:
    """As much of a file as Arrow needs to write to a growing scratch region."""

    closed = False

    def __init__(self, region: farspan.Region) -> None:
        self.region, self.size = region, 0

    def write(self, data: bytes) -> None:
        self.region.grow(self.size + len(data))
        self.region.write(self.size, data)
        self.size += len(data)


def store_sales(region: farspan.Region, rows: int) -> None:
    with pyarrow.ipc.new_file(RegionWriter(region), SCHEMA) as writer:
        for first in range(0, rows, BATCH_ROWS):
            numbers = numpy.arange(first, min(first + BATCH_ROWS, rows))
            writer.write(pyarrow.record_batch([numbers % 100, numbers, numbers / 2], SCHEMA))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool")
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--budget", default="128MiB")
    options = parser.parse_args()

    with farspan.connect(options.pool) as pool, pool.create_scratch(0) as region:
        store_sales(region, options.rows)
        mapping = region.map(options.budget, mode="r")
        whole = pyarrow.py_buffer(mapping)
        table = pyarrow.ipc.open_file(whole)
        total, in_place = 0, True
        for index in range(table.num_record_batches):
            batch = table.get_batch(index)
            in_place &= 0 <= batch["cents"].buffers()[1].address - whole.address < whole.size
            chosen = batch["cents"].filter(pyarrow.compute.equal(batch["store"], 7))
            total += pyarrow.compute.sum(chosen, min_count=0).as_py()
        print(f"store 7 took {total} cents")
        print(f"the columns were {'read in place' if in_place else 'copied'}")
        print(f"fetched {mapping.stats().bytes_read >> 20} of {region.size >> 20} MiB")


if __name__ == "__main__":
    main()
