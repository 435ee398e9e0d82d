"""The live machine, made up: hwloc reads XML, NVML is a double, and the kernel's files a folder."""

import json
import os
import struct

import pytest
from machines import Server, uuid

SHOW = (
    "sh",
    "-c",
    'echo "$CUDA_VISIBLE_DEVICES|$NCCL_IB_HCA|$(grep Cpus_allowed_list /proc/$$/status)"',
)


class Live:
    """Two bridged pairs, each with a NIC and a drive on its switch. Healthy until it is changed."""

    def __init__(self, cli):
        self.cli, self.root = cli, cli.folder / "root"
        self.server = Server(*[[["gpu", "gpu", "nic", "nvme"]]] * 2)
        buses = [gpu["bus"] for gpu in self.server.of("gpu")]
        card = {
            "name": "NVIDIA H100 NVL",
            "major": 9,
            "memory": 94 << 30,
            "width": 16,
            "generation": 5,
        }
        self.gpus = [
            card | {"uuid": uuid(gpu), "bus": bus, "links": [buses[gpu ^ 1]] * 12 + ["down"] * 6}
            for gpu, bus in enumerate(buses)
        ]
        self.driver = {"gpus": self.gpus}
        self.write("/machine.xml", self.server.xml)
        self.write("/sys/module/nvidia_peermem/refcnt", "0")
        self.write("/proc/self/limits", "Max locked memory  unlimited  unlimited  bytes")
        for device in self.server.devices:
            self.plug_in(device)
        for number, nic in enumerate(self.server.of("nic")):
            adapter = f"/sys/class/infiniband/{nic['name']}"
            self.write(f"{adapter}/ports/1/state", "4: ACTIVE")
            self.write(f"{adapter}/ports/1/link_layer", "InfiniBand")
            for counter in ("port_xmit_wait", "port_xmit_discards", "symbol_error"):
                self.write(f"{adapter}/ports/1/counters/{counter}", "0")
            self.write(f"{adapter}/ports/1/hw_counters/packet_seq_err", "0")
            self.write(f"{adapter}/ports/1/rate", "400 Gb/sec (4X NDR)")
            self.write(f"{adapter}/device/infiniband_verbs/uverbs{number}/dev", "")
            self.write(f"/dev/infiniband/uverbs{number}", "")

    def write(self, path, content):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode() + b"\n")

    def write_pci(self, bus_id, name, content):
        self.write(f"/sys/bus/pci/devices/{bus_id}/{name}", content)

    def plug_in(self, device):
        folder = self.root / "sys/devices" / device["root"]
        (self.root / "sys/bus/pci/devices").mkdir(parents=True, exist_ok=True)
        for bus_id in [*device["ports"], device["bus_id"]]:
            folder /= bus_id
            if not folder.exists():
                folder.mkdir(parents=True)
                (self.root / "sys/bus/pci/devices" / bus_id).symlink_to(folder)
                self.set_acs(bus_id, 0)
        for which in ("current", "max"):
            self.write_pci(device["bus_id"], f"{which}_link_speed", "32.0 GT/s PCIe")
            self.write_pci(device["bus_id"], f"{which}_link_width", "16")

    def set_acs(self, bus_id, control):
        """It is the second capability in the list."""
        first, acs = struct.pack("<I60x", 0x140 << 20 | 1), struct.pack("<IHH", 0x0D, 0x1F, control)
        self.write_pci(bus_id, "config", (bytes(256) + first + acs).ljust(4096, b"\0"))

    @property
    def variables(self):
        return {
            "HWLOC_COMPONENTS": "xml,stop",
            "HWLOC_XMLFILE": str(self.root / "machine.xml"),
            "HWLOC_FSROOT": str(self.root),
            "NVML_DOUBLE": json.dumps(self.driver),
            "LD_LIBRARY_PATH": f"{self.cli.build}/nvml_double:{self.cli.build}/cuda_double",
        }

    def topo(self):
        return self.cli.json("topo", **self.variables)

    def findings(self, *flags):
        return self.cli.findings(*flags, **self.variables)

    def execute(self, *flags, **variables):
        """What the command saw, and the wrapper's words."""
        done = self.cli.run("plan", *flags, "--exec", "--", *SHOW, **self.variables, **variables)
        gpus, nics, cpus = done.stdout.split("|")
        return gpus, nics, cpus.split()[1], done.stderr


