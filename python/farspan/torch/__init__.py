"""PyTorch models, activations, optimizer state, caches and data in a pool.

Importing it gives torch.distributed the back end "farspan".
"""

from typing import TYPE_CHECKING, Any

from farspan.torch import _distributed
from farspan.torch._activations import ActivationOffload, offload_activations
from farspan.torch._array import Array
from farspan.torch._dataset import ArrayDataset
from farspan.torch._link import Traffic
from farspan.torch._load import load
from farspan.torch._offload import offload
from farspan.torch._optim import AdamW
from farspan.torch._report import Report, report
from farspan.torch._safetensors import save
from farspan.torch._tensor import fetch

if TYPE_CHECKING:
    from farspan.torch._cache import KVCache as KVCache
    from farspan.torch._prefix import PrefixReuse as PrefixReuse
    from farspan.torch._prefix import PrefixStats as PrefixStats
    from farspan.torch._prefix import reuse_prefixes as reuse_prefixes

_distributed.register()

__all__ = [
    "ActivationOffload",
    "AdamW",
    "Array",
    "ArrayDataset",
    "Report",
    "Traffic",
    "fetch",
    "load",
    "offload",
    "offload_activations",
    "report",
    "save",
]


def __getattr__(name: str) -> Any:
    """These need transformers, which is optional and slow to import."""
    if name == "KVCache":
        from farspan.torch._cache import KVCache

        return KVCache
    if name in ("PrefixReuse", "PrefixStats", "reuse_prefixes"):
        from farspan.torch import _prefix

        return getattr(_prefix, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
