import ctypes
import mmap

import pytest
import torch
from farspan.torch import offload
from farspan.torch._arena import Arena

MIB = 1 << 20


def resident_bytes(arena):
    pages = ctypes.create_string_buffer(-(-arena.size // mmap.PAGESIZE))
    start = ctypes.c_void_p(arena.bytes.data_ptr())
    assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(arena.size), pages) == 0
    return sum(page & 1 for page in pages.raw) * mmap.PAGESIZE


@pytest.mark.parametrize("planned", [8 * MIB, 9 * MIB])  # At least one ends within a huge page.
def test_no_huge_page_reaches_beyond_what_is_planned(planned):
    arena = Arena(16 * MIB, planned, torch.device("cpu"))
    arena.bytes[:planned].fill_(1)
    assert resident_bytes(arena) == planned


def test_weights_that_are_in_each_others_way_leave_farspans_own_room_alone(pool):
    values = [torch.full((size, MIB // 4), float(size)) for size in (30, 50, 50)]
    first, second, third = offload(torch.nn.ParameterList(values), pool, 128 * MIB)
    with torch.no_grad():
        first.neg()
        second.neg()  # It lies in the middle, so the third fits on neither side.
        assert (second + third).eq(100).all()
    assert 100 * MIB <= resident_bytes(first.stored.pager._arena) <= 116 * MIB
