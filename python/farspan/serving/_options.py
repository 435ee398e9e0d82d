"""What every adapter's configuration may say."""

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields

from farspan._errors import InvalidArgumentError

#: All that an engine tells of what its bytes mean. It names the "engine", and perhaps the "model".
Layout = Mapping[str, object]


def describe(value: object) -> str:
    """The same text in every process."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)


def digest(value: object) -> str:
    return hashlib.sha256(describe(value).encode()).hexdigest()[:16]


def _refuse(name: str, expected: str, value: object) -> InvalidArgumentError:
    return InvalidArgumentError(f'Farspan\'s option "{name}" is {expected}, not {value!r}')


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/serving.md explains them."""

    pool: str = ""
    namespace: str = ""
    store: str | None = None
    copies: int | None = None
    timeout: float = 2.0
    pin: float = 10.0
    transport: str | None = None
    token_file: str | None = None
    key_file: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                raise InvalidArgumentError(
                    f'Farspan has no option "{name}"; its options are {", ".join(known)}'
                )
        values = {name: value for name, value in given.items() if value is not None}
        return cls(**{"pool": os.environ.get("FARSPAN_POOL", ""), **values})  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        for name in ("pool", "namespace", "store", "transport", "token_file", "key_file"):
            if not isinstance(getattr(self, name), str | None):
                raise _refuse(name, "text", getattr(self, name))
        if not self.pool.strip():
            raise InvalidArgumentError('no pool is named; give the option "pool", or FARSPAN_POOL')
        if self.copies is not None and (type(self.copies) is not int or not 1 <= self.copies <= 3):
            raise _refuse("copies", "1, 2 or 3", self.copies)
        if type(self.timeout) not in (int, float) or not 0 < self.timeout < math.inf:
            raise _refuse("timeout", "a positive number of seconds", self.timeout)
        if type(self.pin) not in (int, float) or not 0 <= self.pin <= 3600:
            raise _refuse("pin", "a number of seconds from 0 to 3600", self.pin)

    def fingerprint(self, layout: Layout) -> str:
        return describe({**layout, "namespace": self.namespace})

    def store_name(self, layout: Layout) -> str:
        if self.store is not None:
            return self.store
        model = str(layout.get("model") or self.namespace).rstrip("/").rpartition("/")[2]
        hint = re.sub(r"[^A-Za-z0-9._]+", "-", model)[:48]
        return f"{layout['engine']}-{hint}-{digest(self.fingerprint(layout))}"
