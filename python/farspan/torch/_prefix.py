"""Lets `generate` take the keys and values of its prompt's prefix from a store."""

import array
import functools
import hashlib
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]
from transformers import GenerationMixin

from farspan import (
    Error,
    InvalidArgumentError,
    LostError,
    NotFoundError,
    Pool,
    Store,
    TimedOutError,
)
from farspan._arguments import Size, to_size
from farspan._closing import Closing
from farspan._store import BatchResult
from farspan.torch._identity import Digests, State, Unfit, examine
from farspan.torch._link import check_pool, current_queue
from farspan.torch._prefill import Inputs, Layout, Prompt, Recording, Resumption, Row, probe

#: The keys cover the model, so that models share a store. Raise this with any change to the values.
_FINGERPRINT = "farspan.torch prefixes 1"
#: After a lookup has timed out, the pool is left alone for this many times as long.
_PAUSE = 5
#: How many variants of a model, such as its adapters, are remembered as probed.
_MOST_PROBES = 64
_FAILURES = (Error, torch.OutOfMemoryError)

_log = logging.getLogger("farspan.torch")


@dataclass(frozen=True, kw_only=True)
class PrefixStats:
    """Tokens are counted without padding, and once for equal rows of a batch."""

    calls: int
    #: Of the calls that were not computed plainly.
    prompt_tokens: int
    reused_tokens: int
    #: Those that this process was the first to put.
    saved_tokens: int
    #: Not saved, because the backlog was full.
    dropped_tokens: int
    #: Lookups and saves that failed, wholly or in part.
    failures: int
    last_failure: str | None
    #: The calls that neither reused nor saved anything, by reason.
    computed_plainly: dict[str, int]

    def __str__(self) -> str:
        lines = [
            f"{self.calls} calls reused {self.reused_tokens} of {self.prompt_tokens} tokens, "
            f"saved {self.saved_tokens} and dropped {self.dropped_tokens}"
        ]
        if self.failures:
            lines.append(f"{self.failures} failed, the last one with: {self.last_failure}")
        lines += [f"{n} computed plainly: {reason}" for reason, n in self.computed_plainly.items()]
        return "\n".join(lines)


def reuse_prefixes(
    model: nn.Module,
    pool: Pool,
    *,
    store: str = "prefixes",
    block_tokens: int = 32,
    timeout: float = 2.0,
    backlog: Size = "2GiB",
) -> "PrefixReuse":
    """From now on `model.generate` skips the blocks of its prompt that any process with the same
    model has saved in `store`, and saves the others in the background.

    It hashes the weights now, and again when they change. A lookup takes at most `timeout` seconds,
    and any failure of the pool is a miss. Blocks beyond a `backlog` of unsaved ones are dropped.
    """
    modules = model.modules() if isinstance(model, nn.Module) else ()
    inner = next((each for each in modules if isinstance(each, GenerationMixin)), None)
    if inner is None:
        raise InvalidArgumentError(
            f"reuse_prefixes takes a model of transformers that generates, not {type(model)}"
        )
    if isinstance(vars(inner).get("generate"), _Generate):
        raise InvalidArgumentError("this model reuses prefixes already; close that first")
    if not isinstance(block_tokens, int) or block_tokens < 1:
        raise InvalidArgumentError(f"block_tokens is a whole number from 1, not {block_tokens!r}")
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise InvalidArgumentError(f"timeout is a number of seconds above 0, not {timeout!r}")
    return PrefixReuse(
        inner, check_pool(pool), store, block_tokens, timeout, to_size(backlog, "backlog")
    )


@dataclass
class _Chain:
    """The whole blocks of one row of a batch."""

    index: int
    row: Row
    keys: list[bytes]
    #: For each block, whether the store has it.
    found: list[bool]

    @property
    def hits(self) -> int:
        return [*self.found, False].index(False)


@dataclass(frozen=True)
class _Save:
    """Blocks to save, each as its key, its row and its first column in the recording."""

    layout: Layout
    recording: Recording
    blocks: list[tuple[bytes, int, int]]
    #: The bytes recorded, of all rows.
    size: int


