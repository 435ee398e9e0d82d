"""Holds one model's weights on the device while they are used, within the budget."""

import os
import statistics
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from farspan import Error, NoSpaceError
from farspan._arguments import Priority
from farspan._native import format_size
from farspan.torch._arena import ALIGNMENT, Arena, Piece, Zone
from farspan.torch._link import Link, current_queue
from farspan.torch._order import Order
from farspan.torch._plan import Plan, make_plan
from farspan.torch._stopwatch import Stopwatch
from farspan.torch._stored import Stored
from farspan.torch._tables import make_hot_rows

Result = TypeVar("Result")

#: Of an ample budget on the host, this is left for Farspan's own buffers and bookkeeping, and the
#: code that it pages in. They take about 9 MiB at most.
_OWN_BYTES = 12 << 20
_AMPLE_BUDGET = 128 << 20
#: A table below this share of the budget comes whole, which can be predicted. Rows cannot.
_SMALL_TABLE = 1 / 32
_FIRST_TRUST = 2
_MOST_TRUST = 8
#: A new plan refetches what it moves, so it has to be clearly better.
_WORTH_A_NEW_PLAN = 0.9


def refuse_budget(budget: int, needed: int, what: str) -> NoSpaceError:
    return NoSpaceError(
        f"a budget of {budget} bytes ({format_size(budget)}) is too small for {what}; the smallest "
        f"budget that works is {needed} bytes ({format_size(needed)})"
    )


def _whole_bytes(stored: Stored) -> int:
    whole = Piece(stored, 0, stored.rows)
    return whole.size + whole.room_size


