"""The RDMA transport over Soft-RoCE, on the two rails that tests/guest/with-rdma lays."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent

# Each guest has its own limit.
pytestmark = pytest.mark.timeout(0)


@pytest.fixture(scope="module")
def build(request):
    return request.config.rootpath / request.config.getoption("--build")


def in_guest(*command, seconds=600):
    done = subprocess.run(
        [HERE / "run", HERE / "with-rdma", *command],
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"GUEST_SECONDS": str(seconds)},
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5_000:]
    return done.stdout


@pytest.fixture(scope="module")
def shares(request):
    """Of the long suites one share runs: the emulator takes a quarter of an hour for all."""
    return 1 if request.config.getoption("--whole") else 8


def passes(build, program, names="*", seconds=600, shares=1):
    """How many tests ran. Any GPU is the driver's double."""
    doubles = [f"LD_LIBRARY_PATH={build}/cuda_double", "FARSPAN_REQUIRE_GPU=1"]
    doubles.append(f"LD_PRELOAD={build}/nic_double/libfarspan_nic_double.so")
    kernels = ":".join(map(str, build.glob("cuda_double/**/*array_kernels.so")))
    doubles.append(f"CUDA_DOUBLE_KERNELS={kernels}")
    command = [build / "bin" / program, f"--gtest_filter={names}"]
    has_gpu = program in ("rdma_test", "nic_double_test", "gpu_test", "array_test")
    share = [f"GTEST_TOTAL_SHARDS={shares}", "GTEST_SHARD_INDEX=0"]
    said = in_guest("env", *share, *(doubles if has_gpu else []), *command, seconds=seconds)
    assert "SKIPPED" not in said
    return int(re.search(r"PASSED +\] (\d+) test", said)[1])


def test_keys_rails_registration_and_gpudirect(build, shares):
    shares = min(shares, 2)
    assert passes(build, "rdma_test", shares=shares) > 25 // shares


@pytest.mark.gpu
@pytest.mark.whole
def test_the_double_of_the_nic_enforces_its_rules(build):
    if not (build / "bin" / "nic_double_test").exists():
        pytest.skip("the checksum kernel takes nvcc")
    assert passes(build, "nic_double_test") > 5


def test_the_suite_for_every_transport(build, shares):
    assert passes(build, "pool_test", "*/rdma", seconds=1500, shares=shares) > 80 // shares


@pytest.mark.whole
def test_caches_and_mappings(build):
    assert passes(build, "paging_test", "*/rdma") == 3


@pytest.mark.whole
def test_stores(build):
    assert passes(build, "store_test", "*/rdma") == 10


@pytest.mark.whole
def test_collectives(build):
    assert passes(build, "collective_test", "*/rdma") == 11


@pytest.mark.whole
def test_tenants(build):
    assert passes(build, "tenancy_test", "*/rdma") >= 7


@pytest.mark.whole
def test_encryption(build):
    """The emulator is slow at AES, so only what differs over RDMA is run."""
    names = ["*Growth*", "*ChangedOrMoved*", "*NoPlaintextIsInANodes*", "*ValuesKeep*"]
    assert passes(build, "encryption_test", ":".join(f"{name}/rdma" for name in names)) == 4


@pytest.mark.whole
def test_transfers_streams_and_caches_on_a_gpu(build, shares):
    names = "GpuTransfer.*/rdma:GpuStream.*/rdma:GpuCache*/rdma:GpuStore.Values*/rdma"
    assert passes(build, "gpu_test", names, seconds=900, shares=shares) > 20 // shares


@pytest.mark.gpu
@pytest.mark.whole
def test_every_way_of_access_with_every_kind_of_region(build):
    if not (build / "bin" / "array_test").exists():
        pytest.skip("the kernels take nvcc")
    assert passes(build, "array_test", "Crossed.*/rdma") == 2


@pytest.mark.whole
def test_faults_cost_only_time(build):
    kinds = ["kill", "freeze", "cut-rail", "flip", "kill-writer"]
    flags = ["--seed", "1", "--faults", str(len(kinds)), "--only", ",".join(kinds)]
    said = in_guest(
        build / "bin/farspan-faults", *flags, "--slowdown", "8", "--logs", "/run/logs", seconds=900
    )
    assert "PASSED" in said and all(kind in said for kind in kinds)


@pytest.fixture(scope="module")
def seen(build):
    _, *parts = re.split(r"^== (.*)\n", in_guest(HERE / "rdma.sh", build), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.whole
def test_the_demo_survives_its_killed_node(seen):
    report = json.loads(seen["demo"])
    assert (report["transport"], report["redundancy"]) == ("rdma", "2+1")
    assert report["identical"] and report["killed"]["identical"]
    assert all(sum(rail["bytes"] for rail in path["rails"]) > 0 for path in report["paths"])


@pytest.mark.whole
def test_bench_paths_gives_each_choice_beside_what_is_expected(seen, build):
    host, gpu = json.loads(seen["paths"])["paths"]
    for path in (host, gpu):
        assert (path["transport"], path["reason"], path["error"]) == (
            "rdma",
            "it was asked for",
            "",
        )
        assert [(rail["nic"], rail["remote_nic"]) for rail in path["rails"]] == [
            ("client0", "node0"),
            ("client1", "node1"),
        ]
        assert 0 < path["gb_per_s"] < path["expected_gb_per_s"] == 2.5
        assert path["p50_us"] > path["expected_us"] > 0
    assert host["route"] is None
    is_direct = (build / "bin" / "nic_double_test").exists()
    assert gpu["route"]["method"] == ("dma-buf" if is_direct else "staging")
    assert (gpu["route"]["bytes_staged"] == 0) == is_direct
    assert len(re.findall(r"^host +127.* 1\.25 .* rdma$", seen["table"], re.MULTILINE)) == 2
    assert seen["table"].count("rail client1 to node1: moved") == 2


@pytest.mark.whole
def test_python_registers_buffers_and_sees_rails_and_routes(seen):
    method, rail, route = json.loads(seen["python"])
    assert (method, rail["nic"], rail["bytes_staged"]) == ("pinned", "client0", 0)
    assert (route["device"], route["bytes_direct"] + route["bytes_staged"]) == ("cuda:0", 2**20)


@pytest.mark.parametrize(
    ("case", "cause", "fix"),
    [
        ("client's memlock", "`ulimit -l` allows 8 MiB", "LimitMEMLOCK=infinity"),
        ("node's memlock", "of locked memory", "--ulimit memlock=-1"),
        ("user namespace", "of locked memory", "--ulimit memlock=-1"),
        ("no device", "there is no RDMA device", "ibv_devices"),
    ],
)
@pytest.mark.whole
def test_a_refusal_names_the_cause_and_the_fix(seen, case, cause, fix):
    assert cause in seen[case] and fix in seen[case] and seen[case].endswith("status 1\n")


@pytest.mark.whole
def test_a_registration_leaves_locked_memory_for_staging(seen):
    assert re.fullmatch(
        r"staging .*too little locked memory.*limits\.conf.* True\n", seen["crowded"]
    )


@pytest.mark.whole
def test_the_comparison_with_perftest_runs(build):
    flags = ["--emulated", "--device", "client0", "--server-device", "node0", "--json"]
    flags += ["--memory", "16MiB", "--working-set", "2MiB", "--turns", "1", "--seconds", "0.2"]
    report = json.loads(
        in_guest(HERE.parents[1] / "bench/rdma", "--farspan", build / "bin/farspan", *flags)
    )
    assert report["emulated"] and report["gb_per_s"]["ratio"] > 0 and report["round_trips"] > 0
