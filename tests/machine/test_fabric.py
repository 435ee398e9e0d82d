"""The doctor on the RDMA ports of a made-up memory host, which has no GPU.

No folder can answer an ioctl or netlink, so fabric_test.cpp has PFC, pauses and ethtool's counters.
"""

import json
import shutil

import pytest
from machines import Server

DAY = 86400
LINK_LOCAL = "fe80:0000:0000:0000:0200:00ff:fe00:0001"
IPV4 = "0000:0000:0000:0000:0000:ffff:0a00:0001"
UNUSED = ":".join(["0000"] * 8)
PACKETS = {"port_xmit_packets": 6 * 10**9, "port_rcv_packets": 4 * 10**9, "port_xmit_data": 10**12}
LINK = ("port_xmit_wait", "port_xmit_discards", "port_rcv_errors", "symbol_error", "link_downed")
MLX5 = ("out_of_buffer", "packet_seq_err", "out_of_sequence", "local_ack_timeout_err")


class Host:
    def __init__(self, cli):
        self.cli, self.root = cli, cli.folder / "root"
        self.write("machine.xml", Server([], []).xml)
        self.write("proc/uptime", f"{DAY}.00 5.00")

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{content}\n")

    def set(self, device, files, folder="", port=1):
        for name, content in files.items():
            self.write(f"sys/class/infiniband/{device}/ports/{port}/{folder}/{name}", content)

    def remove(self, path):
        shutil.rmtree(self.root / "sys/class" / path)

    def port(self, device, layer, state="4: ACTIVE", physical="5: LinkUp", port=1):
        self.write(f"sys/class/infiniband/{device}/node_type", "1: CA")
        self.set(device, {"link_layer": layer, "state": state, "phys_state": physical}, port=port)

    def adapter(self, device, layer="InfiniBand"):
        self.port(device, layer)
        self.set(device, PACKETS | dict.fromkeys(LINK, 0), "counters")
        self.set(device, dict.fromkeys(MLX5, 0), "hw_counters")

    def gid(self, device, index, address, interface, kind="RoCE v2"):
        files = {"gids": address, "gid_attrs/types": kind, "gid_attrs/ndevs": interface}
        self.set(device, {f"{folder}/{index}": content for folder, content in files.items()})

    def interface(self, name, mtu=9000, **files):
        for file, content in {"mtu": mtu, "ifindex": 7, "iflink": 7, **files}.items():
            self.write(f"sys/class/net/{name}/{file}", content)

    def address(self, device, interface, mtu):
        self.gid(device, 0, LINK_LOCAL, interface)
        self.gid(device, 1, IPV4, interface)
        self.set(device, {"gids/2": UNUSED})
        self.interface(interface, mtu)

    def roce(self, device, interface, mtu=9000):
        self.adapter(device, "Ethernet")
        self.address(device, interface, mtu)

    def soft(self, device, interface, mtu=9000):
        self.port(device, "Ethernet")
        self.write(f"sys/class/infiniband/{device}/parent", interface)
        counters = {"sent_pkts": 10**6, "rcvd_pkts": 10**6, "send_err": 0, "rcvd_seq_err": 0}
        self.set(device, counters, "hw_counters")
        self.address(device, interface, mtu)

    def findings(self, **variables):
        """Those on RDMA, by code."""
        done = self.cli.run(
            "doctor",
            "--json",
            status=(0, 1),
            HWLOC_COMPONENTS="xml,stop",
            HWLOC_XMLFILE=str(self.root / "machine.xml"),
            HWLOC_FSROOT=str(self.root),
            NVML_DOUBLE='{"gpus": []}',
            LD_LIBRARY_PATH=f"{self.cli.build}/nvml_double",
            **variables,
        )
        found = [each for each in json.loads(done.stdout)["findings"] if "GPU" not in each["cause"]]
        assert done.returncode == any(each["severity"] != "info" for each in found)
        assert all(each["cause"] and each["evidence"] and each["fix"] for each in found)
        assert len({each["code"] for each in found}) == len(found)
        return {each["code"]: each for each in found}

    def problems(self, **variables):
        found = self.findings(**variables)
        return {code: each for code, each in found.items() if each["severity"] != "info"}

    def unread(self):
        return self.findings()["need-more"]["evidence"]


@pytest.fixture
def host(cli):
    return Host(cli)


