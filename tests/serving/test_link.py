"""What the adapters share: options, and a connection that outlives its pool."""

import logging
import mmap
import os
import time
from contextlib import ExitStack, closing

import farspan
import pytest
from farspan.serving._link import Link
from farspan.serving._options import Options

LAYOUT = {"engine": "test", "model": "/models/some model/"}
KEYS = [f"key-{index}" for index in range(40)]
VALUES = [os.urandom(4096) for _ in KEYS]


@pytest.fixture
def link_to():
    with ExitStack() as stack:
        yield lambda options, layout=LAYOUT: stack.enter_context(
            closing(Link(Options.parse(options), layout))
        )


def load(link):
    room = [bytearray(4096) for _ in KEYS]
    ok = link.get(KEYS, room).result()
    assert all(got == value for got, value, hit in zip(room, VALUES, ok, strict=True) if hit)
    return ok


def works(link):
    return all(link.put(KEYS, VALUES).result()) and all(load(link))


def test_the_package_imports_no_engine(start_python):
    child = start_python("""
        import sys, farspan, farspan.serving
        print(sorted({"lmcache", "sglang", "torch", "vllm"} & set(sys.modules)))
    """)
    assert child.stdout.read() == "[]\n"


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"timout": 1}, 'no option "timout"; its options are pool, '),
        ({"pool": None}, "FARSPAN_POOL"),
        ({"pool": "redis://127.0.0.1:1"}, "redis"),
        ({"store": 7}, '"store" is text, not 7'),
        ({"copies": 4}, '"copies"'),
        ({"copies": True}, '"copies"'),
        ({"timeout": "2s"}, '"timeout"'),
        ({"timeout": 0}, '"timeout"'),
        ({"timeout": float("nan")}, '"timeout"'),
        ({"pin": -1}, '"pin"'),
        ({"transport": "pigeon"}, "pigeon"),
    ],
)
def test_a_wrong_option_is_refused_by_name(link_to, wrong, message):
    with pytest.raises(farspan.InvalidArgumentError, match=message):
        link_to({"pool": "embedded", **wrong})


def test_the_pool_may_come_from_the_environment(link_to, cluster, pool, monkeypatch):
    monkeypatch.setenv("FARSPAN_POOL", cluster.url)
    assert works(link_to({"copies": 2, "timeout": 30}))
    [store] = pool.status().stores
    assert store.name.startswith("test-some-model-")
    assert store.copies == 2


def test_layouts_and_namespaces_have_stores_of_their_own(link_to, options):
    assert works(link_to(options))
    assert all(load(link_to(options)))
    assert not any(load(link_to(options, {**LAYOUT, "dtype": "fp8"})))
    assert not any(load(link_to({**options, "namespace": "new weights"})))


def test_a_named_store_refuses_another_layout(link_to, options):
    assert works(link_to({**options, "store": "kv"}))
    with pytest.raises(farspan.InvalidArgumentError, match="fingerprint"):
        link_to({**options, "store": "kv"}, {**LAYOUT, "dtype": "fp8"})


@pytest.mark.parametrize("pin", [60, 0])
def test_what_a_lookup_found_is_pinned_until_it_is_loaded(link_to, start_cluster, pin):
    link = link_to({"pool": start_cluster(1, "32MiB").url, "timeout": 30, "pin": pin})
    assert all(link.put(KEYS, VALUES).result())
    assert all(link.find(KEYS).result())
    # Values that are read again and again push out all that is not pinned.
    room = [bytearray(1 << 20)] * 4
    for wave in range(60):
        others = [f"other-{wave}-{index}" for index in range(len(room))]
        link.put(others, room).result()
        for _ in range(3):
            link.get(others, room).result()
    assert all(load(link)) == (pin > 0)


def test_a_pool_that_is_away_at_the_start_is_found_later(link_to, absence, eventually):
    absence.begin()
    start = time.monotonic()
    link = link_to(absence.options)
    assert not any(link.put(KEYS, VALUES).result() + link.find(KEYS).result() + load(link))
    assert time.monotonic() - start < absence.patience
    absence.end()
    eventually(lambda: works(link))


def test_a_pool_that_was_replaced_between_two_calls_is_found(link_to, outage, eventually):
    link = link_to(outage.options)
    assert works(link)
    outage.begin()
    outage.end()
    eventually(lambda: works(link))


def test_a_long_outage_costs_no_waiting_and_one_warning(
    link_to, absence, eventually, caplog, capfd
):
    link = link_to(absence.options)
    assert works(link)
    absence.begin()
    assert not any(load(link))
    eventually(lambda: not link.is_up)
    end = time.monotonic() + 3 * absence.timeout
    while time.monotonic() < end:
        job = link.find(KEYS)
        assert job.done()
        assert not any(job.result())
        time.sleep(0.01)
    [warning] = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert absence.cluster.addresses[0] in warning.getMessage()
    assert len(capfd.readouterr().err.splitlines()) <= 3


@pytest.mark.parametrize("node", [0, 1], ids=["with the catalog", "without"])
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_the_other_nodes_go_on_serving(link_to, cluster, fault, node):
    link = link_to({"pool": cluster.url, "timeout": 1, "transport": "tcp"})
    assert works(link)
    getattr(cluster, fault)(node)
    left = load(link)
    assert 0 < sum(left) < len(KEYS)
    end = time.monotonic() + 3
    while time.monotonic() < end:
        assert link.find(KEYS).result() == left


def test_a_pool_that_was_only_silent_keeps_its_connection(
    link_to, start_cluster, eventually, caplog
):
    caplog.set_level(logging.INFO, "farspan.serving")
    cluster = start_cluster(1)
    link = link_to({"pool": cluster.url, "timeout": 1, "transport": "tcp"})
    assert works(link)
    cluster.freeze(0)
    assert not any(load(link))
    eventually(lambda: not link.is_up)
    cluster.resume(0)
    eventually(lambda: all(load(link)))
    assert caplog.text.count("using store") == 1


def test_a_second_copy_hides_a_lost_node(link_to, cluster):
    link = link_to({"pool": cluster.url, "timeout": 2, "transport": "tcp", "copies": 2})
    assert works(link)
    cluster.freeze(1)
    assert all(link.find(KEYS).result())
    assert all(load(link))


def test_closing_frees_the_buffers_although_the_pool_is_frozen(link_to, start_cluster):
    cluster = start_cluster(1)
    link = link_to({"pool": cluster.url, "timeout": 30, "transport": "tcp"})
    memory = mmap.mmap(-1, 4096)
    link.register(memory)
    assert works(link)
    cluster.freeze(0)
    job = link.get(KEYS[:1], [memory])
    start = time.monotonic()
    link.close()
    assert job.done()
    assert job.result() == [False]
    assert time.monotonic() - start < 10
    cluster.resume(0)
    time.sleep(0.2)
    assert memory[:] == bytes(4096)
    memory.close()  # It would raise if anything still held it.
