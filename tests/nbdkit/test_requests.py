"""What an NBD client gets: the right bytes or an error."""

import errno
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from nbd_client import FUA

MIB = 2**20


def error_of(request, *arguments):
    with pytest.raises(OSError) as caught:
        request(*arguments)
    return caught.value.errno


def fio(export, *options):
    """Two connections, each of which writes its 4 MiB in random pieces and verifies them."""
    command = [
        "fio",
        "--name=verify",
        "--ioengine=nbd",
        f"--uri=nbd+unix://?socket={export.socket}",
    ]
    command += ["--rw=randwrite", "--bsrange=512-96k", "--iodepth=8", "--numjobs=2", "--size=4m"]
    command += ["--offset_increment=4m", "--verify=crc32c", "--verify_state_save=0", "--thread"]
    command += ["--group_reporting", "--output-format=json", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr + export.log()
    (job,) = json.loads(done.stdout[done.stdout.index("{") :])["jobs"]
    assert job["error"] == 0 and job["read"]["io_bytes"] == 8 * MIB


@pytest.mark.parametrize(("transport", "redundancy"), [("shm", "none"), ("tcp", "2x")])
def test_fio_verifies(cluster, export, transport, redundancy):
    fio(export(cluster, "size=8MiB", f"transport={transport}", f"redundancy={redundancy}"))


def test_fio_verifies_a_code_before_and_after_a_node_is_killed(start_cluster, export):
    cluster = start_cluster(3)
    started = export(cluster, "size=8MiB", "transport=tcp", "redundancy=2+1")
    fio(started)
    before = started.connect().read(0, 8 * MIB)
    cluster.kill(2)
    assert started.connect().read(0, 8 * MIB) == before
    fio(started, "--randseed=2")


def test_it_says_what_it_can_do(start_cluster, export):
    cluster = start_cluster(4)
    for redundancy, preferred in [("2x", 4096), ("2+1", 128 * 1024), ("3+1", 256 * 1024)]:
        client = export(cluster, "size=1000000", f"redundancy={redundancy}").connect()
        assert (client.size(), client.block_sizes()) == (1000000, [1, preferred, 32 * MIB])
    assert all(map(client.says, ["can_flush", "can_fua", "can_multi_conn", "can_zero"]))
    assert not any(map(client.says, ["can_trim", "can_fast_zero", "is_read_only", "is_rotational"]))


def test_writes_and_zeros_change_their_range_alone_for_everyone(start_cluster, export):
    cluster = start_cluster(4)
    size = 7 * MIB + 123
    started = export(cluster, "region=disk", f"size={size}", "redundancy=3+1")
    one, other = started.connect(), started.connect()
    assert one.read(0, size) == bytes(size)
    model = bytearray(os.urandom(size))
    one.write(0, bytes(model), FUA)
    for offset, count in [(1, 1), (4000, 200), (MIB - 7, 5 * MIB), (size - 5, 5)]:
        one.zero(offset, count)
        model[offset : offset + count] = bytes(count)
    assert other.read(0, size) == model
    assert error_of(one.read, size - 1, 2) == errno.EINVAL
    assert error_of(one.write, size - 1, b"ab") == errno.ENOSPC
    with cluster.connect() as pool:
        assert pool.open("disk").read(0, size) == model


def test_a_read_only_export_leaves_the_lease_to_a_writer(cluster, pool, export):
    with pool.create("disk", "1MiB") as region:
        started = export(cluster, "region=disk", "readonly=true")
        region.write(0, b"new")
        client = started.connect()
        assert client.says("is_read_only") and client.read(0, 3) == b"new"
        assert error_of(client.write, 0, b"bad") == errno.EPERM
    pool.remove("disk")
    with pytest.raises(OSError):
        started.connect()
    assert "cannot refresh" in started.log()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_lost_node_gives_eio_and_never_zeros(cluster, export, eventually, transport):
    lost = cluster.addresses[1]
    started = export(cluster, "size=1MiB", f"label={lost}", f"transport={transport}")
    client, data = started.connect(), os.urandom(MIB)
    client.write(0, data)
    cluster.kill(1)

    def fails():
        """A mapped slab stays readable until the client has noticed."""
        try:
            assert client.read(0, MIB) == data
        except OSError:
            return True

    eventually(fails)
    assert error_of(client.read, 0, 4096) == errno.EIO
    assert error_of(client.write, 0, data) == errno.EIO
    assert error_of(client.zero, 0, MIB) == errno.EIO
    assert lost in started.log() and "cannot read" in started.log()


def test_a_write_waits_for_its_node_and_holds_up_no_other_request(cluster, export):
    started = export(cluster, "size=1MiB", f"label={cluster.addresses[1]}", "transport=shm")
    one, other = started.connect(), started.connect()
    other.read(8192, 1)
    cluster.freeze(1)
    with ThreadPoolExecutor() as threads:
        write = threads.submit(one.write, 0, b"x" * 4096)
        wait([write], 0.3)
        assert other.read(8192, 1) == b"\0" and not write.done()
        cluster.resume(1)
        write.result()


def test_a_frozen_node_gives_eio_until_it_thaws(cluster, export):
    label = f"label={cluster.addresses[1]}"
    started = export(cluster, "size=1MiB", label, "transport=tcp", "timeout=2s")
    client = started.connect()
    cluster.freeze(1)
    assert error_of(client.write, 0, b"one") == errno.EIO
    cluster.resume(1)
    client.write(0, b"two")
    client.flush()
    assert client.read(0, 3) == b"two"
    assert started.stop() == 0
    assert started.log().count("cannot write") == 1


def test_a_replaced_export_cannot_write(start_cluster, export, eventually):
    cluster = start_cluster(1, "32MiB", "--lease-timeout", "300ms")
    started = export(cluster, "region=disk", "size=1MiB")
    client = started.connect()
    started.send_signal(signal.SIGSTOP)
    with cluster.connect() as pool:
        eventually(lambda: not pool.list()[0].has_writer)
        with pool.open("disk", mode="w") as region:
            region.write(0, b"new")
            started.send_signal(signal.SIGCONT)
            assert error_of(client.write, 0, b"old") == errno.EPERM
            assert region.read(0, 3) == b"new"