def test_no_rdma_and_healthy_soft_roce_get_no_finding(host):
    assert host.findings() == {}
    host.soft("software", "eth0")
    assert host.findings(FARSPAN_RDMA_TRAFFIC_CLASS="106") == {}


def test_a_spare_port_is_a_remark_and_no_active_port_a_problem(host):
    host.port("mlx4_0", "InfiniBand", "1: DOWN", "2: Polling", port=2)
    assert list(host.findings()) == list(host.problems()) == ["rdma-no-active-port"]
    host.adapter("mlx4_0")
    assert host.problems() == {}
    assert "mlx4_0 port 2 is DOWN" in host.findings()["rdma-port-down"]["evidence"]


def test_a_port_without_a_subnet_manager(host):
    host.port("mlx5_1", "InfiniBand", "2: INIT")
    assert list(host.problems()) == ["rdma-no-active-port", "rdma-port-inactive"]
    host.adapter("mlx5_0")
    [finding] = host.problems().values()
    assert finding["evidence"] == "mlx5_1 port 1 is INIT, with the physical state LinkUp."
    assert "opensm" in finding["fix"]


def test_roce_needs_a_v2_gid_of_a_routable_address(host):
    host.roce("mlx5_0", "eth0")
    assert host.problems() == {}
    host.gid("mlx5_0", 1, IPV4, "eth0", "IB/RoCE v1")
    assert "only by RoCE v1" in host.problems()["rdma-no-gid"]["cause"]
    host.gid("mlx5_0", 1, IPV4, "eth0", "")
    assert host.problems() == {}
    assert "The GIDs' types of mlx5_0 port 1" in host.unread()
    host.set("mlx5_0", {"gids/1": UNUSED})
    assert "dev eth0`" in host.problems()["rdma-no-gid"]["fix"]
    host.gid("mlx5_0", 200, "fd00" + LINK_LOCAL[4:], "eth0")
    assert host.problems() == {}


@pytest.mark.parametrize(
    ("kind", "mtu", "path_mtu"),
    [("roce", 1500, 1024), ("roce", 4191, 2048), ("soft", 4175, 2048), ("soft", 1500, 1024)],
)
def test_a_small_mtu(host, kind, mtu, path_mtu):
    getattr(host, kind)("rail", "eth0", mtu)
    [finding] = host.problems().values()
    assert finding["code"] == "rdma-mtu"
    assert f"MTU of {mtu}, which gives a path MTU of {path_mtu}." in finding["evidence"]
    assert "`ip link set eth0 mtu 4200`" in finding["fix"]


def test_rails_are_compared_by_their_path_mtu(host):
    host.roce("mlx5_0", "eth0", 4192)
    host.roce("mlx5_1", "eth1", 9000)
    host.soft("rxe0", "eth2", 4176)
    assert host.problems() == {}
    host.interface("eth1", 1500)
    assert list(host.problems()) == ["rdma-mtu", "rdma-mtu-mismatch"]
    assert "1024 on mlx5_1 port 1 (eth1); 4096" in host.problems()["rdma-mtu-mismatch"]["evidence"]


def test_a_vlan_on_a_bond_is_followed_to_the_wires(host):
    host.roce("mlx5_bond_0", "bond0.7")
    host.interface("bond0.7", lower_bond0="")
    host.interface("bond0", lower_eth0="", lower_eth1="")
    host.interface("eth0")
    host.interface("eth1")
    assert "PFC of mlx5_bond_0 port 1 (eth0), mlx5_bond_0 port 1 (eth1):" in host.unread()


def test_a_containers_interface_is_not_taken_for_the_nics(host):
    host.roce("mlx5_0", "eth0")
    host.interface("eth0", 1500, iflink=31)
    assert host.problems() == {}
    assert "another network namespace" in host.unread()
    host.remove("net/eth0")
    assert "another network namespace" in host.unread()


def test_the_real_kernel_is_not_asked_about_a_made_up_interface(host):
    host.roce("mlx5_0", "lo")
    remark = host.findings()["need-more"]
    for item in ("PFC", "Global pause", "error counters"):
        assert f"{item} of mlx5_0 port 1 (lo): the kernel is not asked" in remark["evidence"]
    for command in ("dcb pfc show dev lo", "ethtool -a lo", "ethtool -S lo"):
        assert f"`{command}`" in remark["fix"]