class PrefixReuse(Closing):
    """From `reuse_prefixes`. It lasts as long as the model, or until `close`. Thread-safe."""

    def __init__(
        self, model: Any, pool: Pool, store: str, block_tokens: int, timeout: float, backlog: int
    ) -> None:
        self._model, self._pool, self._name = model, pool, store
        self._block, self._timeout, self._backlog = block_tokens, timeout, backlog
        self._store: Store | None = None
        self._paused_until = 0.0

        self._identifying = threading.Lock()  # Guards these two.
        self._digests = Digests()
        self._probed: dict[bytes, Layout | str] = {}

        self._lock = threading.Lock()  # Guards the rest.
        self._counts: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._last_failure: str | None = None
        self._saves: dict[threading.Thread, int] = {}

        try:
            self._open(timeout)
        except InvalidArgumentError:
            raise
        except Error as error:
            self._fail(error)
        self.refresh()
        self._generate = _Generate(self, model.generate, vars(model).get("generate"))
        vars(model)["generate"] = self._generate
        self._hooks = [
            model.register_forward_pre_hook(_before, with_kwargs=True, prepend=True),
            model.register_forward_hook(_after),
        ]

    def stats(self) -> PrefixStats:
        """Saves count once they have finished."""
        names = ("calls", "prompt_tokens", "reused_tokens", "saved_tokens", "dropped_tokens")
        with self._lock:
            return PrefixStats(
                **{name: self._counts[name] for name in (*names, "failures")},
                last_failure=self._last_failure,
                computed_plainly=dict(self._reasons),
            )

    def flush(self) -> None:
        """Waits until the prompts so far are saved, or have failed to be."""
        with self._lock:
            saves = list(self._saves)
        for save in saves:
            save.join()

    def refresh(self) -> None:
        """Hashes all weights anew. It is needed only after a change that PyTorch does not count,
        as through `.data`, and that leaves a matrix's first row and first column as they were."""
        with self._identifying:
            self._digests = Digests()
        with suppress(Unfit):  # A call that meets it reports it.
            self._identify()

    def close(self) -> None:
        """Gives the model its own `generate` back, and waits for the saves."""
        self._abandon()
        self.flush()

    def _abandon(self) -> None:
        for hook in self._hooks:
            hook.remove()
        if vars(self._model).get("generate") is self._generate:
            del vars(self._model)["generate"]
            if self._generate.replaced is not None:
                vars(self._model)["generate"] = self._generate.replaced

    def _identify(self) -> tuple[State, Layout, bytes]:
        """The last is the hash from which every chain of keys starts."""
        with self._identifying:
            state = examine(self._model)
            if state.settings not in self._probed:
                found: Layout | str
                try:
                    found = probe(self._model, state.device)
                except Unfit as reason:
                    found = str(reason)
                self._probed = dict(list(self._probed.items())[-_MOST_PROBES:])
                self._probed[state.settings] = found
                state = examine(self._model)  # Some modules set themselves up in their first pass.
                self._probed[state.settings] = found
            if isinstance(layout := self._probed[state.settings], str):
                raise Unfit(layout)
            described = repr((layout, self._block)).encode()
            root = hashlib.sha256(state.settings + self._digests.of(state.tensors) + described)
        return state, layout, root.digest()

    def _begin(self, call: "_Call", inputs: Inputs) -> Inputs:
        """Fills the cache with what the store has. Returns the inputs for the rest."""
        if time.monotonic() < self._paused_until:
            raise Unfit("a lookup has timed out a moment ago")
        if self._model.config.is_encoder_decoder:
            raise Unfit("the model has an encoder")
        prompt = Prompt(inputs, self._model.config)
        try:
            state, layout, root = self._identify()
        except _FAILURES as error:
            self._fail(error)
            raise Unfit("the model could not be examined") from error
        if state.rope_limit is not None and prompt.length >= state.rope_limit:
            raise Unfit(f"RoPE scales with the length of prompts from {state.rope_limit} tokens on")
        chains: dict[Row, _Chain] = {}
        for index, row in enumerate(prompt.rows):
            if row not in chains:
                keys = _chained_keys(root, row.tokens, self._block)
                chains[row] = _Chain(index, row, keys, [False] * len(keys))
        self._count(prompt_tokens=sum(len(row.tokens) for row in chains))
        try:
            records = self._look_up(list(chains.values()), prompt, layout, state.device)
            if records is not None and len(chains) < len(prompt.rows):
                numbers = {row: number for number, row in enumerate(chains)}
                records = records[[numbers[row] for row in prompt.rows]]
        except _FAILURES as error:
            self._fail_lookup(error)
            return inputs
        cut = 0
        if records is not None:
            cut = records.shape[1]
            call.resumption = Resumption(prompt.cache, layout, records)
            self._count(reused_tokens=sum(max(0, cut - row.padding) for row in chains))
        call.save = self._plan_save(list(chains.values()), cut, layout, prompt)
        return prompt.without(cut)

    def _look_up(
        self, chains: list[_Chain], prompt: Prompt, layout: Layout, device: torch.device
    ) -> Tensor | None:
        """The records of the columns that all rows have in the store. Updates `found`."""
        block, deadline = self._block, time.monotonic() + self._timeout

        def left() -> float:
            return max(1e-3, deadline - time.monotonic())

        def columns() -> int:
            return min(prompt.most, *(each.row.padding + each.hits * block for each in chains))

        def note(result: BatchResult, asked: list[tuple[int, int]]) -> None:
            for (row, number), ok in zip(asked, result.ok, strict=True):
                chains[row].found[number] = ok
            errors.extend(result.errors.values())

        # Of all rows, the earlier blocks come first.
        asked = [(row, n) for row, chain in enumerate(chains) for n in range(len(chain.keys))]
        asked.sort(key=lambda place: place[1])
        if not asked:
            return None
        errors: list[Error] = []
        store, records = self._open(left()), None
        keys = [chains[row].keys[number] for row, number in asked]
        # Half of the time is kept for fetching the blocks that precede a silent node's.
        note(store.exists_batch(keys, timeout=left() / 2).result(), asked)
        cut = columns()
        asked = [(row, n) for row, n in asked if chains[row].row.padding + n * block < cut]
        if asked:
            shape = (len(chains), cut + block, layout.record_bytes)
            records = torch.empty(shape, dtype=torch.uint8, device=device)
            for each, chain in zip(records, chains, strict=True):
                each[: chain.row.padding] = 0
            keys = [chains[row].keys[number] for row, number in asked]
            firsts = [(row, chains[row].row.padding + number * block) for row, number in asked]
            places = [to_dlpack(records[row, first : first + block]) for row, first in firsts]
            batch = store.get_batch(keys, places, queue=current_queue(device), timeout=left())
            note(batch.result(), asked)
        if errors:
            self._fail_lookup(max(errors, key=lambda error: isinstance(error, TimedOutError)))
        return records[:, : columns()] if records is not None and columns() else None

    def _plan_save(
        self, chains: list[_Chain], cut: int, layout: Layout, prompt: Prompt
    ) -> _Save | None:
        """Padded rows are not saved: a few models count the padding in some of their positions."""
        missing: dict[bytes, tuple[int, int]] = {}
        for chain in chains:
            for number, key in enumerate(chain.keys):
                if not chain.row.padding and not chain.found[number]:
                    missing.setdefault(key, (chain.index, number * self._block - cut))
        blocks = sorted(((key, *place) for key, place in missing.items()), key=lambda b: b[2])
        with self._lock:
            self._saves = {save: size for save, size in self._saves.items() if save.is_alive()}
            room = max(0, self._backlog - sum(self._saves.values()))
        column_bytes = len(prompt.rows) * layout.record_bytes
        kept = [each for each in blocks if (each[2] + self._block) * column_bytes <= room]
        self._count(dropped_tokens=(len(blocks) - len(kept)) * self._block)
        if not kept:
            return None
        columns = kept[-1][2] + self._block
        return _Save(layout, Recording(prompt.cache, columns), kept, columns * column_bytes)

    def _start_save(self, save: _Save) -> None:
        states = save.recording.states
        if save.recording.layout != save.layout:
            return self._fail("the model has cached other keys and values than for a trial prompt")
        arguments = (save, current_queue(states[0].device))
        # It is no daemon, so a script that ends now still saves its prompt.
        thread = threading.Thread(target=self._save, args=arguments, name="farspan-save")
        with self._lock:
            try:
                thread.start()
            except RuntimeError:  # There are no more threads, or the interpreter is ending.
                self._counts["dropped_tokens"] += len(save.blocks) * self._block
            else:
                self._saves[thread] = save.size

    def _save(self, save: _Save, queue: torch.cuda.Stream | None) -> None:
        """On a GPU this follows the pass on its stream, which also owns all the memory used."""
        states = save.recording.states
        try:
            with nullcontext() if queue is None else torch.cuda.stream(queue):
                values = self._pack(save)
                states.clear()
                keys = [key for key, _, _ in save.blocks]
                capsules = [to_dlpack(value) for value in values]
                result = self._open(None).put_batch(keys, capsules, queue=queue).result()
            self._count(saved_tokens=result.statuses.count("stored") * self._block)
            result.check()
        except _FAILURES as error:
            self._fail(error)
        finally:
            states.clear()

    def _pack(self, save: _Save) -> list[Tensor]:
        """Each row is copied in one piece, from its first block that is saved to its last."""
        firsts: dict[int, list[int]] = {}
        for _, row, first in save.blocks:
            firsts.setdefault(row, []).append(first)
        packed = {}
        for row, columns in firsts.items():
            span = slice(columns[0], columns[-1] + self._block)
            states = [each[row : row + 1, ..., span, :] for each in save.recording.states]
            packed[row] = save.layout.pack(states)[0]
        return [
            packed[row].narrow(0, first - firsts[row][0], self._block)
            for _, row, first in save.blocks
        ]

    def _open(self, timeout: float | None) -> Store:
        store = self._store
        if store is None:
            store = self._pool.store(self._name, fingerprint=_FINGERPRINT, timeout=timeout)
            self._store = store
        return store

    def _count(self, **amounts: int) -> None:
        with self._lock:
            self._counts.update(amounts)

    def _fail_lookup(self, error: Exception) -> None:
        if isinstance(error, TimedOutError):
            self._paused_until = time.monotonic() + _PAUSE * self._timeout
        self._fail(error)

    def _fail(self, error: Exception | str) -> None:
        if isinstance(error, LostError | NotFoundError):
            self._store = None  # Opening it again makes a new one.
        with self._lock:
            self._counts["failures"] += 1
            self._last_failure = str(error)
            count = self._counts["failures"]
        if count.bit_count() == 1:
            _log.warning("reusing prefixes has failed (%d so far): %s", count, error)

    def _note_plain(self, reason: str) -> None:
        with self._lock:
            self._reasons[reason] += 1
            is_new = self._reasons[reason] == 1
        if is_new:
            _log.warning("prefixes are not reused: %s", reason)


