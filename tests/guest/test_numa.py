"""Discovery and placement on a real kernel, in the machine that tests/guest/run describes."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def seen(request):
    build = request.config.rootpath / request.config.getoption("--build")
    done = subprocess.run(
        [HERE / "run", HERE / "numa.sh", build], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    _, *parts = re.split(r"^== (.*)\n", done.stdout, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def pages(seen, name, marker):
    """Of the mappings with this in their line, by NUMA node."""
    total = Counter()
    for line in seen[f"{name} memory"].splitlines():
        if marker in line:
            total.update(
                {int(node): int(count) for node, count in re.findall(r" N(\d)=(\d+)", line)}
            )
    return total


def cpus(seen, name, keep):
    rows = (line.split() for line in seen[f"{name} threads"].splitlines())
    return {allowed for thread, allowed in rows if keep(thread)}


def test_numa_nodes_have_the_kernels_numbers(seen):
    nodes = json.loads(seen["topo"])["numa_nodes"]
    shown = [(node["id"], node["cpus"], node["memory_only"]) for node in nodes]
    assert shown == [(0, "0", False), (1, "1", False), (2, "", True)]
    assert [node["socket"] for node in nodes[:2]] == [0, 1]
    assert all(0.8 < node["memory_bytes"] / 2**30 <= 1 for node in nodes)


def test_nics_and_drives_are_where_the_kernel_has_them(seen):
    graph = json.loads(seen["topo"])
    devices = graph["nic_details"] + graph["drives"]
    found = {
        f"{d['name'].removesuffix('n1')} {d['pci']['bus_id']} {d['pci']['numa']}" for d in devices
    }
    assert found == set(seen["kernel"].splitlines()) and len(found) == 4
    switches = {switch["numa"]: switch["bus_id"] for switch in graph["pcie_switches"]}
    assert len(graph["pcie_switches"]) == 2
    for pci in (device["pci"] for device in devices):
        assert pci["switches"] == [switches[pci["numa"]]]
        assert (pci["root"], pci["width"]) == (f"pci0000:{64 + 64 * pci['numa']:x}", 1)
    assert (graph["gpus"], json.loads(seen["doctor"])["healthy"]) == (0, True)


def test_a_node_lives_beside_its_nic(seen):
    slabs = pages(seen, "auto", "farspan-slab")
    assert list(slabs) == [1] and slabs[1] >= 2048
    assert cpus(seen, "auto", lambda thread: thread == "farspan-serve") == {"1"}
    assert cpus(seen, "off", bool) == {"0-1"}
    assert "prefer" not in seen["off memory"]


def test_a_node_can_lend_memory_that_has_no_cpus(seen):
    slabs = pages(seen, "cxl", "farspan-slab")
    assert list(slabs) == [2] and slabs[2] >= 2048
    assert cpus(seen, "cxl", bool) == {"0-1"}
    assert "the nodes with memory are 0-2\nstatus 2" in seen["absent"]


@pytest.mark.parametrize(
    ("name", "node", "lane"), [("cuda0", 0, "0"), ("cuda1", 1, "1"), ("kept", 1, "0-1")]
)
def test_staging_and_transfer_threads_are_beside_their_gpu(seen, name, node, lane):
    assert list(pages(seen, name, "prefer:")) == [node]
    assert cpus(seen, name, lambda thread: thread == "farspan-lane") == {lane}
    assert cpus(seen, name, lambda thread: thread == "farspan") == {"0-1"}


@pytest.mark.parametrize(("device", "near", "far"), [("host", 0, 1), ("cuda:1", 1, 0)])
def test_evicted_pages_step_down_to_near_then_far_then_cpuless_memory(seen, device, near, far):
    for pinned, used in [(3, (2, 0, 0)), (5, (2, 2, 0)), (8, (2, 2, 3))]:
        expected = dict(zip((near, far, 2), used, strict=True))
        lines = seen[f"{device} {pinned} tiers"].splitlines()
        assert lines == [f"numa:{node} {mebibytes}" for node, mebibytes in expected.items()]
        for node, mebibytes in expected.items():
            found = pages(seen, f"{device} {pinned}", f"prefer:{node}")
            assert set(found) <= {node} and found[node] >= mebibytes * 256
            # A GPU's tiers are pinned, and so are there from the start.
            assert device != "host" or bool(found) == bool(mebibytes)
