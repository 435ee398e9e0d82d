"""What offloading costs a model, and what would hide it."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import nn

from farspan import InvalidArgumentError
from farspan._native import format_size
from farspan.torch._link import Traffic
from farspan.torch._tensor import FarTensor


@dataclass(frozen=True, kw_only=True)
class Report(Traffic):
    weight_bytes: int
    #: Of the weights as they are stored, so fewer if they are quantised.
    pool_bytes: int
    budget_bytes: int
    #: What the plan keeps on the device from pass to pass.
    resident_bytes: int
    transports: tuple[str, ...]
    #: The time in forward and backward passes, less the waiting. It includes expanding.
    compute_seconds: float
    #: The time in which at least one transfer was moving bytes.
    link_seconds: float
    #: The first dimension of the latest pass's input.
    batch_size: int | None
    #: Of the rows that were looked up in large tables: those that the device had, those that nodes
    #: added up, and those that were fetched.
    rows_on_device: int
    rows_on_nodes: int
    rows_gathered: int
    #: For each table of bags that had rows fetched, why nodes did not add them up.
    gathering: dict[str, str]

    @property
    def bound(self) -> Literal["link", "computation"] | None:
        """Which took longer. None if no pass has run."""
        if self.compute_seconds <= 0:
            return None
        return "link" if self.link_seconds > self.compute_seconds else "computation"

    @property
    def batch_size_to_hide_link(self) -> int | None:
        """Where computation would take as long as transfer, if it grew in proportion to the batch.
        At small batches it grows more slowly, so the true size may be larger."""
        if self.batch_size is None or self.bound is None:
            return None
        return max(1, math.ceil(self.batch_size * self.link_seconds / self.compute_seconds))

    def __str__(self) -> str:
        lines = [
            f"weights: {format_size(self.weight_bytes)}, of which {format_size(self.pool_bytes)} "
            f"in the pool; {format_size(self.resident_bytes)} resident in a budget of "
            f"{format_size(self.budget_bytes)}",
            f"over {' and '.join(self.transports)}: {super().__str__()}",
        ]
        if self.rows_on_device or self.rows_on_nodes or self.rows_gathered:
            lines.append(
                f"rows of large tables: {self.rows_on_device} on the device, "
                f"{self.rows_on_nodes} added up on nodes, {self.rows_gathered} fetched"
            )
        lines += [f"  rows of {name} were fetched: {why}" for name, why in self.gathering.items()]
        if self.bound is not None:
            lines.append(
                f"bound by {'the link' if self.bound == 'link' else 'computation'}: "
                f"{self.link_seconds:.3f} s of transfer, "
                f"{self.compute_seconds:.3f} s of computation"
            )
        if self.batch_size_to_hide_link is not None:
            lines.append(
                f"hiding the link takes a batch of at least {self.batch_size_to_hide_link}; "
                f"this run's is {self.batch_size}"
            )
        return "\n".join(lines)


def report(model: nn.Module, *, reset: bool = False) -> Report:
    """Sums up the passes since the model was offloaded, or since the last call with `reset`. The
    first two passes learn the order and fill the budget, so reset after them for the steady state.
    """
    far = {each.stored for each in model.parameters() if isinstance(each, FarTensor)}
    pagers = {stored.pager for stored in far if stored.pager}
    if len(pagers) != 1:
        raise InvalidArgumentError(
            f"the model has {len(pagers)} offloaded parts; report takes a model with exactly one"
        )
    pager = pagers.pop()
    traffic = pager.link.traffic()
    paths = next(iter(far)).region.pool.paths()
    result = Report(
        **vars(traffic),
        weight_bytes=pager.local_bytes + sum(stored.rows * stored.row_bytes for stored in far),
        pool_bytes=sum(stored.packed_bytes for stored in far),
        budget_bytes=pager.budget,
        resident_bytes=pager.resident_bytes(),
        transports=tuple(sorted({path.transport for path in paths})),
        compute_seconds=max(0.0, pager.stopwatch.seconds() - traffic.waited_seconds),
        link_seconds=pager.link.busy_seconds(),
        batch_size=pager.stopwatch.batch_size,
        rows_on_device=pager.link.rows_on_device,
        rows_on_nodes=pager.link.rows_on_nodes,
        rows_gathered=pager.link.rows_gathered,
        gathering=dict(pager.link.gathering),
    )
    if reset:
        pager.link.reset()
        pager.stopwatch.reset()
    return result
