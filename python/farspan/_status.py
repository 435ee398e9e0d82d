"""What a pool says about itself."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class RegionInfo:
    #: Empty for a scratch region.
    name: str
    size: int
    health: Literal["healthy", "degraded", "lost"]
    #: The addresses of the nodes that hold it.
    nodes: tuple[str, ...]
    has_writer: bool
    redundancy: str
    label: str
    #: Why it is not healthy, in words.
    problem: str
    #: Its slabs that are being rebuilt or moved.
    moving_slabs: int
    #: Its owner, and for the owner and the administrator, the tenants that it is shared with.
    tenant: str = "default"
    readers: tuple[str, ...] = ()
    encrypted: bool = False


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    address: str
    #: False while its heartbeats are missing.
    up: bool
    hosts_catalog: bool
    #: What it lends, and how much of that regions hold, checksums included.
    memory_bytes: int
    used_bytes: int
    slabs: int
    corrupt_reads: int
    #: Its machine's name.
    host: str
    zone: str
    labels: tuple[str, ...]
    #: It takes no new slabs in either case.
    draining: bool
    under_pressure: bool
    #: How much of `memory_bytes` is its spill disk, and how much of `used_bytes` lies there now.
    spill_bytes: int
    spilled_bytes: int
    #: What stores take of the rest, in RAM and on that disk. They give it up when regions need it.
    store_bytes: int
    store_keys: int


@dataclass(frozen=True, kw_only=True)
class StoreInfo:
    name: str
    fingerprint: str
    copies: int
    label: str
    tenant: str = "default"
    encrypted: bool = False


@dataclass(frozen=True, kw_only=True)
class TokenInfo:
    """A token that has not been revoked. Times are seconds since 1970."""

    #: Counts the tenant's tokens from 1.
    number: int
    issued: int
    #: 0 unless it has been rotated out, and works only until then.
    expires: int


@dataclass(frozen=True, kw_only=True)
class TenantInfo:
    name: str
    #: 0 is no limit.
    quota_bytes: int
    weight: int
    #: What its regions take of the quota, copies and parity included. Its stores may have the rest.
    used_bytes: int
    tokens: tuple[TokenInfo, ...]


@dataclass(frozen=True, kw_only=True)
class Holding:
    """What one node holds of one region."""

    #: Empty for a scratch region. Its id, if the catalog could not be asked.
    region: str
    bytes: int
    #: Whether the region stays readable without it.
    redundant: bool
    #: False if the catalog could not be asked and may come back: the region's fate is unknown.
    known: bool = True


@dataclass(frozen=True, kw_only=True)
class PoolStatus:
    """The administrator sees all. A tenant sees the nodes, itself, and what it owns or may read."""

    nodes: list[NodeInfo]
    #: Scratch regions too.
    regions: list[RegionInfo]
    stores: list[StoreInfo]
    tenants: list[TenantInfo] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class RailInfo:
    """One of this process's NICs, and the NIC of a node that it talks to."""

    nic: str
    remote_nic: str
    up: bool
    #: Why it is down.
    problem: str
    #: Read and written so far, and how many of those were copied for want of a registration.
    bytes: int
    bytes_staged: int
    #: What large transfers of one thread reached lately, and the slower port's speed.
    gb_per_s: float
    link_gb_per_s: float


@dataclass(frozen=True, kw_only=True)
class Route:
    """How this process reaches one GPU."""

    device: str
    #: Of the buffer that was registered last: "dma-buf", "peermem" or "staging".
    method: str
    reason: str
    #: The NICs that it uses while any of them works.
    nics: tuple[str, ...]
    #: By the machine graph. 0 if that does not say.
    expected_gb_per_s: float
    bytes_direct: int
    bytes_staged: int
    #: The staged bytes, by their reason.
    detours: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Path:
    """How this process reaches one node, why, and the whole blocks moved so far."""

    node: str
    transport: str
    reason: str
    bytes_read: int
    bytes_written: int
    #: Empty unless RDMA has been tried.
    rails: tuple[RailInfo, ...] = ()


@dataclass(frozen=True, kw_only=True)
class OperationStats:
    """The transfers or batches of one kind that have ended."""

    #: All of them, and those among them that failed or were cancelled.
    count: int
    failed: int
    cancelled: int
    #: Of the transfers that succeeded, or the keys that were got or stored.
    bytes: int
    #: From start to end, of those that succeeded. Percentiles are right to within 7%.
    mean_seconds: float
    p50_seconds: float
    p90_seconds: float
    p99_seconds: float
    longest_seconds: float


@dataclass(frozen=True, kw_only=True)
class PacketStats:
    """The packets of this process's DPDK port, since it was opened."""

    sent: int
    received: int
    #: Of those sent, the ones that stood in for lost ones.
    resent: int
    #: Of those received, the ones that were dropped: cut short, of no connection here, seen before
    #: or out of date, and with a wrong checksum.
    too_short: int
    foreign: int
    replayed: int
    damaged: int


@dataclass(frozen=True, kw_only=True)
class ClientStats:
    """Totals since `connect`."""

    elapsed_seconds: float
    #: Between this process and the nodes, with copies, parity and padding to whole blocks.
    bytes_read: int
    bytes_written: int
    #: Of regions. A read of up to 256 KiB straight from shared memory is only in `bytes_read`.
    reads: OperationStats
    writes: OperationStats
    #: Batches of stores. Queries look for, pin or remove keys.
    gets: OperationStats
    puts: OperationStats
    queries: OperationStats
    #: The keys that gets found, and did not find.
    hits: int
    misses: int
    #: How long callers waited for transfers, batches, chunks and pages, summed over threads.
    waited_seconds: float
    #: Where this connection's trace goes, or empty, and the events that are missing from it.
    trace_file: str
    trace_events_dropped: int
    #: Zeros unless the transport is dpdk.
    packets: PacketStats
