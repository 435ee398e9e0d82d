import array
import ctypes
import gc
import mmap
import weakref

import farspan
import numpy as np
import pytest

DATA = bytes(range(256)) * 3


class OnlyDlpack:
    def __init__(self, values):
        self.values = values

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


@pytest.fixture
def region(pool):
    region = pool.create_scratch(len(DATA))
    region.write(0, DATA)
    return region


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(48),
        lambda: memoryview(bytearray(50))[2:],
        lambda: array.array("d", [0] * 6),
        ctypes.c_int32 * 12,
        lambda: mmap.mmap(-1, 48),
        lambda: np.zeros((2, 3, 2), np.float32),
        lambda: np.zeros((8, 6), np.uint16)[2:6],
        lambda: np.zeros(6, "datetime64[s]"),
        lambda: np.zeros(6, [("Offset", "i4"), ("b", "f4")]),
    ],
)
def test_the_buffer_protocol_is_filled_in_place(region, make):
    buffer = make()
    region.read_into(3, buffer)
    assert (buffer.tobytes() if isinstance(buffer, np.ndarray) else bytes(buffer)) == DATA[3:51]
    region.write(100, buffer)
    assert region.read(100, 48) == DATA[3:51]


@pytest.mark.parametrize("wrap", [OnlyDlpack, OldDlpack])
def test_dlpack_is_filled_in_place(region, wrap):
    values = np.zeros((5, 1, 4), np.int16)
    region.read_into(1, wrap(values[1:]))
    assert values.tobytes() == bytes(8) + DATA[1:33]


@pytest.mark.parametrize("wrap", [lambda values: values, OnlyDlpack])
class TestOddBuffers:
    @pytest.mark.parametrize("view", [lambda a: a[:, ::2], lambda a: a.T, lambda a: a[::-1]])
    def test_scattered_ones_are_refused(self, region, wrap, view):
        for call in (region.read_into, region.write):
            with pytest.raises(farspan.InvalidArgumentError, match="not C-contiguous"):
                call(0, wrap(view(np.zeros((4, 4)))))

    def test_read_only_ones_can_be_written_but_not_filled(self, region, wrap):
        values = np.frombuffer(b"abcd", np.uint8)
        with pytest.raises(farspan.InvalidArgumentError, match="read-only"):
            region.read_into(0, wrap(values))
        region.write(0, wrap(values))
        assert region.read(0, 5) == b"abcd\4"

    def test_empty_ones_and_single_numbers_work(self, region, wrap):
        region.write(len(DATA), wrap(np.zeros((0, 3))))
        region.read_into(0, wrap(np.zeros((3, 0))))
        number = np.zeros((), np.uint8)
        region.read_into(9, wrap(number))
        assert number == 9
        region.gather([])


@pytest.mark.parametrize(
    ("buffer", "words"),
    [
        ("text", "str.*neither the buffer protocol nor DLPack"),
        ([1, 2], "list"),
        (None, "NoneType"),
        (np.array([None, 1]), "Python objects"),
        (np.zeros(2, [("a", "O"), ("b", "i4")]), "Python objects"),
        (np.zeros(2, [("a", "O"), ("b", "datetime64[s]")]), "Python objects"),
        (OnlyDlpack(np.zeros(2, ">f4")), "byte order"),
    ],
)
def test_what_is_no_plain_memory_is_refused(region, buffer, words):
    with pytest.raises(farspan.InvalidArgumentError, match=words):
        region.read_into(0, buffer)


@pytest.mark.parametrize("wrap", [lambda values: values, OnlyDlpack])
def test_a_buffer_lives_exactly_as_long_as_its_transfer(start_cluster, wrap):
    cluster = start_cluster(1)
    region = cluster.connect().create_scratch("32MiB")
    values = np.full(32 << 20, 7, np.uint8)
    alive = weakref.ref(values)
    cluster.freeze(0)
    region.write_async(0, wrap(values))
    del values
    gc.collect()
    assert alive() is not None
    cluster.resume(0)
    region.flush()
    assert alive() is None
    assert region.read((32 << 20) - 2, 2) == b"\7\7"


def test_a_bytearray_cannot_move_under_a_transfer(start_cluster):
    cluster = start_cluster(1)
    region = cluster.connect().create_scratch(100)
    buffer = bytearray(b"untouched")
    cluster.freeze(0)
    future = region.read_into_async(0, buffer)
    with pytest.raises(BufferError):
        buffer.clear()
    del future
    cluster.resume(0)
    region.read(0, 1)
    buffer += b"!"
    assert buffer == b"untouched!"


def test_a_registration_holds_its_buffer_and_says_why_it_is_staged(pool):
    buffer = bytearray(len(DATA))
    region = pool.create_scratch(len(DATA))
    region.write(0, DATA)
    with pool.register_buffer(buffer) as registration:
        assert (registration.method, registration.reason) == ("staging", "the transport is tcp")
        region.read_into_async(0, buffer, priority="prefetch").result()
        with pytest.raises(BufferError):
            buffer.clear()
    assert buffer == DATA
    buffer.clear()
    assert pool.routes() == [] and pool.paths()[0].rails == ()
    with pytest.raises(farspan.InvalidArgumentError, match="empty"):
        pool.register_buffer(buffer)
    with pytest.raises(farspan.InvalidArgumentError, match="priority"):
        region.gather_async([], priority="soon")
