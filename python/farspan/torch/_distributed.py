"""Makes "farspan" a back end of torch.distributed. It is all Python, so it links to no libtorch."""

import os
import sys
import time
import zlib
from typing import Any

import torch
import torch.distributed as dist

from farspan._errors import TimedOutError, UnavailableError, UnsupportedError
from farspan._group import Group, invite, join


def register() -> None:
    if not dist.is_available():
        return
    defaults = dict(dist.Backend.default_device_backend_map)
    dist.Backend.register_backend("farspan", _create, extended_api=True, devices=["cpu", "cuda"])
    # Some versions would make it the default.
    dist.Backend.default_device_backend_map.update(defaults)


def _invite(store: Any) -> str:
    while isinstance(store, torch._C._distributed_c10d.PrefixStore):
        store = store.underlying_store
    is_remote = isinstance(store, torch._C._distributed_c10d.TCPStore)
    return invite(address=store.host if is_remote else None)


def _join(options: Any) -> Group:
    """The store may outlive a group, and so have an invitation that leads nowhere."""
    store, rank = options.store, options.group_rank
    key = f"farspan/{zlib.crc32(str(options.global_ranks_in_group).encode())}"
    seconds = options.timeout.total_seconds()
    timeout = None if "FARSPAN_GROUP_TIMEOUT" in os.environ else seconds
    deadline, pause = time.monotonic() + seconds, 0.002
    cause = "rank 0 has not come"
    own = None
    while True:
        # Unlike `get`, this does not wait.
        text = store.compare_set(key, "", "").decode()
        # A second rank 0 takes the first one's, and so all ranks hear of it.
        if text:
            try:
                return join(rank=rank, size=options.group_size, invitation=text, timeout=timeout)
            except UnavailableError as error:
                if text == own or "rank 0 cannot be reached" not in str(error):
                    raise
                cause = str(error)
            finally:
                if text == own:
                    store.compare_set(key, own, "")
        if rank == 0:
            own = own or _invite(store)
            store.compare_set(key, text, own)
        elif time.monotonic() < deadline:
            time.sleep(pause := min(2 * pause, 0.5))
        else:
            raise TimedOutError(f"no group was formed within {seconds:g} s: {cause}")


def _create(options: Any, _backend_options: object) -> Any:
    # Only now, since a build of PyTorch without torch.distributed has no such classes.
    from farspan.torch._backend import Backend, ProcessGroup
    from farspan.torch._work import for_pytorch

    try:
        torch._C._distributed_c10d.Backend(0, 1)
    except TypeError:
        raise UnsupportedError(
            f"PyTorch {torch.__version__} takes no back end in Python; install 2.14 or later"
        ) from None
    # PyTorch does not tell a back end whether it shares the group, as in "cpu:farspan,cuda:nccl".
    config = sys._getframe(1).f_locals.get("backend_config")
    by_device = {} if config is None else config.get_device_backend_map()
    group = for_pytorch(_join)(options)
    if set(by_device.values()) == {"farspan"}:
        return ProcessGroup(group, options.store, list(by_device))
    return Backend(group)
