"""Connecting to a pool, and lending memory to one."""

import builtins
import os
import weakref
from typing import Any

from farspan import _native
from farspan._arguments import (
    Buffer,
    EncryptionKey,
    KeptKey,
    Mode,
    Setting,
    Size,
    Words,
    is_writing,
    keep_key,
    to_count,
    to_key,
    to_name,
    to_redundancy,
    to_size,
    to_tenant,
    to_words,
)
from farspan._closing import Closing
from farspan._errors import Error, InvalidArgumentError
from farspan._group import Group, join_in
from farspan._records import build
from farspan._region import Region
from farspan._registration import Registration
from farspan._status import (
    ClientStats,
    Holding,
    NodeInfo,
    Path,
    PoolStatus,
    RailInfo,
    RegionInfo,
    Route,
    StoreInfo,
    TenantInfo,
    TokenInfo,
)
from farspan._store import Store


def _to_terms(quota: Size | None, weight: int | None) -> tuple[int | None, int | None]:
    return (
        None if quota is None else to_size(quota, "quota"),
        None if weight is None else to_count(weight, "weight"),
    )


def _tenant_info(fields: dict[str, Any]) -> TenantInfo:
    tokens = tuple(TokenInfo(**token) for token in fields["tokens"])
    return TenantInfo(**{**fields, "tokens": tokens})


def connect(url: str | None = None, **settings: Setting) -> "Pool":
    """Connects to "farspan://HOST:PORT[,HOST:PORT...]", or runs a private pool inside this process
    for "embedded". With no `url` it takes FARSPAN_POOL.

    `settings` are the client's flags, as in `transport="tcp", timeout=30, staging="64MiB"`.
    """
    if not isinstance(url, str | None):
        raise InvalidArgumentError(f"a pool's URL is text, not {url!r}")
    pool = Pool((url or os.environ.get("FARSPAN_POOL", "")).strip(), to_words(settings))
    pool._connect()
    return pool