def _chained_keys(root: bytes, tokens: tuple[int, ...], block: int) -> list[bytes]:
    keys = [root]
    for end in range(block, len(tokens) + 1, block):
        keys.append(hashlib.sha256(keys[-1] + array.array("q", tokens[end - block : end])).digest())
    return keys[1:]


@dataclass
class _Call:
    """One call of `generate`."""

    reuse: PrefixReuse
    has_begun: bool = False
    resumption: Resumption | None = None
    save: _Save | None = None

    def end_pass(self) -> _Save | None:
        """Leaves the cache as a plain pass would."""
        save, self.save = self.save, None
        if save is not None:
            save.recording.stop()
        if self.resumption is not None:
            self.resumption.finish()
        return save


_current: ContextVar[_Call | None] = ContextVar("farspan_generate", default=None)


class _Generate:
    """Stands in for a model's `generate`, and tells the hooks that its first pass is next."""

    def __init__(self, reuse: PrefixReuse, generate: Callable[..., Any], replaced: object) -> None:
        self._reuse, self.__wrapped__, self.replaced = reuse, generate, replaced

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled model generates plainly."""
        return functools.partial, (self.__wrapped__,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        reuse, call = self._reuse, _Call(self._reuse)
        reuse._count(calls=1)
        configs = (*args[1:2], kwargs.get("generation_config"), reuse._model.generation_config)
        chunks = (getattr(config, "prefill_chunk_size", None) for config in configs)
        if kwargs.get("prefill_chunk_size", any(chunks)):
            call.has_begun = True
            reuse._note_plain("the prompt is computed in chunks")
        token = _current.set(call)
        try:
            result = self.__wrapped__(*args, **kwargs)
        finally:
            _current.reset(token)
            call.end_pass()
        if not call.has_begun:
            reuse._note_plain("this way of generating calls the model by itself")
        return result


# These are plain functions, so that a copied or pickled model carries no pool along.
def _before(
    model: nn.Module, args: tuple[Any, ...], kwargs: Inputs
) -> tuple[tuple[Any, ...], Inputs] | None:
    call = _current.get()
    if call is None or call.has_begun or call.reuse._model is not model:
        return None
    call.has_begun = True
    try:
        if args:
            raise Unfit("the model is given inputs without names")
        return args, call.reuse._begin(call, kwargs)
    except Unfit as reason:
        call.reuse._note_plain(str(reason))
        return None


def _after(model: nn.Module, args: object, output: object) -> None:
    call = _current.get()
    if call is not None and call.reuse._model is model and (save := call.end_pass()):
        call.reuse._start_save(save)
