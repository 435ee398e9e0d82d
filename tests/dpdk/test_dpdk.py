"""The transport dpdk between separate processes, on the networks that with-dpdk lays."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NETWORKS = [(driver, manner) for driver in ("memif", "af_packet") for manner in ("clean", "lossy")]
# The tests mostly wait.
WORKERS = 3

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def build(request):
    return request.config.rootpath / request.config.getoption("--build")


def names_in(program, pattern):
    said = subprocess.check_output(
        [program, "--gtest_list_tests", f"--gtest_filter={pattern}"],
        env=os.environ | {"DPDK_SLOT_PORT": ""},
        text=True,
    )
    names, suite = [], ""
    for indent, word in re.findall(r"^( *)(\S+)", said, re.MULTILINE):
        if indent:
            names.append(suite + word)
        else:
            suite = word
    return [(program, name) for name in names]


def run_each(build, network, tests, *variables):
    """Each in a process of its own, since a process starts DPDK once."""

    def run(share):
        script = 'while (($#)); do "$1" --gtest_filter="$2" 2>&1; echo "== $? $2"; shift 2; done'
        command = [
            HERE / "with-dpdk",
            build,
            *network,
            "env",
            *variables,
            "bash",
            "-c",
            script,
            "-",
        ]
        words = [word for test in share for word in test]
        return subprocess.run([*command, *words], stdout=subprocess.PIPE, text=True, check=True)

    with ThreadPoolExecutor(WORKERS) as pool:
        runs = pool.map(run, filter(None, (tests[first::WORKERS] for first in range(WORKERS))))
        said = "".join(done.stdout for done in runs)
    outcomes = re.findall(r"(.*?)^== (\d+) \S+\n", said, re.MULTILINE | re.DOTALL)
    assert len(outcomes) == len(tests) > 0
    print(*re.findall(r"^\[ +OK \] (.*)", said, re.MULTILINE), sep="\n")
    failed = [text for text, status in outcomes if status != "0" or "PASSED  ] 1 test" not in text]
    assert not failed, "\n".join(text[-3000:] for text in failed)


@pytest.mark.parametrize("network", NETWORKS, ids="-".join)
def test_the_suites_for_every_transport(build, network, request):
    """Without --whole each network has a twelfth of them."""
    programs = ["pool_test", "store_test", "paging_test", "tenancy_test", "encryption_test"]
    tests = [test for name in programs for test in names_in(build / "bin" / name, "*/dpdk")]
    assert len(tests) > 110
    if not request.config.getoption("--whole"):
        tests = tests[3 * NETWORKS.index(network) :: 3 * len(NETWORKS)]
    run_each(build, network, tests)


@pytest.mark.parametrize("network", [("memif", "clean"), ("af_packet", "hostile")], ids="-".join)
def test_what_is_particular_to_it(build, network):
    run_each(build, network, names_in(build / "bin/dpdk_test", network[1].title() + ".*"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("network", "variables"),
    [
        (("memif", "clean"), []),
        (("af_packet", "lossy"), ["NIC_DOUBLE_SPLITS=1", "CUDA_DOUBLE_PEERMEM=1"]),
    ],
    ids=["host-packets", "gpu-packets"],
)
def test_a_kernel_puts_payloads_in_place(build, network, variables):
    if not (build / "src/device/place_image.fatbin").exists():
        pytest.skip("the kernel takes nvcc")
    doubles = [f"LD_LIBRARY_PATH={build}/cuda_double", "FARSPAN_REQUIRE_GPU=1"]
    doubles += [f"LD_PRELOAD={build}/nic_double/libfarspan_gpudev_double.so"]
    tests = names_in(build / "bin/gpu_test", "Gpudev*/dpdk:GpuStream.*/dpdk")
    run_each(build, network, tests, *doubles, *variables, "FARSPAN_DPDK_GPU=cuda:0")


@pytest.mark.gpu
@pytest.mark.whole
@pytest.mark.parametrize("network", NETWORKS[::3], ids="-".join)
def test_every_way_of_access_with_every_kind_of_region(build, network):
    if not (kernels := list(build.glob("cuda_double/**/*array_kernels.so"))):
        pytest.skip("the kernels take nvcc")
    doubles = [f"LD_LIBRARY_PATH={build}/cuda_double", f"CUDA_DOUBLE_KERNELS={kernels[0]}"]
    tests = names_in(build / "bin/array_test", "Crossed.*/dpdk")
    run_each(build, network, tests, *doubles, "FARSPAN_REQUIRE_GPU=1")


@pytest.mark.parametrize(
    ("driver", "interface", "asked"), [("mlx5_pci", 4200, 1500), ("net_ena", 1500, 4200)]
)
def test_hardware_gets_its_mtu_and_memory_that_it_can_reach(build, driver, interface, asked):
    script = f"""
        ip link set slot0 mtu {interface}
        export PORT_DOUBLE={driver} FARSPAN_DPDK_MTU={asked}
        coproc LD_PRELOAD={build}/nic_double/libfarspan_port_double.so \\
            exec {build}/bin/farspan serve --memory 16MiB --listen 127.0.0.1:0
        head -1 <&"${{COPROC[0]}}"
        kill $!
    """
    command = [HERE / "with-dpdk", build, "af_packet", "clean", "bash", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.startswith("ready") and "has an MTU of 4200" in done.stderr, done.stderr


def farspan(build, *words, **variables):
    command = [build / "bin/farspan", *words]
    env = os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, env=env, check=False)


def test_the_demo_sets_up_a_node_on_memif(build):
    done = farspan(build, "demo", "--transport=dpdk", "--size=64MiB", "--passes=1", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["identical"], report["transport"], len(report["paths"])) == (True, "dpdk", 1)
    done = farspan(build, "demo", "--transport=dpdk", "--redundancy=2x")
    assert done.returncode == 2 and "give --pool" in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--dpdk-port=ffff:ff:1f.7"], "no such PCI device; `dpdk-devbind.py --status`"),
        (["--dpdk-port=eth0"], "must be a PCI address such as"),
        (["--dpdk-port=net_nothing0"], "check dpdk-port and dpdk-args"),
        (["--dpdk-port=net_af_packet0,iface=nothing0"], "check dpdk-port and dpdk-args"),
        (["--dpdk-port=net_memif0,bsize=1024"], "does not suit a dpdk-mtu of 1500"),
        (["--dpdk-port=net_memif0,socket=nobody-listens"], "Failed to connect socket"),
        (["--dpdk-port=net_memif0", "--dpdk-address=10.0.0.1"], "address and its prefix"),
    ],
)
def test_a_port_that_cannot_be_had_is_explained(build, flags, words):
    serve = ["serve", "--memory=1MiB", "--listen=127.0.0.1:0", "--dpdk-address=10.0.0.1/24"]
    done = farspan(build, *serve, *flags)
    assert done.returncode in (1, 2) and done.stdout == ""
    assert words in done.stderr


@pytest.mark.gpu
def test_a_dpdk_without_its_cuda_driver_is_explained(build):
    if not (build / "src/device/place_image.fatbin").exists():
        pytest.skip("the kernel takes nvcc")
    port = ["--dpdk-port=net_null0", "--dpdk-address=10.0.0.1/24", "--dpdk-args=--no-pci"]
    flags = ["--pool=embedded", "--transport=dpdk", "--dpdk-gpu=cuda:0", *port]
    done = farspan(build, "ls", *flags, LD_LIBRARY_PATH=str(build / "cuda_double"))
    assert "built with its driver gpu/cuda" in done.stderr
