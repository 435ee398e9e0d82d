"""How each contender is started and configured. README.md gives the reasons."""

import os
import pathlib
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from harness.cells import KIB, MIB, Cell, Op, Path
from harness.process import BenchError
from harness.rig import Rig

_ROOT = pathlib.Path(__file__).resolve().parents[2]
_UCX_TUNING = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k", "UCX_VFS_ENABLE": "n"}


@dataclass(frozen=True)
class Contender:
    name: str
    path: Path
    # Ways to configure it, by name. Each starts a server and a client, or, if this build of the
    # peer lacks something that it needs, no client.
    variants: Mapping[str, Callable[[Rig], None]]
    # The operations that its client can send or confirm in groups.
    grouped: tuple[Op, ...] = ()
    # The names of the cells that it runs in, if not all of its path.
    only: tuple[str, ...] = ()

    def runs_in(self, cell: Cell) -> bool:
        return cell.path == self.path and (not self.only or cell.name in self.only)

    def groups(self, cell: Cell) -> list[int]:
        """The group sizes worth trying."""
        if cell.op not in self.grouped:
            return [1]
        return sorted({1, *(max(1, cell.depth // parts) for parts in (1, 2, 4))})


def _library_path(variable: str, library: str) -> dict[str, str]:
    """Selects another build of a library, if `variable` names its prefix."""
    if not (prefix := os.environ.get(variable)):
        return {}
    for folder in (f"{prefix}/lib", f"{prefix}/lib64"):
        if os.path.exists(f"{folder}/{library}"):
            return {"LD_LIBRARY_PATH": folder}
    raise BenchError(f"{variable} is {prefix}, which has no lib/{library}")


def start_node(rig: Rig, memory: int) -> str:
    """Returns its URL."""
    command = [rig.program("farspan"), "serve", "--memory", str(memory)]
    command += ["--listen", "127.0.0.1:0", "--log-level", "warning"]
    # The client is paused outside its turns, and must keep its region meanwhile.
    command += ["--lease-timeout", "24h", "--scratch-timeout", "24h"]
    return rig.start_server(command).expect("ready ")


def _farspan(rig: Rig, transport: str) -> None:
    url = start_node(rig, rig.working_set + rig.working_set // 16 + 16 * MIB)
    rig.start_client([rig.program("bench-farspan"), str(rig.working_set), transport, url])


def _memcpy(rig: Rig) -> None:
    rig.start_client([rig.program("bench-memcpy"), str(rig.working_set)])


def _libfabric(rig: Rig, provider: str, **tuning: str) -> None:
    build = _library_path("BENCH_LIBFABRIC_PREFIX", "libfabric.so.1")
    env = {"FI_PROVIDER": provider, **tuning, **build}
    program, shared = rig.program("bench-libfabric"), [str(rig.working_set), provider]
    port = rig.start_server([program, "server", *shared], env).expect("ready ")
    if port != "absent":
        rig.start_client([program, "client", *shared, port], env)


def _ucx(rig: Rig) -> None:
    env = _UCX_TUNING | _library_path("BENCH_UCX_PREFIX", "libucp.so.0")
    program = rig.program("bench-ucx")
    server = rig.start_server([program, "server", str(rig.working_set)], env).expect("ready ")
    rig.start_client([program, "client", str(rig.working_set), *server.split()], env)


def _nixl(rig: Rig, tuning: Mapping[str, str] = {}) -> None:
    wheel = _ROOT / "build/nixl"
    if not (library := next(wheel.glob(".nixl*/libnixl_capi.so"), None)):
        raise BenchError(f"{wheel} lacks its wheel; `make bench` installs it")
    version = next(wheel.glob("nixl*.dist-info")).stem.partition("-")[2]
    program, shared = rig.program("bench-nixl"), [str(rig.working_set), str(library), version]
    env = {"UCX_VFS_ENABLE": "n", **tuning}
    server = rig.start_server([program, "server", *shared], env).expect("ready ")
    rig.start_client([program, "client", *shared, *server.split()], env)


def _iperf3(rig: Rig, block: int) -> None:
    port = free_port()
    command = ["iperf3", "--server", "--bind", "127.0.0.1", "--port", port, "--forceflush"]
    rig.start_server(command).expect("Server listening")
    rig.start_client([sys.executable, str(_ROOT / "bench/contenders/iperf3.py"), port, str(block)])


def free_port() -> str:
    """For a server that cannot pick one. If it is taken meanwhile, that server exits."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def start_redis(rig: Rig) -> str:
    """Returns its port."""
    port = free_port()
    prefix = os.environ.get("BENCH_REDIS_PREFIX")
    command = [f"{prefix}/bin/redis-server" if prefix else "redis-server"]
    command += ["--bind", "127.0.0.1", "--port", port, "--dbfilename", "farspan-bench-unused.rdb"]
    command += ["--save", "", "--appendonly", "no", "--disable-thp", "no"]
    command += ["--proto-max-bulk-len", str(2 * rig.working_set), "--slowlog-log-slower-than", "-1"]
    malloc = "thp:always,dirty_decay_ms:-1,oversize_threshold:0,lg_extent_max_active_fit:63"
    env = {"MALLOC_CONF": malloc, "JE_MALLOC_CONF": malloc}
    rig.start_server(command, env).expect("Ready to accept connections")
    return port


def _redis(rig: Rig, layout: str) -> None:
    rig.start_client([rig.program("bench-redis"), str(rig.working_set), layout, start_redis(rig)])


CONTENDERS: Sequence[Contender] = (
    Contender("farspan-tcp", "tcp", {"default": partial(_farspan, transport="tcp")}),
    Contender(
        "libfabric",
        "tcp",
        {
            "tcp": partial(_libfabric, provider="tcp"),
            "tcp with prefetch": partial(
                _libfabric, provider="tcp", FI_TCP_PREFETCH_RBUF_SIZE="262144"
            ),
            "net": partial(_libfabric, provider="net"),
        },
        grouped=("write",),
    ),
    Contender("ucx", "tcp", {"default": _ucx}, grouped=("write",)),
    Contender(
        "nixl",
        "tcp",
        {"default": _nixl, "large segments": partial(_nixl, tuning=_UCX_TUNING)},
        grouped=("read", "write"),
    ),
    Contender(
        "redis",
        "tcp",
        {"keys": partial(_redis, layout="keys"), "ranges": partial(_redis, layout="ranges")},
        grouped=("read", "write"),
    ),
    Contender(
        "iperf3",
        "tcp",
        {f"blocks of {size // KIB} KiB": partial(_iperf3, block=size) for size in (256 * KIB, MIB)},
        only=("tcp-read-1m", "tcp-read-16m"),
    ),
    Contender("farspan-shm", "shm", {"default": partial(_farspan, transport="shm")}),
    Contender("memcpy", "shm", {"default": _memcpy}),
)
