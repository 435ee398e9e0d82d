"""Loading files, to the host and through the driver double that `make test` builds."""

import os
import random
from pathlib import Path

import farspan
import numpy
import pytest

DOUBLE = Path(__file__).parents[2] / "build" / "cuda_double"
DATA = random.Random(1).randbytes(10_000)


@pytest.fixture
def path(tmp_path):
    file = tmp_path / os.fsdecode(b"not-utf8-\xff")
    file.write_bytes(DATA)
    return file


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [memoryview, OnlyDlpack])
def test_a_range_fills_a_buffer_on_the_host(path, wrap):
    array = numpy.zeros((10, 100), "int32")
    result = farspan.load_file(path, 3, wrap(array))
    assert result == farspan.LoadResult("read", "the buffer is on the host")
    assert array.tobytes() == DATA[3:4003]


def test_what_is_wrong_is_refused(path):
    for error, text, arguments, options in [
        (farspan.NotFoundError, "no such file", (f"{path}x", 0, bytearray(1)), {}),
        (farspan.InvalidArgumentError, "a folder", (path.parent, 0, bytearray(1)), {}),
        (farspan.InvalidArgumentError, "by its path", (3, 0, bytearray(1)), {}),
        (farspan.InvalidArgumentError, "read-only", (path, 0, b"x"), {}),
        (farspan.InvalidArgumentError, "is text", (path, 0, bytearray(1)), {"cufile": True}),
        (farspan.OutOfRangeError, "outside the file", (path, len(DATA), bytearray(1)), {}),
        (farspan.UnsupportedError, "on the host", (path, 0, bytearray(1)), {"cufile": "on"}),
        (farspan.TimedOutError, "deadline", (path, 0, bytearray(1)), {"timeout": 0}),
    ]:
        with pytest.raises(error, match=text):
            farspan.load_file(*arguments, **options)


PROGRAM = """
    import sys, farspan
    region = farspan.connect("embedded", embedded_memory="16MiB").create_scratch(4096)
    chunk = next(region.stream(device="cuda:0"))
    for offset, cufile in enumerate(["on", "off"]):
        print(farspan.load_file(sys.argv[1], offset, chunk, cufile=cufile).method)
        region.write(0, chunk)
        print(region.read(0, 4096).hex())
"""


def test_a_gpu_is_loaded_either_way(start_python, monkeypatch):
    assert (DOUBLE / "libcufile.so.0").exists(), "run this by make test-python"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(DOUBLE))
    # The temporary folder may not take O_DIRECT.
    file = DOUBLE / "libcuda.so.1"
    data = file.read_bytes()
    child = start_python(PROGRAM, file)
    expected = ["cufile", data[:4096].hex(), "staging", data[1:4097].hex()]
    assert child.communicate()[0].split() == expected
    assert child.returncode == 0
