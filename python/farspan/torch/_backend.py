"""The two classes of PyTorch's that the back end appears as."""

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend as TorchBackend
from torch._C._distributed_c10d import Store

from farspan._group import Group
from farspan.torch._collectives import Collectives


class Backend(Collectives, TorchBackend):
    def __init__(self, group: Group) -> None:
        TorchBackend.__init__(self, group.rank, group.size)
        Collectives.__init__(self, group)

    # The base class would look these up here, and so without end.
    supports_coalescing = supports_splitting = supports_shrinking = False
    supports_time_estimate = supports_reconfigure = supports_window = False


class ProcessGroup(Collectives, dist.ProcessGroup):  # type: ignore[misc]
    """Callers get its Work itself. One from a Backend comes in a wrapper that passes on only
    `wait` and `get_future`."""

    def __init__(self, group: Group, store: Store, devices: list[str]) -> None:
        dist.ProcessGroup.__init__(self, store, group.rank, group.size)
        Collectives.__init__(self, group)
        self._backend = Backend(group)
        self._set_default_backend(self.BackendType.CUSTOM)
        for device in devices:
            self._register_backend(torch.device(device), self.BackendType.CUSTOM, self._backend)
