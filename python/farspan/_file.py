"""Loading files into buffers."""

import os
from dataclasses import dataclass
from typing import Literal, SupportsIndex

from farspan import _native
from farspan._arguments import Buffer, Queue, to_handle, to_offset, to_word
from farspan._errors import InvalidArgumentError


@dataclass(frozen=True)
class LoadResult:
    """How `load_file` went about it."""

    #: "cufile" from storage to the GPU, "staging" through pinned memory, or "read" to the host.
    method: str
    #: Why it is that method.
    reason: str


def load_file(
    path: str | bytes | os.PathLike[str],
    offset: SupportsIndex,
    buffer: Buffer,
    *,
    queue: Queue = None,
    cufile: Literal["auto", "on", "off"] = "auto",
    timeout: float | None = None,
) -> LoadResult:
    """Fills `buffer`, on any device, with the bytes of a file from `offset` on.

    It starts after the work that has been queued for the buffer, and after that in `queue`.
    `cufile` says whether to use GPUDirect Storage; with "on" it fails if the path is not direct.
    Other threads run meanwhile. `timeout` ends it between two reads, and Ctrl-C does not.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"a file is named by its path, not {path!r:.60}")
    choice = to_word(cufile, 'cufile, "auto", "on" or "off",')
    return LoadResult(
        *_native.load_file(
            os.fsencode(path), to_offset(offset), buffer, to_handle(queue), choice, timeout
        )
    )
