"""Parameters, and what starting and stopping nbdkit do to the pool."""

import os
import re
import signal
import subprocess

import farspan
import pytest


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("size=1MiB", "no pool is given: pass pool="),
        ("pool=embedded", "nothing to export"),
        ("pool=embedded sise=1MiB", '"sise" is not a parameter'),
        ("pool=embedded size=lots", 'size: "lots"'),
        ("pool=embedded size=64", "size must be at least 4 KiB"),
        ("pool=embedded size=1MiB redundancy=raid5", 'redundancy: "raid5"'),
        ("pool=embedded size=1MiB transport=pigeon", 'transport: "pigeon" is not a transport'),
        ("pool=embedded size=1MiB threads=0", "threads must be from 1"),
        ("pool=embedded size=1MiB readonly=maybe", 'readonly: "maybe" is neither'),
        ("pool=embedded size=1MiB readonly=true", "needs region=NAME"),
        ("pool=embedded region=a readonly=true swap=true", "swap has to be written"),
        ("pool=embedded size=1MiB swap=true", "swapping to it frees none"),
        ("pool=embedded size=1MiB region=", "name cannot be empty"),
    ],
)
def test_bad_parameters_are_refused(refusal, parameters, message):
    assert message in refusal(*parameters.split())


def test_what_the_pool_refuses_reaches_whoever_starts_it(cluster, pool, refusal):
    pool.create("old", "1MiB").close()
    with pool.create("taken", "1MiB"):
        for parameters, message in [
            ("size=1TiB", "cannot create a scratch region (1 TiB)"),
            ("size=1MiB redundancy=4+2", "cannot create"),
            ("size=1MiB label=nowhere", "nowhere"),
            ("region=absent", "size=SIZE creates it"),
            ("region=absent size=1MiB readonly=true", 'cannot open region "absent"'),
            ("region=taken", "readonly=true needs no lease"),
            ("region=old size=2MiB", "exists with size=1048576, not 2097152"),
            ("region=old redundancy=2x", "exists with redundancy=none, not 2x"),
            ("region=old label=ram", 'exists with label="", not "ram"'),
            ("size=1MiB swap=true", "start nbdkit as root, with CAP_SYS_RESOURCE"),
        ]:
            assert message in refusal(f"pool={cluster.url}", *parameters.split())
    assert sorted(region.name for region in pool.status().regions) == ["old", "taken"]


def test_a_silent_pool_is_reported(cluster, refusal):
    cluster.freeze(0)
    said = refusal(f"pool={cluster.url}", "size=1MiB", "timeout=200ms")
    assert "cannot connect to the pool" in said and cluster.addresses[0] in said


def test_help_lists_every_setting_of_the_command(plugin, cli):
    shown = subprocess.check_output(["nbdkit", plugin, "--help"], text=True)
    flags = set(re.findall(r"^ +--([a-z-]+)", cli.text("ls", "--help"), re.M)) - {"json", "help"}
    assert {"pool", "hedge"} <= flags
    assert flags | {"region", "size", "swap"} <= set(re.findall(r"^([a-z-]+)=", shown, re.M))


def test_variables_stand_in_for_parameters(cluster, launch, eventually, monkeypatch):
    monkeypatch.setenv("FARSPAN_POOL", cluster.url)
    monkeypatch.setenv("FARSPAN_LOG_LEVEL", "info")
    started = launch(["1MiB", "transport=tcp"], background=False)
    eventually(started.pid)
    assert started.connect().size() == 2**20
    assert "using tcp for node" in started.log()


def test_a_scratch_region_lives_from_the_fork_until_nbdkit_stops(start_cluster, export, eventually):
    cluster = start_cluster(1, "32MiB")
    # Over half of the pool: the trial before the fork must be gone in time.
    started = export(cluster, "size=24MiB", background=True)
    assert started.process.wait(60) == 0 and started.pid() != started.process.pid
    client = started.connect()
    client.write(4096, b"far")
    assert client.read(4095, 5) == b"\0far\0"
    with cluster.connect() as pool:
        assert [region.size for region in pool.status().regions] == [24 * 2**20]
        started.stop()
        eventually(lambda: not started.is_running())
        # At once, where a client that merely dies leaves it for seconds.
        assert pool.status().regions == []
        eventually(lambda: pool.status().nodes[0].used_bytes == 0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_named_region_outlives_nbdkit_and_its_lease_does_not(
    cluster, pool, export, eventually, number
):
    parameters = ["region=disk", "size=1MiB", "redundancy=2x", "ignore-domains=true"]
    data = os.urandom(2**20)
    first = export(cluster, *parameters)
    first.connect().write(0, data)
    with pytest.raises(farspan.Error, match="cannot open"):
        pool.open("disk", mode="w")
    assert first.stop(number) == (0 if number == signal.SIGTERM else -number)
    assert first.log() == ""
    eventually(lambda: not pool.list()[0].has_writer)
    assert pool.list()[0].redundancy == "2x"
    assert export(cluster, *parameters).connect().read(0, len(data)) == data