class Pager:
    """Weights are in frames only for the length of one operator, so any other may be evicted.

    Those that recur in a known order are fetched ahead by it. Experts are fetched when they are
    routed to. A plan, made once the order repeats and revised now and then, keeps the hottest
    resident. Thread-safe: operators on one model's weights are issued one at a time.
    """

    def __init__(
        self,
        weights: Sequence[Stored],
        *,
        experts: Iterable[Sequence[Stored]],
        tables: Iterable[Stored],
        link: Link,
        device: torch.device,
        budget: int,
        local_bytes: int,
        prefetch: bool,
    ) -> None:
        """Each item of `experts` lists weights that are routed to together. Of `tables` the
        model only looks up rows."""
        self.link = link
        self.budget = budget
        self.local_bytes = local_bytes
        self.stopwatch = Stopwatch(device)
        self.device = device
        self._prefetches = prefetch
        self._companions = {stored: group for group in experts for stored in group}
        # The slack is for rows that are fetched, and so aligned, one by one.
        slack = sum(ALIGNMENT * s.rows for s in weights if s.is_stack or self.is_expert(s))
        enough = sum(map(_whole_bytes, weights)) + slack
        self._full_size = min(enough, (budget - local_bytes) // ALIGNMENT * ALIGNMENT)
        is_ample = device.type == "cpu" and budget >= _AMPLE_BUDGET
        self._usable = max(0, budget - local_bytes - _OWN_BYTES * is_ample)
        self._holds_all = enough <= self._usable
        # Where all else can stay on the device, the rest goes to large tables' hottest rows.
        large = [table for table in tables if not self.takes_whole(table)]
        spare = self._usable - ALIGNMENT - (enough - sum(map(_whole_bytes, large)))
        #: By table. Whoever installs the pager hands them on.
        self.hot = make_hot_rows(large, spare, device) if large and spare > 0 else {}
        self._make_arena()
        self._pieces: dict[Stored, dict[tuple[int, int], Piece]] = {s: {} for s in weights}
        self._used: dict[Piece, None] = {}
        self._order: Order[Piece] = Order()
        self._uses = self._planned_at = self._planned_pieces = 0
        #: Goes up by one with each ordered use, and past all `due`s when a prediction fails.
        self._clock = 0
        #: How many predicted uses have their frames.
        self._lead = 0
        self._expected: deque[Piece] = deque()
        self._awaited: set[Piece] = set()
        self._pinned: list[Piece] = []
        self._queue = current_queue(device)
        self._is_torn = False
        self._process = os.getpid()
        self._lock = threading.RLock()

    def _hot_bytes(self) -> int:
        return sum(rows.size for rows in self.hot.values())

    def _make_arena(self) -> None:
        space = self.budget - self.local_bytes - self._hot_bytes()
        size = min(self._full_size, space // ALIGNMENT * ALIGNMENT)
        #: Only an operator that needs it goes beyond this, so the rest is never resident.
        self._planned_size = min(size, self._usable - self._hot_bytes())
        self._planned_size -= self._planned_size % ALIGNMENT
        self._arena = Arena(size, self._planned_size, self.device)
        self._plan = Plan.empty(self._planned_size)

    def _give_up_hot_rows(self) -> None:
        """An operator needs their room, as when the model also multiplies by a table."""
        for table in self.hot:
            table.hot = None
        self.hot = {}
        self._plan.homes.clear()
        self._start_over()
        self._make_arena()
        self._planned_pieces = 0

    @property
    def size(self) -> int:
        return self._arena.size

    def resident_bytes(self) -> int:
        homes = sum(piece.content_bytes for piece in self._plan.homes)
        return self.local_bytes + self._hot_bytes() + homes

    def takes_whole(self, table: Stored) -> bool:
        """Whether a lookup should bring all of it."""
        is_kept = self._holds_all and table.format is None
        return is_kept or _whole_bytes(table) <= self._full_size * _SMALL_TABLE

    def is_expert(self, stored: Stored) -> bool:
        return stored in self._companions

    def is_first_of_expert(self, stored: Stored) -> bool:
        return self.is_expert(stored) and self._companions[stored][0] is stored

    def piece(self, stored: Stored, first: int, end: int) -> Piece:
        """What is fetched to get these rows: one expert of several, or else the whole weight."""
        if not (self.is_expert(stored) or (stored.is_stack and end - first == 1)):
            first, end = 0, stored.rows
        pieces = self._pieces[stored]
        if (first, end) not in pieces:
            piece = Piece(stored, first, end)
            piece.trust = 0 if self.is_expert(stored) else _FIRST_TRUST
            pieces.setdefault((first, end), piece)
        return pieces[first, end]

    def companions(self, piece: Piece) -> Iterator[Piece]:
        """The other weights of the same expert."""
        stored = piece.stored
        is_whole = piece.end - piece.first == stored.rows
        for other in self._companions.get(stored, ()):
            if other is not stored and is_whole and not other.is_stack:
                yield self.piece(other, 0, other.rows)
            elif other is not stored and not is_whole and other.rows == stored.rows:
                yield self.piece(other, piece.first, piece.end)

    def fits(self, piece: Piece) -> bool:
        return piece.size + piece.room_size <= self.size

    def _exclusively(self, work: Callable[[], Result]) -> Result:
        """Ctrl-C can come between any two statements, so after any exception it starts over."""
        with self._lock:
            if self._is_torn or self._process != os.getpid():
                self._start_over()
            self._is_torn = True
            try:
                result = work()
            except BaseException as error:
                # A read that only the traceback knows of must not go on filling a frame.
                traceback.clear_frames(error.__traceback__)
                raise
            self._is_torn = False
            return result

    def forget(self, stored: Stored) -> None:
        """Its size in the pool is about to change."""

        def work() -> None:
            self._evict_all(stored)
            for piece in self._pieces[stored].values():
                self._used.pop(piece, None)
                self._plan.homes.pop(piece, None)
            self._pieces[stored] = {}
            self._order = Order()
            self._drop_expectations()

        self._exclusively(work)

    def write(self, stored: Stored, first: int, values: Tensor) -> None:
        """Stores rows that are not in a frame."""

        def work() -> None:
            self._evict_all(stored)
            stored.write(first, values)

        self._exclusively(work)

    def expect(self, pieces: Iterable[Piece]) -> None:
        """These experts have been routed to, and are used next."""
        with self._lock:
            self._awaited.clear()
            self._expected = deque(pieces if self._prefetches else ())

    def hold(self, pieces: Sequence[Piece], use: Callable[[dict[Piece, int]], Result]) -> Result:
        """Calls `use` with the address at which each has its rows, expanded."""
        rooms = {p: Piece(p.stored, p.first, p.end, is_room=True) for p in pieces if p.room_size}
        needed = sum(piece.size + piece.room_size for piece in pieces)
        if self.size < needed <= self._full_size:
            self._exclusively(self._give_up_hot_rows)
        if needed > self.size:
            names = ", ".join(piece.stored.name for piece in pieces)
            raise refuse_budget(self.budget, self.local_bytes + needed, f"an operator on {names}")

        def work() -> Result:
            result = use(self._bring(pieces, rooms))
            self._pinned = []
            for room in rooms.values():
                self._arena.remove(room)
            self._fetch_ahead()
            return result

        return self._exclusively(work)

    def view(self, address: int, like: Tensor) -> Tensor:
        """A tensor in the arena with the shape and strides of `like`."""
        typed = self._arena.typed(like.dtype)
        return typed.as_strided(like.shape, like.stride(), address // like.element_size())

    def holds(self, tensor: Tensor) -> bool:
        return self._arena.holds(tensor)

    def write_back(self, piece: Piece) -> None:
        """Stores the frame of a held piece."""
        self._evict_all(piece.stored, but=piece)
        piece.stored.write(piece.first, self._arena.frame(piece))

    def _bring(self, pieces: Sequence[Piece], rooms: dict[Piece, Piece]) -> dict[Piece, int]:
        self.stopwatch.note_use()
        self._follow_queue()
        for piece in pieces:
            self._note_use(piece)
        self._pinned = [*pieces, *rooms.values()]
        if not all(self._place_now(each, each not in pieces) for each in self._pinned):
            self._place_in_a_row()
        stale = [piece for piece in pieces if piece.move and piece.move.future.done()]
        for piece in pieces:
            if not piece.is_filled and piece.move is None:
                self._start(piece)
        # If it is ahead, the last operator's end has fetched all that there is room for.
        if self._expected or self._lead == 0:
            self._fetch_ahead()
        addresses = {}
        for piece in pieces:
            self._await(piece, may_retry=piece in stale)
            address = rooms.get(piece, piece).address
            assert address is not None
            addresses[piece] = address
            if format := piece.stored.format:
                rows = self._arena.frame(rooms[piece]).view(piece.stored.dtype)
                format.decode(self._arena.frame(piece), rows.view(-1, piece.stored.width))
        return addresses

    def _follow_queue(self) -> None:
        """Transfers wait for the current CUDA stream only, so that must follow the last one."""
        queue = current_queue(self.device)
        if queue is not None and self._queue is not None and queue != self._queue:
            queue.wait_stream(self._queue)
            self._arena.bytes.record_stream(queue)
            self._queue = queue

    def _note_use(self, piece: Piece) -> None:
        self._uses += 1
        self._used[piece] = None
        piece.heat += 1
        if piece.is_guess:
            piece.is_guess, piece.trust = False, min(piece.trust + 1, _MOST_TRUST)
        if piece.trust <= 0:
            self._note_routed(piece)
        elif self._order.observe(piece):
            self._clock += 1
            self._lead = max(0, self._lead - 1)
        else:
            self._drop_predictions()
        self._consider_plan(piece)

    def _note_routed(self, piece: Piece) -> None:
        if piece in self._awaited:
            self._awaited.discard(piece)
        elif piece in self._expected:
            self._expected.remove(piece)
        else:
            self.expect(self.companions(piece))

    def _drop_predictions(self) -> None:
        self._clock += self._lead + 1
        self._lead = 0

    def _drop_expectations(self) -> None:
        self._drop_predictions()
        self.expect(())

    def _consider_plan(self, latest: Piece) -> None:
        count = len(self._used)
        since = self._uses - self._planned_at
        if self._planned_pieces == 0:
            is_time = self._order.period > 0 or (latest.trust <= 0 and since >= 4 * count)
        else:
            # Soon after new pieces appear, then ever more rarely.
            is_new = count != self._planned_pieces and self._order.period > 0
            is_time = since >= (count if is_new else min(max(count, self._planned_at), 16 * count))
        if not is_time:
            return
        pieces = list(self._used)
        plan = make_plan(pieces, self._planned_size)
        if plan.cost(pieces) < _WORTH_A_NEW_PLAN * self._plan.cost(pieces):
            self._plan = plan
            for piece in pieces:
                piece.home = plan.homes.get(piece)
        usual = statistics.median([piece.heat for piece in pieces if piece.trust > 0] or [0.0])
        for piece in pieces:
            # One that has been guessed wrongly, but is used in most passes, gets another chance.
            if piece.trust <= 0 and piece.heat > usual / 2 and not self.is_expert(piece.stored):
                piece.trust = 1
            piece.heat /= 2
        self._planned_at, self._planned_pieces = self._uses, count

    def _is_spare(self, piece: Piece) -> bool:
        return piece.due <= self._clock and piece not in self._awaited and self._is_loose(piece)

    def _is_loose(self, piece: Piece) -> bool:
        return piece not in self._pinned

    def _place(self, piece: Piece, zone: Zone, may_evict: Callable[[Piece], bool]) -> bool:
        address = self._arena.find(piece.size, zone, may_evict)
        if address is None:
            return False
        for other in self._arena.within(address, address + piece.size):
            other.trust -= other.is_guess
            self._evict(other)
        self._arena.add(piece, address)
        return True

    def _zone(self, piece: Piece) -> Zone:
        if piece.home is not None:
            return Zone(piece.home, piece.home + piece.size)
        return self._plan.ordered if piece.trust > 0 else self._plan.routed

    def _place_now(self, piece: Piece, is_room: bool) -> bool:
        """Evicts what is needed last, as far as it can tell."""
        if piece.address is not None:
            return True
        zone = self._plan.room if is_room else self._zone(piece)
        if self._place(piece, zone, self._is_spare):
            return True
        for other in self._arena.within(zone.start, zone.end):
            other.is_guess = False  # It is not the prediction's fault.
        self._drop_predictions()
        end = max(self._planned_size, piece.size)
        anywhere = Zone(0, end, cursor=end - piece.size)
        return any(self._place(piece, each, self._is_loose) for each in (zone, anywhere))

    def _place_in_a_row(self) -> None:
        """For when the operator's own frames are in each other's way."""
        for piece in self._pinned:
            if piece.address is not None:
                self._evict(piece)
        needed = sum(piece.size for piece in self._pinned)
        end = max(self._planned_size, needed)
        zone = Zone(end - needed, end)
        for piece in self._pinned:
            self._place(piece, zone, self._is_loose)

    def _start(self, piece: Piece, priority: Priority = "demand") -> None:
        self._arena.introduce(piece.stored.region.pool)
        piece.move = piece.stored.start_read(piece.first, self._arena.frame(piece), priority)

    def _await(self, piece: Piece, may_retry: bool) -> None:
        if piece.move is None:
            return
        try:
            self.link.wait(piece.move)
        except Error:
            # It may have failed long ago, for a node that has come back since.
            if not may_retry:
                raise
            self._start(piece)
            self.link.wait(piece.move)
        piece.is_filled, piece.move = True, None

    def _fetch_ahead(self) -> None:
        if not self._prefetches:
            return
        while self._expected and self._fetch(self._expected[0]):
            self._awaited.add(self._expected.popleft())
        while self._lead < self._order.period:
            piece = self._order.ahead(self._lead)
            if piece.trust > 0:
                is_absent = piece.address is None
                if not self._fetch(piece, "prefetch"):
                    return
                piece.is_guess |= is_absent
                piece.due = self._clock + self._lead + 1
            self._lead += 1

    def _fetch(self, piece: Piece, priority: Priority = "demand") -> bool:
        if piece.address is not None:
            return True
        if not self._place(piece, self._zone(piece), self._is_spare):
            return False
        self._start(piece, priority)
        return True

    def _evict(self, piece: Piece) -> None:
        if piece.move is not None:
            self.link.cancel(piece.move)
        piece.move, piece.is_guess = None, False
        self._arena.remove(piece)

    def _evict_all(self, stored: Stored, but: Piece | None = None) -> None:
        for piece in self._pieces[stored].values():
            if piece.address is not None and piece is not but:
                self._evict(piece)

    def _start_over(self) -> None:
        for piece in (piece for pieces in self._pieces.values() for piece in pieces.values()):
            if piece.move is not None:
                self.link.cancel(piece.move)
            piece.address, piece.move, piece.is_filled, piece.is_guess = None, None, False, False
            piece.home = self._plan.homes.get(piece)
        self._pinned, self._process = [], os.getpid()
        self._arena.clear()
        self._order = Order()
        self._drop_expectations()
