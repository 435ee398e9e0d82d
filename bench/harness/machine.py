"""What /proc says about the machine and about a child."""

import contextlib
import ipaddress
import os
import platform
import struct
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    cpu: str
    cpus: int
    memory_bytes: int
    kernel: str
    server_core: int
    client_core: int
    load_average: float
    # The share of the two cores' time that went to other work just before the run.
    busy: float


def _fields(path: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _bytes(field: str) -> int:
    return int(field.split()[0]) * 1024


def _ticks(cores: tuple[int, int]) -> tuple[int, int]:
    """The cores' idle time and their total time."""
    names = {f"cpu{core}" for core in cores}
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    counts = [[int(word) for word in row[1:9]] for row in rows if row[0] in names]
    return sum(row[3] + row[4] for row in counts), sum(map(sum, counts))


def describe(cores: tuple[int, int]) -> Machine:
    """Watches the server's and the client's core for a second."""
    idle_before, total_before = _ticks(cores)
    time.sleep(1)
    idle, total = _ticks(cores)
    return Machine(
        cpu=_fields("/proc/cpuinfo").get("model name", platform.machine()),
        cpus=os.cpu_count() or 1,
        memory_bytes=_bytes(_fields("/proc/meminfo")["MemTotal"]),
        kernel=platform.release(),
        server_core=cores[0],
        client_core=cores[1],
        load_average=os.getloadavg()[0],
        busy=1 - (idle - idle_before) / max(1, total - total_before),
    )


def available_memory() -> int:
    return _bytes(_fields("/proc/meminfo")["MemAvailable"])


def default_cores() -> tuple[int, int]:
    """Two of the allowed CPUs, on different physical cores if there are such."""
    first, *others = sorted(os.sched_getaffinity(0))

    def siblings(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(cpu)

    apart = [cpu for cpu in others if siblings(cpu) != siblings(first)]
    return first, (apart or others or [first])[0]


def huge_page_share(pid: int) -> float:
    """How much of a process's resident memory is in huge pages."""
    fields = _fields(f"/proc/{pid}/smaps_rollup")
    huge = _bytes(fields["AnonHugePages"]) + _bytes(fields["ShmemPmdMapped"])
    return huge / _bytes(fields["Rss"])


def resident_bytes(pid: int) -> int:
    """A process's resident memory, with the pages of its memfds that it has not mapped."""
    files = {}
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if str(descriptor.readlink()).startswith("/memfd:"):
                status = descriptor.stat()
                files[status.st_ino] = status.st_blocks * 512
    fields = _fields(f"/proc/{pid}/status")
    shared = max(_bytes(fields["RssShmem"]), sum(files.values()))
    return _bytes(fields["RssAnon"]) + _bytes(fields["RssFile"]) + shared


def socket_hosts(pid: int) -> set[str]:
    """The addresses to which a process's TCP and UDP sockets are bound or connected."""
    links = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.add(str(descriptor.readlink()))
    hosts = set()
    for table in Path(f"/proc/{pid}/net").glob("*"):
        if table.name not in ("tcp", "tcp6", "udp", "udp6"):
            continue
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if f"socket:[{row[9]}]" in links:
                hosts |= {_host(end) for end in row[1:3] if not end.endswith(":0000")}
    return hosts


def _host(end: str) -> str:
    digits = end.partition(":")[0]
    words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
    return str(ipaddress.ip_address(struct.pack(f"={len(words)}I", *words)))
