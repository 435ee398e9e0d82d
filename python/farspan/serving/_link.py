"""A store for an engine: whatever goes wrong with the pool, a key is merely not ok."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence

from farspan._arguments import Buffer
from farspan._errors import DeniedError, Error, InvalidArgumentError, NotFoundError
from farspan._native import Notifier
from farspan._pool import connect
from farspan._registration import Registration
from farspan._store import Batch, Key, Store, Value
from farspan.serving._options import Layout, Options

logger = logging.getLogger("farspan.serving")

_SECONDS_BETWEEN_WARNINGS = 60.0
_SECONDS_BETWEEN_CHECKS = 1.0
#: Keys that nobody puts. They spread over the nodes, so they show how much of a store answers.
_PROBES = [f"farspan-probe-{index}" for index in range(64)]


class Job:
    """A batch, or the lack of one while the pool is away."""

    def __init__(self, count: int, batch: Batch | None, blame: Callable[[Error], None]) -> None:
        self._ok = [False] * count
        self._batch = batch
        self._blame = blame

    def done(self) -> bool:
        return self._batch is None or self._batch.done()

    def notify(self, notifier: Notifier, tag: int) -> bool:
        """As `Batch.notify`. Returns False, and gives no tag, if there is no batch."""
        if self._batch is None:
            return False
        self._batch.notify(notifier, tag)
        return True

    def result(self) -> list[bool]:
        """Waits, and says which keys were ok. Afterwards nothing touches or holds its buffers."""
        if (batch := self._batch) is not None:
            try:
                result = batch.result()
            except BaseException:
                batch.cancel()
                raise
            self._ok, self._batch = result.ok, None
            failures = (error for error in result.errors.values() if error.code != "cancelled")
            if (error := next(failures, None)) is not None:
                self._blame(error)
        return self._ok

    def wait(self) -> None:
        """Any thread may call this and `cancel`."""
        if (batch := self._batch) is not None:
            batch.wait()

    def cancel(self) -> None:
        if (batch := self._batch) is not None:
            batch.cancel()


class _Connection:
    def __init__(self, options: Options, name: str, fingerprint: str) -> None:
        self._timeout = options.timeout
        self.pool = connect(
            options.pool,
            transport=options.transport,
            timeout=options.timeout,
            token_file=options.token_file,
        )
        self.store = self.pool.store(
            name,
            fingerprint=fingerprint,
            copies=options.copies,
            key=options.key_file,
            timeout=options.timeout,
        )

    def failed_probes(self) -> int:
        return len(self.store.exists_batch(_PROBES, timeout=self._timeout).result().errors)


class Link:
    """Thread-safe. Only the constructor, `clear` and `close` wait for the pool.

    After a failure, a thread of its own probes the store. While no node answers, jobs fail at once.
    While some do not, it tries new connections, and changes to one that reaches more: that is how
    it finds a restarted pool and remakes a removed store.
    """

    def __init__(self, options: Options, layout: Layout) -> None:
        """Waits for the first attempt to connect, for one timeout at most. Raises
        InvalidArgumentError or DeniedError if that shows the options to be wrong."""
        self._options = options
        self._name = options.store_name(layout)
        self._fingerprint = options.fingerprint(layout)

        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        self._is_up = False
        self._jobs: weakref.WeakSet[Job] = weakref.WeakSet()
        self._next_warning = -math.inf

        # A lock apart, since registering is slow and must not hold up jobs.
        self._buffers_lock = threading.Lock()
        self._buffers: list[Buffer] = []
        self._registrations: list[Registration] = []

        self._refusal: Error | None = None
        self._tried = threading.Event()
        self._in_doubt = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="farspan-link", daemon=True)
        self._thread.start()
        self._tried.wait(options.timeout)
        if self._refusal is not None:
            self.close()
            raise self._refusal

    @property
    def is_up(self) -> bool:
        return self._is_up

    def find(self, keys: Sequence[Key], *, pin: bool = True) -> Job:
        """With `pin`, the values that are there stay long enough to be loaded."""
        seconds, timeout = self._options.pin, self._options.timeout
        if pin and seconds > 0:
            return self._start(keys, lambda store: store.pin_batch(keys, seconds, timeout=timeout))
        return self._start(keys, lambda store: store.exists_batch(keys, timeout=timeout))

    # A transfer may be long, so what bounds it is the silence of its nodes.

    def get(self, keys: Sequence[Key], destinations: Sequence[Value]) -> Job:
        return self._start(keys, lambda store: store.get_batch(keys, destinations))

    def put(self, keys: Sequence[Key], values: Sequence[Value]) -> Job:
        return self._start(keys, lambda store: store.put_batch(keys, values))

    def remove(self, keys: Sequence[Key]) -> Job:
        timeout = self._options.timeout
        return self._start(keys, lambda store: store.remove_batch(keys, timeout=timeout))

    def clear(self) -> None:
        """Removes the store. Its other clients notice within seconds, and all make it again."""
        options = self._options
        try:
            with connect(
                options.pool, timeout=options.timeout, token_file=options.token_file
            ) as pool:
                pool.remove_store(self._name, timeout=options.timeout)
        except NotFoundError:
            pass
        except Error as error:
            logger.error("Farspan: store %s was not cleared: %s", self._name, error)
            return
        with self._buffers_lock:
            self._change_to(None)
        self._in_doubt.set()

    def register(self, buffer: Buffer) -> None:
        """Lets NICs reach `buffer` until `close`, on this connection and on later ones."""
        with self._buffers_lock:
            self._buffers.append(buffer)
            if self._connection is not None:
                self._register(self._connection, buffer)

    def close(self) -> None:
        """Cancels the jobs. Afterwards nothing touches their buffers or holds a registered one."""
        self._closed.set()
        self._in_doubt.set()
        with self._buffers_lock:
            self._change_to(None)
            self._buffers.clear()
        self._thread.join(self._options.timeout)

    def warn(self, cause: object) -> None:
        """Logs why keys are missed, unless that was done lately."""
        with self._lock:
            if time.monotonic() < self._next_warning:
                return
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
        logger.warning("Farspan: failures of store %s count as misses: %s", self._name, cause)

    def _start(self, keys: Sequence[Key], submit: Callable[[Store], Batch]) -> Job:
        try:
            with self._lock:
                if keys and self._is_up and self._connection is not None:
                    job = Job(len(keys), submit(self._connection.store), self._blame)
                    self._jobs.add(job)
                    return job
        except Error as error:
            self._blame(error)
        return Job(len(keys), None, self._blame)

    def _blame(self, error: Error) -> None:
        self.warn(error)
        self._in_doubt.set()

    def _keep(self) -> None:
        while not self._closed.is_set():
            self._in_doubt.clear()
            try:
                is_whole = self._check()
            except Error as error:
                is_whole = False
                if isinstance(error, InvalidArgumentError | DeniedError):
                    self._refusal = error
                self.warn(error)
            self._tried.set()
            if not self._closed.wait(_SECONDS_BETWEEN_CHECKS) and is_whole:
                self._in_doubt.wait()

    def _check(self) -> bool:
        """Returns whether all of the store is known to answer."""
        current = self._connection
        if current is not None and self._probe(current) == 0:
            return True
        if self._closed.is_set():
            return False
        fresh = _Connection(self._options, self._name, self._fingerprint)
        if current is not None:
            # The one in use may only be busy, or have recovered by now. Changing would cancel its
            # jobs and register the engine's memory anew.
            to_beat = fresh.failed_probes()
            for job in self._unfinished():
                job.wait()
            if self._probe(current) <= to_beat:
                return False
        with self._buffers_lock:
            if not self._closed.is_set():
                self._change_to(fresh)
        return False

    def _probe(self, connection: _Connection) -> int:
        failed = connection.failed_probes()
        with self._lock:
            self._is_up = failed < len(_PROBES) and self._connection is connection
        return failed

    def _unfinished(self) -> list[Job]:
        with self._lock:
            return list(self._jobs)

    def _change_to(self, connection: _Connection | None) -> None:
        """Needs `_buffers_lock`."""
        with self._lock:
            # The old one is let go on return, and so not under this lock.
            _old, self._connection, self._is_up = self._connection, None, False
        for job in self._unfinished():
            job.cancel()
        self._registrations.clear()
        if connection is None:
            return
        for buffer in self._buffers:
            self._register(connection, buffer)
        with self._lock:
            self._connection, self._is_up = connection, True
        logger.info("Farspan: using store %s of %s", self._name, self._options.pool)

    def _register(self, connection: _Connection, buffer: Buffer) -> None:
        try:
            registration = connection.pool.register_buffer(buffer)
        except Error as error:
            logger.warning("Farspan: RDMA will copy the engine's host memory: %s", error)
            return
        self._registrations.append(registration)
        logger.info("Farspan: host memory uses %s: %s", registration.method, registration.reason)
