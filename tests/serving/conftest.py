"""Pools that fail in every way, for the adapters of serving engines."""

import os

import pytest

# The engines would report their use to their makers.
os.environ.update(DO_NOT_TRACK="1", LMCACHE_TRACK_USAGE="false", VLLM_NO_USAGE_STATS="1")


class Outage:
    """A pool of one node that fails in some way, and recovers at the same address."""

    #: For the adapters' option, and how long a test lets a failure take on a busy machine.
    timeout, patience = 1.0, 5.0

    def __init__(self, kind, start_cluster, eventually):
        self.kind, self._start_cluster, self._eventually = kind, start_cluster, eventually
        self.cluster = start_cluster(1)
        self.options = {"pool": self.cluster.url, "timeout": self.timeout, "transport": "tcp"}

    def begin(self):
        if self.kind == "killed":
            self.cluster.kill(0)
        elif self.kind == "frozen":
            self.cluster.freeze(0)
        else:
            with self.cluster.connect() as pool:
                # Its values may be hits until the node has heard of it.
                self._eventually(lambda: pool.status().nodes[0].store_keys > 0)
                pool.remove_store(pool.status().stores[0].name)
                self._eventually(lambda: pool.status().nodes[0].store_keys == 0)

    def end(self):
        if self.kind == "killed":
            self.cluster = self._start_cluster(1, "256MiB", "--listen", self.cluster.addresses[0])
        elif self.kind == "frozen":
            self.cluster.resume(0)


@pytest.fixture(params=["killed", "frozen", "store removed"])
def outage(request, start_cluster, eventually):
    return Outage(request.param, start_cluster, eventually)


@pytest.fixture(params=["killed", "frozen"])
def absence(request, start_cluster, eventually):
    return Outage(request.param, start_cluster, eventually)


@pytest.fixture
def options(cluster):
    """For tests in which nothing fails."""
    return {"pool": cluster.url, "timeout": 30}