@pytest.fixture
def live(cli):
    return Live(cli)


def test_the_real_machine_has_this_processs_cpus(cli):
    lists = ",".join(node["cpus"] for node in cli.json("topo")["numa_nodes"] if node["cpus"])
    spans = [part.split("-") for part in lists.split(",")]
    assert os.sched_getaffinity(0) <= {n for s in spans for n in range(int(s[0]), int(s[-1]) + 1)}


def test_nvml_hwloc_and_the_kernel_make_one_graph(live):
    graph = live.topo()
    assert graph["sources"] == ["hwloc", "NVML"]
    assert (graph["nvlink_domains"], graph["gpu_numa"]) == ([[0, 1], [2, 3]], [0, 0, 1, 1])
    assert graph["nearest_nics"] == [["mlx5_0"]] * 2 + [["mlx5_1"]] * 2
    assert [(nic["gbit_per_s"], nic["usable"]) for nic in graph["nic_details"]] == [(400, True)] * 2
    gpu = graph["gpu_details"][2]
    assert (gpu["uuid"], gpu["memory_bytes"], gpu["nvlinks"]) == (uuid(2), 94 << 30, 12)
    assert (gpu["pci"]["generation"], gpu["drives"]) == (5, {"nvme0n1": "SYS", "nvme1n1": "PIX"})
    assert [path["state"] for path in gpu["gpudirect"].values()] == ["open", "open", "possible"]
    assert graph["assumptions"] == []
    live.write("/sys/module/nvidia_fs/refcnt", "0")
    assert live.topo()["gpu_details"][2]["gpudirect"]["storage"]["state"] == "open"


def test_switches_mig_and_one_way_access(live):
    for gpu in live.gpus:
        gpu["links"] = ["switch"] * 12
    live.gpus[3]["mig"] = [{"name": "NVIDIA H100 NVL MIG 3g.47gb", "uuid": uuid(9, "MIG")}]
    live.driver["write"] = 1
    graph = live.topo()
    assert graph["nvlink_domains"] == [[0, 1, 2, 3]]
    assert graph["gpu_details"][0]["peers"][0]["p2p"] is False
    assert graph["gpu_details"][3]["mig"] == [
        {"profile": "3g.47gb", "uuid": uuid(9, "MIG"), "memory_bytes": 47e9}
    ]


def test_a_lost_gpu_and_a_broken_driver_are_noted(live):
    live.gpus[1]["lost"] = True
    graph = live.topo()
    assert graph["nvlink_domains"] == [[0], [2, 3]]
    assert "GPU 1 does not answer" in graph["notes"][0]
    assert "missing-gpu" in live.findings("--expect", "2x2")
    live.driver["init"] = 18
    graph = live.topo()
    assert (graph["gpus"], graph["knows_nvlinks"]) == (4, False)
    assert "NVML does not start" in graph["notes"][0]


def test_a_healthy_machine_gets_only_the_remark_on_its_mtu(live):
    # An idle GPU slows its link, and a root port's ACS diverts nothing.
    gpu = live.server.of("gpu")[0]
    live.write_pci(gpu["bus_id"], "current_link_speed", "2.5 GT/s PCIe")
    live.set_acs(gpu["ports"][0], 0x1D)
    live.write_pci(gpu["bus_id"], "iommu_group/type", "identity")
    [remark] = live.cli.json("doctor", "--expect", "2x2", **live.variables)["findings"]
    assert remark["evidence"] == (
        "The MTU of mlx5_0 port 1, mlx5_1 port 1: sysfs does not show InfiniBand's."
    )


def first(live, kind):
    return live.server.of(kind)[0]


