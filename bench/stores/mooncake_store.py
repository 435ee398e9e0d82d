"""Mooncake Store's processes, for an interpreter that has its package.

mooncake_store.py master FLAG...
mooncake_store.py server MASTER_PORT PORT SEGMENT_BYTES
mooncake_store.py client MASTER_PORT PORT BRIDGE
"""

import ctypes
import importlib
import importlib.metadata
import os
import signal
import sys
import threading
from typing import Any, NoReturn

_DISTRIBUTION = "mooncake-transfer-engine-non-cuda"
_GET, _PUT, _EXISTS, _REMOVE = range(4)


class _Job(ctypes.Structure):
    _fields_ = (
        ("verb", ctypes.c_int),
        ("keys", ctypes.c_char_p),
        ("values", ctypes.c_void_p),
        ("value_bytes", ctypes.c_size_t),
    )


def _fail(message: str) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(1)


def _open(master_port: str, port: str, segment_bytes: int) -> Any:
    store = importlib.import_module("mooncake.store").MooncakeDistributedStore()
    own, master = f"127.0.0.1:{port}", f"127.0.0.1:{master_port}"
    if status := store.setup(own, "P2PHANDSHAKE", segment_bytes, 0, "tcp", "", master):
        _fail(f"setup failed with {status}")
    return store


def _carry_out(store: Any, job: _Job) -> None:
    keys, size = job.keys.decode().split(), job.value_bytes
    places = list(range(job.values, job.values + len(keys) * size, size))
    if job.verb == _GET:
        results, expected = store.batch_get_into(keys, places, [size] * len(keys)), size
    elif job.verb == _PUT:
        results, expected = store.batch_put_from(keys, places, [size] * len(keys)), 0
    elif job.verb == _EXISTS:
        results, expected = store.batch_is_exist(keys), 1
    else:
        results, expected = store.batch_remove(keys, force=True), 0
    if results != [expected] * len(keys):
        _fail(f"Mooncake answered {sorted(set(results))} in place of {expected}")


def _client(store: Any, library: str) -> NoReturn:
    bridge = ctypes.CDLL(library)
    bridge.bridge_open.restype = ctypes.c_void_p
    bridge.bridge_next.restype = ctypes.POINTER(_Job)
    version = f"Mooncake {importlib.metadata.version(_DISTRIBUTION)}".encode()
    arena, arena_bytes, slots = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_uint()
    outputs = map(ctypes.byref, (arena, arena_bytes, slots))
    handle = ctypes.c_void_p(bridge.bridge_open(version, *outputs))
    if status := store.register_buffer(arena.value, arena_bytes.value):
        _fail(f"register_buffer failed with {status}")

    def serve(slot: int) -> None:
        # Its calls spin, and would take half the core from the thread that moves their bytes.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        job = bridge.bridge_next(handle, slot, False)
        while True:
            _carry_out(store, job.contents)
            job = bridge.bridge_next(handle, slot, True)

    threading.excepthook = lambda failure: _fail(repr(failure.exc_value))
    for slot in range(slots.value):
        threading.Thread(target=serve, args=(slot,), daemon=True).start()
    os._exit(bridge.bridge_take_turns(handle))


def main(role: str, *arguments: str) -> None:
    if role == "master":
        files = importlib.metadata.distribution(_DISTRIBUTION)
        program = str(files.locate_file("mooncake/mooncake_master"))
        os.execv(program, [program, *arguments])
    master_port, port, last = arguments
    store = _open(master_port, port, int(last) if role == "server" else 0)
    if role == "client":
        _client(store, last)
    print("ready to serve", flush=True)
    while True:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
