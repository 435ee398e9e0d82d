"""vLLM's secondary tier, behind its own cache in host memory."""

from dataclasses import asdict, dataclass, field
from itertools import compress
from typing import Any

import vllm
from vllm.v1.kv_offload.base import (
    Locality,
    LookupResult,
    Medium,
    OffloadingSpec,
    OffloadKey,
    ReqContext,
    ScheduleEndContext,
)
from vllm.v1.kv_offload.tiering.base import (
    JobResult,
    ParentContext,
    SecondaryTierManager,
    TransferJob,
)

from farspan.serving._link import Job, Link
from farspan.serving._options import Layout, Options, digest

__all__ = ["FarspanTier"]


def _layout(spec: OffloadingSpec, chunk_bytes: int) -> Layout:
    config, parallel = spec.config, spec.config.parallel
    return {
        "engine": "vllm",
        "version": vllm.__version__,
        "model": config.model.name,
        "dtype": config.model.dtype,
        "layout": config.kv_cache_layout,
        "canonical": config.canonical_layout and config.canonical_kv_replicas,
        "replicated": spec.replicated_layout,
        "groups": digest([asdict(group) for group in config.groups]),
        "chunk": [config.cache.tokens_per_hash, config.cache.blocks_per_chunk, chunk_bytes],
        "block_bytes": config.worker_kv_bytes_per_block,
        "tp_pp_pcp_dcp": [parallel.tp_size, parallel.pp_size, parallel.pcp_size, parallel.dcp_size],
        "rank": parallel.rank,
    }


@dataclass
class _Request:
    """What one request has asked about."""

    answers: dict[OffloadKey, LookupResult] = field(default_factory=dict)
    #: In the order of asking, which is that of the tokens.
    unsent: list[OffloadKey] = field(default_factory=list)


class FarspanTier(SecondaryTierManager):  # type: ignore[misc]
    """Takes its entry of `secondary_tiers` as keywords. vLLM calls it under its manager's lock, and
    only `drain_jobs` and `shutdown` wait."""

    medium = Medium.STORAGE

    def __init__(
        self,
        offloading_spec: OffloadingSpec,
        parent_ctx: ParentContext,
        tier_type: str,
        backpressure_detector: Any = None,
        access_mode: str = "readwrite",
        locality: str = "REMOTE",
        **params: object,
    ) -> None:
        super().__init__(offloading_spec, parent_ctx, tier_type, backpressure_detector, access_mode)
        self.locality = Locality(locality)
        self._link = Link(Options.parse(params), _layout(offloading_spec, self.block_size_bytes))
        self._memory = parent_ctx.kv_view.cast("B")
        self._link.register(self._memory)
        self._requests: dict[str, _Request] = {}
        self._unsent: dict[str, _Request] = {}
        self._lookups: list[tuple[_Request, list[OffloadKey], Job]] = []
        self._transfers: list[tuple[TransferJob, Job]] = []
        self._finished: list[JobResult] = []

    def lookup(self, key: OffloadKey, req_context: ReqContext) -> LookupResult:
        """A step's new keys go out at its end, in one batch for each request."""
        request = self._requests.get(req_context.req_id)
        if request is None:
            request = self._requests[req_context.req_id] = _Request()
        if key not in request.answers:
            if not self._link.is_up:
                return LookupResult.MISS
            request.answers[key] = LookupResult.RETRY
            request.unsent.append(key)
            self._unsent[req_context.req_id] = request
        return request.answers[key]

    def on_schedule_end(self, context: ScheduleEndContext) -> None:
        for request in self._unsent.values():
            keys, request.unsent = request.unsent, []
            self._lookups.append((request, keys, self._link.find(keys)))
        self._unsent.clear()

    def on_request_finished(self, req_context: ReqContext) -> None:
        self._requests.pop(req_context.req_id, None)
        self._unsent.pop(req_context.req_id, None)

    def submit_store(self, job_metadata: TransferJob) -> None:
        job = self._link.put(list(job_metadata.keys), self._chunks(job_metadata))
        self._transfers.append((job_metadata, job))

    def submit_load(self, job_metadata: TransferJob) -> None:
        if not job_metadata.materialize():
            # The host cache has no room. vLLM asks that this be reported as a success.
            self._finished.append(JobResult(job_metadata.job_id, success=True, transfer_bytes=0))
            return
        job = self._link.get(list(job_metadata.keys), self._chunks(job_metadata))
        self._transfers.append((job_metadata, job))

    def get_finished_jobs(self) -> list[JobResult]:
        lookups, self._lookups = self._lookups, []
        for request, keys, job in lookups:
            if not job.done():
                self._lookups.append((request, keys, job))
                continue
            for key, ok in zip(keys, job.result(), strict=True):
                request.answers[key] = LookupResult.HIT if ok else LookupResult.MISS
        self._collect(wait=False)
        finished, self._finished = self._finished, []
        return finished

    def drain_jobs(self) -> None:
        self._collect(wait=True)

    def shutdown(self) -> None:
        # vLLM unmaps the host cache next, which it cannot while a view of it is left.
        self._link.close()
        self.drain_jobs()
        self._memory.release()

    def _chunks(self, transfer: TransferJob) -> list[memoryview]:
        size = self.block_size_bytes
        return [self._memory[at * size : (at + 1) * size] for at in map(int, transfer.chunk_ids)]

    def _collect(self, *, wait: bool) -> None:
        transfers, self._transfers = self._transfers, []
        for transfer, job in transfers:
            if wait or job.done():
                self._finished.append(self._conclude(transfer, job.result()))
            else:
                self._transfers.append((transfer, job))

    def _conclude(self, transfer: TransferJob, ok: list[bool]) -> JobResult:
        moved = list(compress(transfer.keys, ok))
        result = JobResult(
            transfer.job_id, success=all(ok), transfer_bytes=len(moved) * self.block_size_bytes
        )
        if not transfer.is_promotion:
            # If this request is preempted, it comes back for what it has just stored.
            if (request := self._requests.get(transfer.req_context.req_id)) is not None:
                for key in moved:
                    if request.answers.get(key) is LookupResult.MISS:
                        del request.answers[key]
        elif not result.success:
            # vLLM would load them again for as long as they are hits.
            result.successful_keys = moved
            lost = set(transfer.keys).difference(moved)
            for request in self._requests.values():
                for key in request.answers.keys() & lost:
                    request.answers[key] = LookupResult.MISS
        return result
