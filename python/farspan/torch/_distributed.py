"""Makes "farspan" a back end of torch.distributed. It is all Python, so it links to no libtorch."""

import collections
import os
import sys
from typing import Any

import torch
import torch.distributed as dist

from farspan._errors import UnsupportedError
from farspan._group import Group, invite, join

# How often this process has joined under each of PyTorch's names, which a new job starts over.
_turns: collections.Counter[str] = collections.Counter()


def register() -> None:
    if not dist.is_available():
        return
    defaults = dict(dist.Backend.default_device_backend_map)
    dist.Backend.register_backend("farspan", _create, extended_api=True, devices=["cpu", "cuda"])
    # Some versions would make it the default.
    dist.Backend.default_device_backend_map.update(defaults)


def _join(options: Any) -> Group:
    """The store may outlive a job that torchrun restarts, and so have older invitations."""
    store, name = options.store, options.group_id
    _turns[name] += 1
    key = f"farspan/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{_turns[name]}"
    if options.group_rank == 0:
        server = store
        while isinstance(server, dist.PrefixStore):
            server = server.underlying_store
        host = server.host if isinstance(server, dist.TCPStore) else None
        # A second rank 0 takes the first one's, and so all ranks hear of it.
        store.compare_set(key, "", invite(address=host))
    store.wait([key], options.timeout)
    return join(
        rank=options.group_rank,
        size=options.group_size,
        invitation=store.get(key).decode(),
        timeout=None if "FARSPAN_GROUP_TIMEOUT" in os.environ else options.timeout.total_seconds(),
    )


def _create(options: Any, _backend_options: object) -> Any:
    try:
        from farspan.torch._backend import Backend, ProcessGroup

        torch._C._distributed_c10d.Backend(0, 1)  # type: ignore[call-arg]
    except TypeError:
        raise UnsupportedError(
            f"PyTorch {torch.__version__} takes no back end in Python; install 2.14 or later"
        ) from None
    # PyTorch does not tell a back end whether it shares the group, as in "cpu:farspan,cuda:nccl".
    config = sys._getframe(1).f_locals.get("backend_config")
    is_alone = config is not None and set(config.get_device_backend_map().values()) == {"farspan"}
    group = _join(options)
    return (
        ProcessGroup(group, options.store, list(config.get_device_backend_map()))
        if is_alone
        else Backend(group)
    )
