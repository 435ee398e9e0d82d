import ctypes
import mmap

import pytest
import torch
from farspan.torch._arena import Arena

MIB = 1 << 20


@pytest.mark.parametrize("planned", [8 * MIB, 9 * MIB])  # At least one ends within a huge page.
def test_no_huge_page_reaches_beyond_what_is_planned(planned):
    arena = Arena(16 * MIB, planned, torch.device("cpu"))
    arena.bytes[:planned].fill_(1)
    pages = ctypes.create_string_buffer(arena.size // mmap.PAGESIZE)
    start = ctypes.c_void_p(arena.bytes.data_ptr())
    assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(arena.size), pages) == 0
    assert sum(page & 1 for page in pages.raw) * mmap.PAGESIZE == planned
