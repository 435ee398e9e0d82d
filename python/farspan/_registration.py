"""Buffers that NICs may reach."""

from farspan import _native
from farspan._closing import Closing


class Registration(Closing):
    """Keeps a buffer alive, in place and known to the NICs until it is closed or dropped. From
    `Pool.register_buffer`."""

    def __init__(self, native: _native.Registration) -> None:
        self._native: _native.Registration | None = native
        self._method, self._reason = native.method, native.reason

    def __repr__(self) -> str:
        return f"<farspan.Registration {self._method if self._native else 'closed'}>"

    @property
    def method(self) -> str:
        """For host memory "pinned", for a GPU's "dma-buf" or "peermem", or else "staging"."""
        return self._method

    @property
    def reason(self) -> str:
        """Why it is that method."""
        return self._reason

    def close(self) -> None:
        self._native = None