def test_ecn_is_read_from_sysfs(host):
    host.roce("mlx5_0", "eth0")
    assert "ECN of mlx5_0" in host.unread()
    files = [f"ecn/roce_{side}/enable/{number}" for side in ("np", "rp") for number in range(8)]
    host.interface("eth0", **dict.fromkeys(files, 1))
    assert "ECN" not in host.unread()


@pytest.mark.parametrize("value", ["256", "-1", "high"])
def test_a_traffic_class_that_is_none(host, value):
    host.roce("mlx5_0", "eth0")
    finding = host.problems(FARSPAN_RDMA_TRAFFIC_CLASS=value)["rdma-traffic-class"]
    assert f'"{value}"' in finding["evidence"]


@pytest.mark.parametrize(
    ("counter", "harmless", "high", "code"),
    [
        ("counters/port_xmit_wait", 10**11, 2 * 10**12, "rdma-pauses"),
        ("counters/port_xmit_discards", 60_000, 2 * 10**6, "rdma-discards"),
        ("hw_counters/out_of_buffer", 900_000, 2 * 10**6, "rdma-discards"),
        ("counters/symbol_error", 9000, 11_000, "rdma-link-errors"),
        ("counters/port_rcv_errors", 9000, 11_000, "rdma-link-errors"),
        ("counters/link_downed", 5, 6, "rdma-link-errors"),
        *(
            (f"hw_counters/{name}", 900_000, 2 * 10**6, "rdma-retransmits")
            for name in (*MLX5[1:], "roce_adp_retrans", "to_retransmits", "completer_retry_err")
        ),
    ],
)
def test_a_counter_is_held_against_the_traffic(host, counter, harmless, high, code):
    host.adapter("mlx5_0")
    host.set("mlx5_0", {counter: harmless})
    assert host.problems() == {}
    host.set("mlx5_0", {counter: high})
    [finding] = host.problems().values()
    assert finding["code"] == code
    assert f"mlx5_0 port 1, {counter.split('/')[1]} is {high}" in finding["evidence"]


def test_a_trickle_on_an_idle_machine_is_harmless(host):
    host.soft("rxe0", "eth0")
    host.set("rxe0", {"rcvd_seq_err": 5000, "link_downed": 20}, "hw_counters")
    assert "5000 for 2000000 packets" in host.problems()["rdma-retransmits"]["evidence"]
    host.write("proc/uptime", f"{200 * DAY}.00 5.00")
    assert host.findings() == {}


def test_revoked_keys_and_flushed_work_are_no_fault(host):
    host.adapter("mlx5_0")
    names = ("remote_access_errors", "cqe_error", "cqe_flush_error")
    counters = {f"{side}_{name}": 10**9 for side in ("req", "resp") for name in names}
    host.set("mlx5_0", counters, "hw_counters")
    assert host.problems() == {}


def test_counters_that_cannot_be_judged_are_named(host):
    host.adapter("mlx5_0")
    counters = {"symbol_error": "N/A (no PMA)", "port_xmit_discards": 65535}
    host.set("mlx5_0", counters | {"port_xmit_wait": 2**32 - 1}, "counters")
    host.remove("infiniband/mlx5_0/ports/1/hw_counters")
    assert host.problems() == {}
    unread = host.unread()
    assert "symbol_error of mlx5_0 port 1: it gives no number" in unread
    assert "port_xmit_discards of mlx5_0 port 1: it is full" in unread
    assert "port_xmit_wait of mlx5_0 port 1: it is full" in unread
    assert "The retransmit counters of mlx5_0 port 1" in unread


def test_a_full_count_of_packets_is_no_basis(host):
    host.adapter("mlx5_0")
    host.set("mlx5_0", {"counters/port_rcv_packets": 2**32 - 1, "hw_counters/out_of_buffer": 10**8})
    assert host.problems() == {}
    assert "no count of traffic" in host.unread()


def test_odd_devices_are_named_and_not_blamed(host):
    host.write("sys/class/infiniband/bare/node_type", "1: CA")
    host.port("mute", "InfiniBand", state="")
    assert host.problems() == {}
    host.port("efa_0", "Unknown")
    host.port("iwarp", "Ethernet")
    host.write("sys/class/infiniband/iwarp/node_type", "4: RNIC")
    assert host.problems() == {}
    unread = host.unread()
    assert "/sys/class/infiniband/bare/ports: it cannot be listed" in unread
    assert "The state of mute port 1" in unread
    assert "of efa_0 port 1, iwarp port 1: sysfs shows neither" in unread
