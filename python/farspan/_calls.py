"""The arguments of a group's calls, and their checking."""

import operator
from collections.abc import Iterable
from typing import Literal, NamedTuple, SupportsIndex, TypeAlias, TypedDict

from farspan._arguments import Buffer, Queue, to_dtype
from farspan._errors import InvalidArgumentError

Reduction: TypeAlias = Literal["sum", "product", "min", "max", "average"]
Algorithm: TypeAlias = Literal["auto", "direct", "ring", "tree", "pat", "hierarchical"]

_NUMBERS = frozenset(
    ["bfloat16", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
# By the letters of the struct module.
_KINDS = (
    dict.fromkeys("efd", "float") | dict.fromkeys("bhilqn", "int") | dict.fromkeys("BHILQN", "uint")
)


class Options(TypedDict, total=False):
    #: What the buffers hold, if they do not say or say something else.
    dtype: object
    algorithm: Algorithm
    #: A number of 32 bits, which the ranks must agree on too.
    tag: int
    #: For buffers on a GPU.
    queue: Queue
    #: Seconds in all. By default it fails after the group's timeout without progress.
    timeout: float | None


class Request(NamedTuple):
    collective: str
    #: None for a buffer that this rank does not use.
    source: Buffer | None
    target: Buffer | None
    options: Options
    reduction: Reduction | None = None
    root: int = 0
    counts: tuple[list[int], list[int]] | None = None

    def dtype(self) -> str:
        if (given := self.options.get("dtype")) is not None:
            return to_dtype(given)
        names = {_dtype_of(each) for each in (self.source, self.target) if each is not None}
        if len(names) > 1:
            raise InvalidArgumentError(f"the buffers hold both {' and '.join(sorted(names))}")
        name = names.pop() if names else "uint8"
        if name in _NUMBERS:
            return name
        if self.reduction is not None:
            raise InvalidArgumentError(
                f"cannot reduce {name}; if the buffer holds integers or floats, give its dtype"
            )
        return "uint8"  # Whatever is only moved can go as bytes.


_dtype_names: dict[object, str] = {}


def _dtype_of(buffer: Buffer) -> str:
    if (dtype := getattr(buffer, "dtype", None)) is not None:
        # NumPy takes microseconds to spell one.
        return _dtype_names.get(dtype) or _dtype_names.setdefault(dtype, to_dtype(dtype))
    try:
        view = memoryview(buffer)  # type: ignore[arg-type]
    except TypeError:
        return f"the elements of this {type(buffer).__name__}"
    with view:
        kind = _KINDS.get(view.format.lstrip("@=<"))
        return f"{kind}{8 * view.itemsize}" if kind else f"the format {view.format!r}"


def to_elements(counts: Iterable[SupportsIndex] | None, what: str) -> list[int]:
    try:
        numbers = [operator.index(count) for count in counts]  # type: ignore[union-attr]
    except TypeError:
        numbers = [-1]
    if not all(0 <= number < 1 << 64 for number in numbers):
        raise InvalidArgumentError(f"{what} is a whole number for each rank, not {counts!r}")
    return numbers
