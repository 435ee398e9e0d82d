"""Far memory for GPU programs. Start at `connect`; PyTorch's part is `farspan.torch`."""

import importlib
from typing import Any

from farspan import _native, doctor, plan, topology
from farspan._cache import Cache, CacheStats, TierStats
from farspan._errors import (
    AlreadyExistsError,
    BusyError,
    CancelledError,
    CorruptError,
    DeniedError,
    DeviceError,
    Error,
    FencedError,
    InvalidArgumentError,
    LostError,
    MismatchError,
    NoSpaceError,
    NotFoundError,
    OutOfRangeError,
    ProtocolError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from farspan._file import LoadResult, load_file
from farspan._future import Future
from farspan._group import Choice, Estimate, Group, invite, join
from farspan._mapping import Mapping, MapStats
from farspan._native import Chunk, Notifier, Pin
from farspan._pool import Node, Pool, connect, serve
from farspan._region import LookupReport, Region
from farspan._registration import Registration
from farspan._status import (
    ClientStats,
    Holding,
    NodeInfo,
    OperationStats,
    PacketStats,
    Path,
    PoolStatus,
    RailInfo,
    RegionInfo,
    Route,
    StoreInfo,
    TenantInfo,
    TokenInfo,
)
from farspan._store import Batch, BatchResult, Store
from farspan._stream import Stream, StreamStats

__version__: str = _native.version()

__all__ = [
    "AlreadyExistsError",
    "Batch",
    "BatchResult",
    "BusyError",
    "Cache",
    "CacheStats",
    "CancelledError",
    "Choice",
    "Chunk",
    "ClientStats",
    "CorruptError",
    "DeniedError",
    "DeviceError",
    "Error",
    "Estimate",
    "FencedError",
    "Future",
    "Group",
    "Holding",
    "InvalidArgumentError",
    "LoadResult",
    "LookupReport",
    "LostError",
    "MapStats",
    "Mapping",
    "MismatchError",
    "NoSpaceError",
    "Node",
    "NodeInfo",
    "NotFoundError",
    "Notifier",
    "OperationStats",
    "OutOfRangeError",
    "PacketStats",
    "Path",
    "Pin",
    "Pool",
    "PoolStatus",
    "ProtocolError",
    "RailInfo",
    "Region",
    "RegionInfo",
    "Registration",
    "Route",
    "Store",
    "StoreInfo",
    "Stream",
    "StreamStats",
    "TenantInfo",
    "TierStats",
    "TimedOutError",
    "TokenInfo",
    "UnavailableError",
    "UnsupportedError",
    "connect",
    "doctor",
    "invite",
    "join",
    "load_file",
    "plan",
    "serve",
    "topology",
]


def __getattr__(name: str) -> Any:
    """`farspan.torch` imports PyTorch, so that waits until it is used."""
    if name == "torch":
        return importlib.import_module("farspan.torch")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
