"""How each store is started and configured. README.md gives the reasons."""

import pathlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from harness.cells import MIB
from harness.contenders import free_port, start_node, start_redis
from harness.process import BenchError
from harness.stores.rig import StoreRig, await_listener

_ROOT = pathlib.Path(__file__).resolve().parents[3]
_MOONCAKE_PYTHON = _ROOT / "build/venv/mooncake/bin/python"

# Ways to configure a store, by name. Each starts its servers and a client.
Variants = Mapping[str, Callable[[StoreRig], None]]


@dataclass(frozen=True)
class Contender:
    name: str
    variants: Variants
    # It only puts, into a full store that has to evict.
    full: bool = False
    # A whole turn would take it many seconds, so it gets a short one.
    slow: bool = False


def capacity(working_set: int) -> int:
    """Enough that no store evicts any of the working set."""
    return working_set * 5 // 4 + 128 * MIB


def farspan(rig: StoreRig) -> None:
    url = start_node(rig, capacity(rig.working_set))
    rig.start_client([rig.program("bench-store-farspan"), url])


def _mooncake(rig: StoreRig, slice_bytes: int, lanes: int, checksum: bool) -> None:
    if not _MOONCAKE_PYTHON.exists():
        raise BenchError(f"{_MOONCAKE_PYTHON} is missing; `make bench-store` installs it")
    env = {
        "MC_TCP_ENABLE_CONNECTION_POOL": "1",
        "MC_TCP_SLICE_SIZE": str(slice_bytes),
        "MC_TCP_LANES_PER_PEER": str(lanes),
        "MC_STORE_CLIENT_METRIC": "0",
        "MOONCAKE_STORE_CHECKSUM": str(int(checksum)),
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        "GLOG_minloglevel": "1",
    }
    script = [str(_MOONCAKE_PYTHON), str(_ROOT / "bench/stores/mooncake_store.py")]
    port = free_port()
    flags = ["--rpc_address=127.0.0.1", f"--rpc_port={port}", "--rpc_thread_num=1"]
    flags += ["--metrics_host=127.0.0.1", f"--metrics_port={free_port()}"]
    # Its processes are paused outside their turns, and must not be taken for dead.
    flags += ["--enable_metric_reporting=false", "--client_ttl=86400"]
    await_listener(rig.start_server([*script, "master", *flags], env), port)
    segment = str(capacity(rig.working_set))
    rig.start_server([*script, "server", port, free_port(), segment], env).expect("ready to serve")
    bridge = rig.program("bench-store-bridge.so")
    rig.start_client([*script, "client", port, free_port(), bridge], env)


def _mooncake_variant(slice_bytes: int, lanes: int, checksum: bool = False) -> Variants:
    launch = partial(_mooncake, slice_bytes=slice_bytes, lanes=lanes, checksum=checksum)
    return {f"{slice_bytes // MIB} MiB slices, {lanes} lanes": launch}


def _redis(rig: StoreRig) -> None:
    rig.start_client([rig.program("bench-store-redis"), start_redis(rig)])


def _memcached(rig: StoreRig) -> None:
    port = free_port()
    command = ["memcached", "--listen=127.0.0.1", f"--port={port}", "--user=root", "--threads=1"]
    command += [f"--memory-limit={capacity(rig.working_set) // MIB}", "--disable-evictions"]
    command += ["--max-item-size=32m", "--enable-largepages", "--max-reqs-per-event=1000"]
    command += ["--extended=no_lru_crawler,no_lru_maintainer,no_slab_reassign,slab_automove=0"]
    await_listener(rig.start_server(command), port)
    rig.start_client([rig.program("bench-store-memcached"), port])


CONTENDERS: Sequence[Contender] = (
    Contender("farspan", {"": farspan}),
    Contender("farspan-full", {"": farspan}, full=True),
    Contender("mooncake", {**_mooncake_variant(MIB, 4), **_mooncake_variant(16 * MIB, 8)}),
    Contender("mooncake-checksum", _mooncake_variant(MIB, 4, checksum=True), slow=True),
    Contender("redis", {"": _redis}),
    Contender("memcached", {"": _memcached}),
)
