"""Leaves the profiler's files of a job with two ranks, which ends before it has made a call."""

import ctypes

plugin = ctypes.CDLL("build/lib/libnccl-profiler-farspan.so")
_name, address = (ctypes.c_void_p * 2).in_dll(plugin, "ncclProfiler_v4")
init = ctypes.CFUNCTYPE(ctypes.c_int)(address)
for rank in range(2):
    context, mask = ctypes.byref(ctypes.c_void_p()), ctypes.byref(ctypes.c_int())
    assert init(context, mask, b"job", ctypes.c_uint64(1), 1, 2, rank, None) == 0
