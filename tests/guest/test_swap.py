"""The block export under a real kernel: as a disk, and as swap that loses a node."""

import json
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MIB = 2**20
PF_MEMALLOC_NOIO = 0x80000


@pytest.fixture(scope="module")
def seen(request):
    build = request.config.rootpath / request.config.getoption("--build")
    command = ["env", "GUEST_SECONDS=280", HERE / "run", HERE / "swap.sh", build]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    _, *parts = re.split(r"^== (.*)\n", done.stdout, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def number(text, field):
    return int(re.search(rf"^{field}:\s+(-?\d+)", text, re.MULTILINE)[1])


def test_fio_verifies_the_device(seen):
    (job,) = json.loads(seen["fio"])["jobs"]
    assert (job["error"], job["read"]["io_bytes"]) == (0, 2 * MIB)


def test_a_file_comes_back_from_the_device(seen):
    written, read = seen["files"].splitlines()
    assert written == read and written.endswith(f" {MIB}")


def test_swapped_memory_survives_a_node(seen):
    report = json.loads(seen["process"])
    size, kill, rewritten, end = (report[key] for key in ("bytes", "kill", "rewritten", "end"))
    assert (report["checked"], report["wrong"]) == (2 * size, 0)
    # Half of the memory was on the device, and nowhere else, when the node died.
    assert kill["resident"] <= size / 2 <= min(kill["swapped"], kill["written"])
    # It came back, went out again without that node, and came back once more.
    assert rewritten["read"] - kill["read"] >= size / 2
    assert rewritten["written"] - kill["written"] >= size / 2
    assert end["read"] - rewritten["read"] >= size / 2
    (region,) = json.loads(seen["degraded"])["regions"]
    assert (region["redundancy"], region["health"]) == ("2+1", "degraded")
    assert not re.search(r"I/O error|-error on swap|blocked for more", seen["kernel"])


def test_nbdkit_cannot_wait_for_its_own_swap(seen):
    mappings = re.split(r"\n(?=[0-9a-f]+-)", seen["mappings"])
    own = [each for each in mappings if not re.search(r"\[v(var|dso|syscall)", each)]
    assert [each for each in own if " lo " not in each] == []
    (code,) = (each for each in own if re.search(r" r-xp .*farspan-plugin", each))
    assert number(code, "Rss") == number(code, "Size")
    flags = [int(line.rpartition(")")[2].split()[6]) for line in seen["threads"].splitlines()]
    assert len(flags) > 16 and all(each & PF_MEMALLOC_NOIO for each in flags)
    assert number(seen["nbdkit"], "OomScoreAdj") == -1000


def test_locking_fills_neither_stacks_nor_slabs(seen):
    assert number(seen["nbdkit"], "RssAnon") < 96 * 1024
    assert number(seen["shm"], "VmLck") > 32 * 1024
    assert 1024 <= number(seen["shm"], "RssShmem") < 16 * 1024


def test_a_node_on_the_swapping_machine_is_warned_of(seen):
    assert "is on this machine, which hangs" in seen["shm"]


def test_stopping_frees_the_regions(seen):
    assert json.loads(seen["stopped"])["regions"] == []