FAULTS = {
    "acs-enabled": lambda live: live.set_acs(first(live, "gpu")["ports"][2], 0x1D),
    "iommu": lambda live: live.write_pci(
        first(live, "nic")["bus_id"], "iommu_group/type", "DMA-FQ"
    ),
    "memlock": lambda live: live.write(
        "/proc/self/limits", "Max locked memory  65536  65536  bytes"
    ),
    "pcie-downgraded": lambda live: live.gpus[2].update(width=4),
    "pcie-downgraded NIC": lambda live: live.write_pci(
        first(live, "nic")["bus_id"], "current_link_width", "8"
    ),
    "nvlink-down": lambda live: [gpu["links"].__setitem__(0, "down") for gpu in live.gpus[:2]],
    "no-gpudirect-rdma": lambda live: (live.root / "sys/module/nvidia_peermem").rename(
        live.root / "x"
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_of_the_machine_is_found(live, fault):
    FAULTS[fault](live)
    assert list(live.findings()) == [fault.split()[0]]


def test_a_virtual_machine_needs_acs_and_the_iommu(live):
    FAULTS["acs-enabled"](live)
    FAULTS["iommu"](live)
    live.write("/proc/cpuinfo", "flags: fpu hypervisor")
    assert live.findings() == {}


def test_acs_that_only_root_may_read_is_not_called_off(live):
    live.write_pci(first(live, "gpu")["ports"][2], "config", bytes(64))
    [finding, _] = live.cli.json("doctor", **live.variables)["findings"]
    assert (finding["code"], "sudo" in finding["fix"]) == ("need-more", True)


def test_measure_times_every_path_against_the_model(live):
    # The CUDA double's two devices, on links that no copy by a CPU can live up to.
    live.gpus[:] = [
        gpu | {"bus": bus, "links": ["switch"] * 18}
        for gpu, bus in zip(live.gpus, (0x83, 0x43), strict=False)
    ]
    result = live.cli.json("doctor", "--measure", status=1, **live.variables)
    paths = [f"{copy['source']}>{copy['target']}" for copy in result["copies"]]
    assert paths == [
        "host>GPU 1",
        "GPU 1>host",
        "host>GPU 0",
        "GPU 0>host",
        "GPU 1>GPU 0",
        "GPU 0>GPU 1",
    ]
    assert all(copy["gb_per_s"] > 0 for copy in result["copies"])
    assert "GPU 0 to GPU 1 runs at" in result["findings"][0]["evidence"]


def test_exec_moves_the_job_near_what_it_was_given(live):
    given = f"{uuid(2)},{uuid(3)}"
    gpus, nics, cpus, words = live.execute(CUDA_VISIBLE_DEVICES=given)
    assert (gpus, nics) == (given, "=mlx5_1")
    assert cpus == "1" if 1 in os.sched_getaffinity(0) else "are not those near" in words


def test_exec_warns_of_a_split_domain_and_keeps_the_users_settings(live):
    _, nics, _, words = live.execute(CUDA_VISIBLE_DEVICES="1,2", NCCL_IB_HCA="mine")
    assert nics == "mine"
    assert "split over 2 NVLink domains (1 | 2)" in words


def test_exec_in_a_pod_sees_only_its_own_devices(live):
    del live.gpus[:2]
    (live.root / "dev/infiniband/uverbs1").unlink()
    assert live.execute()[:2] == ("", "=mlx5_0")


def test_exec_chooses_among_what_it_was_given(live):
    assert live.execute("--gpus", 2, CUDA_VISIBLE_DEVICES="1,2,3")[0] == f"{uuid(2)},{uuid(3)}"
    flags = "plan", "--use", "0", "--exec", "--", "true"
    assert "not given GPU 0" in live.cli.refusal(*flags, CUDA_VISIBLE_DEVICES="1", **live.variables)


def test_exec_becomes_the_command(cli):
    done = cli.run(
        "plan",
        "--exec",
        "--",
        "sh",
        "-c",
        'echo "$1"; cat; exit 7',
        "",
        "--json",
        stdin="in",
        status=7,
    )
    assert done.stdout == "--json\nin"
    cli.run("plan", "--exec", "--", "sh", "-c", "kill -PIPE $$", status=-13)
    assert "no-such-program" in cli.refusal("plan", "--exec", "--", "no-such-program", status=127)
