import os

import farspan
import pytest

DATA = os.urandom(3 << 20)


def test_a_coded_region_survives_a_node(start_cluster):
    cluster = start_cluster(3, "16MiB")
    pool = cluster.connect()
    region = pool.create("r", len(DATA), redundancy="2 + 1")
    region.write(0, DATA)
    cluster.kill(1)
    assert region.read(0, len(DATA)) == DATA
    region.write(5, b"new")
    (info,) = pool.list()
    assert (region.redundancy, info.redundancy, info.health) == ("2+1", "2+1", "degraded")
    assert "dropped" in info.problem


def test_domains_and_labels_decide_the_placement(start_cluster):
    pool = start_cluster(2, "16MiB", "--zone", "a", "--labels", "x,y").connect()
    assert {(node.zone, node.labels) for node in pool.status().nodes} == {("a", ("x", "y"))}
    with pytest.raises(farspan.NoSpaceError, match="2 in zone a"):
        pool.create("r", 1, redundancy="2x")
    with pytest.raises(farspan.NoSpaceError, match='"z"'):
        pool.create_scratch(1, label="z")
    pool.create("r", 1, redundancy="2x", label="x", ignore_domains=True)
    assert pool.list()[0].label == "x"


def test_a_node_is_drained_by_a_client(start_cluster):
    cluster = start_cluster(2, "16MiB")
    pool = cluster.connect()
    region = pool.create("r", len(DATA))
    region.write(0, DATA)
    pool.drain(cluster.addresses[1])
    assert [node.address for node in pool.status().nodes if node.draining] == [cluster.addresses[1]]
    pool.undrain(cluster.addresses[1])
    assert not any(node.draining for node in pool.status().nodes)
    cluster.kill(1)
    assert region.read(0, len(DATA)) == DATA


def test_a_node_in_this_process_drains_itself(start_cluster):
    cluster = start_cluster(1, "16MiB")
    pool = cluster.connect()
    with farspan.serve("16MiB", listen="127.0.0.1:0", join=cluster.url) as node:
        pool.create("moves", len(DATA)).write(0, DATA)
        pool.create("stays", 1, redundancy="2x")
        assert node.drain() == [farspan.Holding(region="stays", bytes=8192, redundant=True)]
    assert pool.open("moves").read(0, len(DATA)) == DATA
    with pytest.raises(farspan.InvalidArgumentError, match="closed"):
        node.drain()


def test_a_pool_whose_host_goes_on_after_its_drain_still_takes_slabs(eventually):
    with farspan.serve("16MiB", listen="127.0.0.1:0") as host, farspan.connect(host.url) as pool:
        joining = {"listen": "127.0.0.1:0", "join": host.url, "labels": "x"}
        member = farspan.serve("16MiB", **joining)
        pool.create("r", len(DATA), label="x").write(0, DATA)
        with farspan.serve("16MiB", **joining):
            with member:
                host.drain()
                eventually(lambda: member.drain() == [])
            assert pool.open("r").read(0, len(DATA)) == DATA