class Pool(Closing):
    """A connection to a pool, from `connect`. Thread-safe. In a forked child, and after pickling,
    it connects again by itself. `timeout` is as for a Region."""

    def __init__(self, url: str, settings: Words) -> None:
        self._url = url
        self._settings = settings
        self._connection: _native.Pool | None = None
        self._process: int | None = None
        self._regions: weakref.WeakSet[Region] = weakref.WeakSet()
        self._stores: weakref.WeakSet[Store] = weakref.WeakSet()
        self._attached: dict[object, Any] = {}
        self._is_closed = False

    def _connect(self) -> None:
        self._connection = _native.connect(self._url, self._settings)
        self._attached = {}
        self._process = os.getpid()

    @property
    def _live(self) -> _native.Pool:
        if self._is_closed:
            raise InvalidArgumentError("the connection to the pool is closed")
        if self._process != os.getpid():
            self._check_shareable()
            self._connect()
        assert self._connection is not None
        return self._connection

    def _attachments(self) -> dict[object, Any]:
        """What other modules keep for as long as this process's connection lasts."""
        _ = self._live
        return self._attached

    def _check_shareable(self) -> None:
        if self._url == "embedded":
            raise InvalidArgumentError(
                "an embedded pool cannot be used by another process; start a node with "
                "farspan.serve or `farspan serve`, and connect to that"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_shareable()
        return Pool, (self._url, self._settings)

    def __repr__(self) -> str:
        return f"<farspan.Pool {self._url}{', closed' if self._is_closed else ''}>"

    @property
    def url(self) -> str:
        return self._url

    def _own(self, native: _native.Region, owner: str, key: KeptKey) -> Region:
        region = Region(self, native.name, native.id, native, owner, key)
        self._regions.add(region)
        return region

    def create(
        self,
        name: str,
        size: Size,
        *,
        redundancy: str | None = None,
        label: str = "",
        ignore_domains: bool = False,
        key: EncryptionKey | None = None,
        timeout: float | None = None,
    ) -> Region:
        """Reserves a region of zeros that stays until it is removed, and opens it for writing.

        `redundancy` is "none", copies such as "2x", or a code such as "4+2". `label` confines it to
        the nodes with that label, zone or address. `ignore_domains` accepts a placement that would
        not survive the loss of one host or zone. `key` encrypts it: 32 random bytes, or the path of
        a file that has them or 64 hexadecimal digits.
        """
        return self._create(to_name(name), size, redundancy, label, ignore_domains, key, timeout)

    def create_scratch(
        self,
        size: Size,
        *,
        redundancy: str | None = None,
        label: str = "",
        ignore_domains: bool = False,
        key: EncryptionKey | None = None,
        timeout: float | None = None,
    ) -> Region:
        """Reserves a region with no name. It is freed with its handle or its process, unless it is
        published first."""
        return self._create(None, size, redundancy, label, ignore_domains, key, timeout)

    def _create(
        self,
        name: bytes | None,
        size: Size,
        redundancy: str | None,
        label: str,
        ignore_domains: bool,
        key: EncryptionKey | None,
        timeout: float | None,
    ) -> Region:
        placement = to_redundancy(redundancy), to_name(label, "a label"), bool(ignore_domains)
        kept = keep_key(key)
        native = self._live.create(name, to_size(size, "size"), *placement, to_key(kept), timeout)
        return self._own(native, "", kept)

    def open(
        self,
        name: str,
        mode: Mode = "r",
        *,
        owner: str = "",
        key: EncryptionKey | None = None,
        timeout: float | None = None,
    ) -> Region:
        """Opening for writing never truncates, and raises BusyError against a live writer.

        `owner` is the tenant that has shared the region with this one. `key` is the one that it was
        made with, or None if it had none; anything else raises DeniedError.
        """
        kept = keep_key(key)
        native = self._live.open(
            to_name(name), is_writing(mode), to_tenant(owner), to_key(kept), timeout
        )
        return self._own(native, owner, kept)

    def remove(self, name: str, *, timeout: float | None = None) -> None:
        """Frees a region, open or not."""
        self._live.remove(to_name(name), timeout)

    def store(
        self,
        name: str,
        *,
        fingerprint: str = "",
        copies: int | None = None,
        label: str | None = None,
        create: bool = True,
        key: EncryptionKey | None = None,
        timeout: float | None = None,
    ) -> Store:
        """Opens the store with this name. If there is none it makes it, unless `create` is false.

        `fingerprint` describes what the values mean: model, data type, shapes. A store keeps the
        one that it was made with, and raises InvalidArgumentError for another. So it does for other
        `copies` (1 to 3) or another `label`, if they are given. `key` encrypts it, as for a region.
        """
        kept = keep_key(key)
        native = self._live.store(
            to_name(name, "a store's name"),
            to_name(fingerprint, "a fingerprint"),
            None if copies is None else to_count(copies, "copies"),
            None if label is None else to_name(label, "a label"),
            bool(create),
            to_key(kept),
            timeout,
        )
        store = Store(self, name, fingerprint, native, kept)
        self._stores.add(store)
        return store

    def remove_store(self, name: str, *, timeout: float | None = None) -> None:
        """Frees a store and all its values, open or not."""
        self._live.remove_store(to_name(name, "a store's name"), timeout)

    def share(self, name: str, tenant: str, *, timeout: float | None = None) -> None:
        """Lets another tenant open a region for reading, with `owner`."""
        self._live.share(to_name(name), to_tenant(tenant), timeout)

    def unshare(self, name: str, tenant: str, *, timeout: float | None = None) -> None:
        self._live.unshare(to_name(name), to_tenant(tenant), timeout)

    def add_tenant(
        self,
        name: str,
        *,
        quota: Size | None = None,
        weight: int | None = None,
        timeout: float | None = None,
    ) -> str:
        """Returns its first token, which is kept nowhere else. This call and the next three are the
        administrator's, and raise DeniedError for others.

        `quota` is the most that its regions and stores may take, copies and parity included; 0 is
        no limit. `weight` is its share of a node, from 1 to 1000.
        """
        return self._live.add_tenant(to_tenant(name), *_to_terms(quota, weight), timeout)

    def change_tenant(
        self,
        name: str,
        *,
        quota: Size | None = None,
        weight: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """What is not given stays as it is."""
        self._live.change_tenant(to_tenant(name), *_to_terms(quota, weight), timeout)

    def rotate_token(self, tenant: str, grace: float, *, timeout: float | None = None) -> str:
        """Returns a new token. The tenant's others work for `grace` seconds longer at most."""
        if not isinstance(grace, int | float) or not 0 <= grace < 1 << 32:
            raise InvalidArgumentError(f"grace is a number of seconds from 0, not {grace!r}")
        return self._live.rotate_token(to_tenant(tenant), grace, timeout)

    def revoke_token(self, tenant: str, number: int = 0, *, timeout: float | None = None) -> None:
        """Revokes the token with this number, or with 0 all of them, and ends their connections."""
        self._live.revoke_token(to_tenant(tenant), to_count(number, "a token's number"), timeout)

    def list(self, *, timeout: float | None = None) -> builtins.list[RegionInfo]:
        """The named regions, sorted by name."""
        return [RegionInfo(**fields) for fields in self._live.list(timeout)]

    def status(self, *, timeout: float | None = None) -> PoolStatus:
        nodes, regions, stores, tenants = self._live.status(timeout)
        return PoolStatus(
            nodes=[NodeInfo(**fields) for fields in nodes],
            regions=[RegionInfo(**fields) for fields in regions],
            stores=[StoreInfo(**fields) for fields in stores],
            tenants=[_tenant_info(fields) for fields in tenants],
        )

    def drain(self, node: str, *, timeout: float | None = None) -> None:
        """Moves every slab off the node at "HOST:PORT", and keeps new ones away. Raises
        NoSpaceError, and moves nothing, unless all have somewhere to go. After a timeout or Ctrl-C
        the drain goes on."""
        self._live.drain(to_name(node, "a node's address"), timeout)

    def undrain(self, node: str, *, timeout: float | None = None) -> None:
        """Ends a drain: the node takes slabs again."""
        self._live.undrain(to_name(node, "a node's address"), timeout)

    def stats(self) -> ClientStats:
        """What this process's connection has done so far."""
        return build(ClientStats, self._live.stats())

    def paths(self) -> builtins.list[Path]:
        """The transport chosen for each node that holds a region opened so far, and why."""
        return [
            Path(**{**fields, "rails": tuple(RailInfo(**rail) for rail in fields["rails"])})
            for fields in self._live.paths()
        ]

    def join(
        self,
        name: str,
        rank: int | None = None,
        size: int | None = None,
        *,
        device: object = "host",
        **settings: Setting,
    ) -> Group:
        """Like `farspan.join`, but the ranks meet in the pool, from any connection of this tenant.
        Settings that are not given are this connection's."""
        return join_in(self._live, name, rank, size, "", device, settings)

    def register_buffer(self, buffer: Buffer) -> Registration:
        """Lets NICs fill and read `buffer` themselves, so that RDMA transfers within it need no
        copy. It takes milliseconds, so do it once for memory that is used often. Where it cannot be
        done the result says why, and transfers use staging."""
        return Registration(self._live.register_buffer(buffer))

    def routes(self) -> builtins.list[Route]:
        """One for each GPU that has been used so far."""
        return [Route(**fields) for fields in self._live.routes()]

    def close(self) -> None:
        """Closes every region that it opened, and raises the first of their errors."""
        errors = []
        for region in builtins.list(self._regions):
            try:
                region.close()
            except Error as error:
                errors.append(error)
        self._abandon()
        if errors:
            raise errors[0]

    def _abandon(self) -> None:
        for region in builtins.list(self._regions):
            region._abandon()
        for store in builtins.list(self._stores):
            store._abandon()
        self._is_closed = True
        self._attached = {}
        self._connection = None


def serve(memory: Size, **settings: Setting) -> "Node":
    """Lends this process's memory to a pool, on threads of its own.

    `settings` are the flags of `farspan serve`, as in `listen="127.0.0.1:0", join=url`.
    """
    return Node(_native.serve(to_words({"memory": to_size(memory, "memory"), **settings})))


class Node(Closing):
    """A running node, from `serve`. When it is closed or dropped it stops, and its slabs are
    gone, so `drain` it first."""

    def __init__(self, native: _native.Node) -> None:
        self._node: _native.Node | None = native
        self._url = native.url

    @property
    def url(self) -> str:
        return self._url

    def drain(self) -> list[Holding]:
        """Moves its slabs to other nodes, for up to `drain_timeout`. Returns what is left."""
        if self._node is None:
            raise InvalidArgumentError("the node is closed")
        return [Holding(**fields) for fields in self._node.drain()]

    def close(self) -> None:
        self._node = None
