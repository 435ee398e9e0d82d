"""What callers may pass, and its checking."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias

from typing_extensions import Buffer as HasBuffer

from farspan import _native
from farspan._errors import InvalidArgumentError, OutOfRangeError


class HasDlpack(Protocol):
    def __dlpack_device__(self) -> Any: ...


Buffer: TypeAlias = HasBuffer | HasDlpack
#: Bytes, or text such as "4GiB".
Size: TypeAlias = SupportsIndex | float | str
#: A CUDA stream of PyTorch, CuPy or cuda.core, or its handle.
Queue: TypeAlias = object
Mode: TypeAlias = Literal["r", "w"]
Priority: TypeAlias = Literal["demand", "prefetch"]
Hint: TypeAlias = Literal["will_need", "done_with", "read_mostly"]
#: A file's path, or its content.
Source: TypeAlias = str | os.PathLike[str] | bytes
#: 32 random bytes, or the path of a file that has them or 64 hexadecimal digits.
EncryptionKey: TypeAlias = bytes | bytearray | str | os.PathLike[str]
#: Its bytes, or its file's absolute path.
KeptKey: TypeAlias = bytes | str | None
Setting: TypeAlias = str | int | float | os.PathLike[str] | None
#: Settings by their flags' names, with values as users type them.
Words: TypeAlias = list[tuple[str, str]]

_LIMIT = 1 << 64


def to_words(settings: Mapping[str, Setting]) -> Words:
    return [
        (name.replace("_", "-"), f"{value:f}" if isinstance(value, float) else str(value))
        for name, value in settings.items()
        if value is not None
    ]


def to_size(value: Size, what: str) -> int:
    if isinstance(value, str):
        try:
            return _native.parse_size(value)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{what}: {error}") from None
    if isinstance(value, float):
        if 0 <= value < _LIMIT:
            return int(value)
    elif isinstance(value, SupportsIndex) and 0 <= operator.index(value) < _LIMIT:
        return operator.index(value)
    raise InvalidArgumentError(f'{what} is a number of bytes or text like "4GiB", not {value!r}')


def to_offset(value: SupportsIndex) -> int:
    if not isinstance(value, SupportsIndex):
        raise InvalidArgumentError(f"an offset is a whole number of bytes, not {value!r}")
    if not 0 <= operator.index(value) < _LIMIT:
        raise OutOfRangeError(f"the offset {value} is outside every region")
    return operator.index(value)


def to_name(name: str, what: str = "a region's name") -> bytes:
    if not isinstance(name, str):
        raise InvalidArgumentError(f"{what} is text, not {name!r}")
    # What is not Unicode is left for the pool to refuse.
    return name.encode("utf-8", "surrogatepass")


def to_redundancy(redundancy: str | None) -> str:
    """In its one spelling."""
    if redundancy is None:
        return "none"
    return _native.parse_redundancy(to_name(redundancy, 'redundancy, such as "2x" or "4+2",'))


def keep_key(key: EncryptionKey | None) -> KeptKey:
    """In a form that lasts, and can be pickled. No message shows what was given."""
    if key is None:
        return None
    if isinstance(key, bytes | bytearray):
        return bytes(key)
    if not isinstance(key, str | os.PathLike) or 0 in os.fsencode(key):
        raise InvalidArgumentError(
            f"a key is 32 bytes or the path of a file, not this {type(key).__name__}"
        )
    path = os.fsdecode(key)
    return os.path.abspath(path) if os.path.exists(path) else path


def to_key(key: KeptKey) -> _native.EncryptionKey | None:
    if isinstance(key, str):
        return _native.read_key(os.fsencode(key))
    return None if key is None else _native.EncryptionKey(key)


def to_tenant(name: str) -> bytes:
    return to_name(name, "a tenant's name")


def to_handle(queue: Queue) -> int:
    if queue is None:
        return 0
    if isinstance(queue, int) and 0 <= queue < _LIMIT:
        return queue
    for attribute in ("cuda_stream", "ptr"):
        if isinstance(handle := getattr(queue, attribute, None), int):
            return handle
    if hasattr(queue, "__cuda_stream__"):
        return int(queue.__cuda_stream__()[1])
    raise InvalidArgumentError(f"a queue is a CUDA stream or its handle, not {queue!r}")


def to_dtype(dtype: object) -> str:
    """The name of a NumPy or PyTorch type."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def is_writing(mode: Mode) -> bool:
    if mode not in ("r", "w"):
        raise InvalidArgumentError(f'the mode is "r" or "w", not {mode!r}')
    return mode == "w"


def is_prefetch(priority: Priority) -> bool:
    if priority not in ("demand", "prefetch"):
        raise InvalidArgumentError(f'the priority is "demand" or "prefetch", not {priority!r}')
    return priority == "prefetch"


def to_word(text: str, what: str) -> str:
    return to_name(text, what).decode(errors="replace")


def to_count(value: SupportsIndex, what: str) -> int:
    if not isinstance(value, SupportsIndex) or not 0 <= operator.index(value) < 1 << 32:
        raise InvalidArgumentError(f"{what} is a whole number from 0 to 2**32 - 1, not {value!r}")
    return operator.index(value)


def to_counts(values: Iterable[SupportsIndex], what: str) -> list[int]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes):
        raise InvalidArgumentError(f"{what} is a list of GPUs' numbers, not {values!r}")
    return [to_count(value, f"each of {what}") for value in values]


def to_source(source: Source) -> tuple[bytes, bytes | None]:
    """A name, and the content unless it is to be read from there."""
    if isinstance(source, bytes):
        return b"", source
    if not isinstance(source, str | os.PathLike) or {10, 0} & set(os.fsencode(source)):
        raise InvalidArgumentError(f"a file is a path, or its content as bytes; not {source!r:.60}")
    return os.fsencode(source), None


def to_hints(gpu_type: str, nic_gbit_per_s: float, gpu_memory: Size) -> tuple[str, float, int]:
    if not isinstance(nic_gbit_per_s, int | float):
        raise InvalidArgumentError(f"nic_gbit_per_s is a number, not {nic_gbit_per_s!r}")
    return to_word(gpu_type, "gpu_type"), float(nic_gbit_per_s), to_size(gpu_memory, "gpu_memory")
