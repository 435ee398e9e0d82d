"""LMCache's native plug-in: an L2 adapter of its server."""

import contextlib
import itertools
import os
import select
import threading
from collections.abc import Sequence

import lmcache

from farspan._errors import InvalidArgumentError
from farspan._native import Notifier
from farspan.serving._link import Job, Link
from farspan.serving._options import Options

__all__ = ["FarspanConnector"]

#: The id, whether it succeeded, why not, and each key's outcome.
Completion = tuple[int, bool, str, list[bool]]


class FarspanConnector:
    """Takes `adapter_params` as keywords. Thread-safe; no method but `close` waits."""

    def __init__(self, **params: object) -> None:
        options = Options.parse(params)
        if not options.namespace:
            raise InvalidArgumentError(
                'give Farspan the option "namespace", naming the engine, its version and the KV '
                "cache's data type, as in \"vllm-0.36-bf16\": LMCache's keys do not hold these"
            )
        self._link = Link(options, {"engine": "lmcache", "version": lmcache.__version__})
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._jobs: dict[int, tuple[Job, bool]] = {}
        self._notifier = Notifier()
        # Jobs that never reached the pool. LMCache polls one descriptor, so an epoll joins the two.
        self._unsent: list[int] = []
        self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._either = select.epoll()
        self._either.register(self._notifier.fileno(), select.EPOLLIN)
        self._either.register(self._bell, select.EPOLLIN)

    def event_fd(self) -> int:
        """Readable while `drain_completions` has something to return."""
        return self._either.fileno()

    def submit_batch_get(self, keys: Sequence[str], views: Sequence[memoryview]) -> int:
        return self._track(self._link.get(keys, views))

    def submit_batch_set(self, keys: Sequence[str], views: Sequence[memoryview]) -> int:
        return self._track(self._link.put(keys, views), needs_all=True)

    def submit_batch_exists(self, keys: Sequence[str]) -> int:
        return self._track(self._link.find(keys))

    def submit_batch_delete(self, keys: Sequence[str]) -> int:
        return self._track(self._link.remove(keys))

    def drain_completions(self) -> list[Completion]:
        with self._lock:
            if self._either.closed:
                return []
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._bell)
            ids, self._unsent = [*self._unsent, *self._notifier.take()], []
            finished = [(job_id, *self._jobs.pop(job_id)) for job_id in ids]
        completions = []
        for job_id, job, needs_all in finished:
            ok = job.result()
            # LMCache drops all the hits of a lookup that fails, and takes a set as all or nothing.
            failed = ok.count(False) if needs_all else 0
            cause = f"{failed} of {len(ok)} keys were not stored" if failed else ""
            completions.append((job_id, not failed, cause, ok))
        return completions

    def close(self) -> None:
        self._link.close()
        with self._lock:
            if not self._either.closed:
                self._either.close()
                os.close(self._bell)
            self._jobs.clear()

    def _track(self, job: Job, *, needs_all: bool = False) -> int:
        with self._lock:
            job_id = next(self._ids)
            if not self._either.closed:
                self._jobs[job_id] = job, needs_all
                if not job.notify(self._notifier, job_id):
                    self._unsent.append(job_id)
                    os.eventfd_write(self._bell, 1)
            return job_id
