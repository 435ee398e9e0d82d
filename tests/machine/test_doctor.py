"""`farspan doctor` on files."""

import re
from pathlib import Path

import pytest
from command import Text
from machines import (
    ENCODINGS,
    FILES,
    PREFIXES,
    board,
    gpu_list,
    instances,
    links,
    matrix,
    nccl_log,
    nccl_table,
    two_bridges,
)

ROOT = Path(__file__).parents[2]
NVL = {"ranks": 4, "name": "NVIDIA H200 NVL"}
P2P = "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM"
SHM = "Channel 00 : 1[1] -> 2[4] via SHM/direct/direct"
NET = "Channel 00/0 : 1[1] -> 2[0] [send] via NET/"
ACS = "\tACSCtl:\tSrcValid+ TransBlk- ReqRedir+\n"
SOCKETS = "Using network Socket"


def benchmarks(cli, *files):
    return cli.json("doctor", *files, status=(0, 1))["benchmarks"]


def test_a_table_gives_its_figures(cli):
    [run] = benchmarks(cli, nccl_table(360))
    expected = run.pop("expected")
    assert run == {
        "collective": "all_reduce",
        "ranks": 8,
        "hosts": 1,
        "rows": 3,
        "peak_busbw": 360,
        "avg_busbw": 180,
    }
    assert expected["low"] < 360 < expected["high"]


@pytest.mark.parametrize(
    ("row", "collective"),
    [
        ({"redop": "none", "parts": 8}, "all_gather"),
        ({"parts": 8}, "reduce_scatter"),
        ({"root": 0}, "reduce"),
        ({"redop": "none", "root": 0}, "broadcast"),
        ({"redop": "none", "parts": 8, "in_place": "N/A"}, "alltoall"),
    ],
)
def test_the_columns_tell_the_collective(cli, row, collective):
    assert benchmarks(cli, nccl_table(360, **row))[0]["collective"] == collective


def host_table(**options):
    """`farspan bench collective` on host buffers."""
    table = re.sub(r"\[0x..\]", "[host]", nccl_table(0.5, name="host", **options))
    return "# farspan bench collective: all_reduce_perf\n" + table


@pytest.mark.parametrize("kind", ["float", "int16", "uint16"])
def test_a_run_on_host_buffers_is_read_and_held_to_no_gpu(cli, kind):
    table = host_table(ranks=4, hosts=2).replace("float", kind)
    report = cli.json("doctor", table, board(18, 2), "--gpu-type", "H100")
    [run] = report["benchmarks"]
    assert (run["collective"], run["ranks"], run["hosts"], run["rows"]) == ("all_reduce", 4, 2, 3)
    assert (run["peak_busbw"], run["expected"]) == (0.5, None)
    assert cli.json("doctor", table)["findings"] == []


@pytest.mark.parametrize(
    ("options", "code"), [({"wrong": 3}, "wrong-results"), ({"ranks": 1}, "single-rank")]
)
def test_a_bad_run_on_host_buffers_gets_no_advice_on_gpus(cli, options, code):
    found = cli.findings(host_table(**options))
    assert list(found) == [code]
    assert not re.search("GPU|nvidia|nccl", found[code]["fix"])


def test_prose_and_notes_change_no_figure(cli):
    noted = "I ran all_gather_perf too.\n" + nccl_table(360).replace(
        "0\n# Avg", "0<-- slow?\n# Avg"
    )
    assert benchmarks(cli, noted) == benchmarks(cli, nccl_table(360))


def test_several_runs_and_rows_that_the_log_tears_apart(cli):
    torn = nccl_table(100).replace(
        "      -1 ", "      -1gpu-0:1:1 [0] NCCL INFO Connected all rings\n ", 1
    )
    runs = benchmarks(cli, nccl_table(360) + "$ ./reduce_perf\n" + torn)
    assert [(run["collective"], run["rows"], run["peak_busbw"]) for run in runs] == [
        ("all_reduce", 3, 360),
        ("reduce", 3, 100),
    ]


@pytest.mark.parametrize(
    "text", [nccl_table(100), nccl_log(NET + "Socket/0", nodes=2)], ids=["table", "log"]
)
def test_pasting_changes_no_answer(cli, text):
    def answer(source):
        result = cli.json("doctor", Text(source), status=1)
        return result["benchmarks"], [(each["code"], each["fix"]) for each in result["findings"]]

    clean = answer(text)
    for name, paste in (ENCODINGS | PREFIXES).items():
        assert answer(paste(text)) == clean, name


HEALTHY = {
    "ring": [nccl_table(365)],
    "NVLink SHARP": [nccl_table(480), board(18)],
    "one bridge": [nccl_table(333, **NVL), two_bridges()],
    "a pair in a bridge": [nccl_table(112, **NVL | {"ranks": 2}), two_bridges()],
    "two nodes": [nccl_table(360, 16, 2), board(18), "--nic-gbit", 400],
    "small messages": [nccl_table(3, sizes=(10, 12))],
    "sockets on one node": [nccl_log(SOCKETS, "NET/IB : No device found.", P2P)],
    "far GPUs through memory": [nccl_log(SHM), matrix(2, lambda a, b: "SYS")],
    "GPUDirect": [nccl_log(P2P, NET + "IB/0/GDRDMA", nodes=2)],
    "a warning before success": [nccl_log("WARN NET/OFI could not load", P2P)],
    "a warning before a whole table": [
        "h:1:1 [0] a.cc:9 NCCL WARN Unable to open mlx5_0\n" + nccl_table(365)
    ],
    "a port's event": [nccl_log(P2P) + "h:1:1 [0] a.cc:9 NCCL WARN NET/IB : Got async event : x\n"],
    "a retry that got through": [nccl_log("connect returned No route to host, retrying")],
    "NVLink between machines": [nccl_log(SOCKETS, P2P.replace("CUMEM", "MNNVL"), nodes=2)],
    "an unused far NIC": [
        nccl_log(
            "GPU Direct RDMA Enabled for GPU 0",
            "GPU Direct RDMA Disabled (distance 9 > 5)",
            nodes=2,
        )
    ],
    "low memlock on one node": ["Warning: RLIMIT_MEMLOCK is 32768 bytes.\n" + nccl_log(P2P)],
    "ACS at the root": ["00:01.1 PCI bridge: x\n\tCapabilities: [58] Express Root Port\n" + ACS],
    "MIG turns links off": [
        gpu_list("NVIDIA A100-SXM4-40GB", 2, lambda gpu: instances(gpu, "7g.40gb") + links(0, 12))
    ],
    "as ordered": [two_bridges(), "--expect", "2x4"],
    "half a cube mesh": [gpu_list("Tesla V100-SXM2-16GB", 4, lambda gpu: links(4, 2))],
    "links unused by design": [gpu_list("NVIDIA H100 PCIe", 2, lambda gpu: links(12, 6))],
    "a card with no bridge": [
        gpu_list("NVIDIA RTX A6000", 3, lambda gpu: links(4) if gpu else links(0, 4))
    ],
    "ACS off": ["\tACSCtl:\tSrcValid- TransBlk- ReqRedir-\n"],
}


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_run_gets_no_warning(cli, case):
    assert cli.findings(*HEALTHY[case]) == {}


def bridges(groups, numa=lambda gpu: gpu // 4):
    return matrix(8, lambda a, b: "NV6" if groups[a] == groups[b] else "SYS", numa=numa)


# The inputs, the codes, and words that the first finding must have.
SICK = {
    "slow": ([nccl_table(120)], ["below-expected"], "NCCL_DEBUG=INFO"),
    "slow network": (
        [nccl_table(40, 16, 2), board(18), "--nic-gbit", 400],
        ["below-expected"],
        "ib_write_bw",
    ),
    "split run": (
        [nccl_table(30, devices=[0, 1, 4, 5], **NVL), two_bridges()],
        ["crosses-nvlink-domains"],
        "0-1 | 4-5",
    ),
    "split log": (
        [nccl_log(P2P, SHM, gpus=(0, 1, 4, 5)), two_bridges()],
        ["crosses-nvlink-domains"],
        "GPUs 0-3 would",
    ),
    "split log alone": (
        [nccl_log("+ NVL[123.6] - GPU/1", P2P, SHM)],
        ["crosses-nvlink-domains"],
        "via SHM",
    ),
    "sockets": ([nccl_log(SOCKETS, NET + "Socket/0", nodes=2)], ["socket-fallback"], "ibv_devinfo"),
    "IB off": (
        [nccl_log("NCCL_IB_DISABLE set by environment to 1.", SOCKETS, nodes=2)],
        ["socket-fallback"],
        "Unset",
    ),
    "no GDR": (
        [nccl_log("NET/IB : GPU Direct RDMA Disabled for HCA 0", NET + "IB/0", nodes=2)],
        ["no-gpudirect-rdma"],
        "NCCL_NET_GDR_LEVEL=SYS does not",
    ),
    "far NIC": (
        [
            nccl_log(
                "GPU Direct RDMA Disabled for GPU 0 / HCA 0 (distance 7 > 4)", NET + "IB/0", nodes=2
            )
        ],
        ["far-nic"],
        "often slower",
    ),
    "P2P off": (
        [nccl_log("NCCL_P2P_DISABLE set by environment to 1.", SHM)],
        ["p2p-disabled"],
        "Unset",
    ),
    "P2P unused": ([nccl_log(SHM), two_bridges()], ["p2p-disabled"], "topo -p2p r"),
    "GeForce": ([nccl_table(15, name="NVIDIA GeForce RTX 4090")], ["p2p-disabled"], "topo -p2p r"),
    "one rank": ([nccl_table(0, ranks=1)], ["single-rank"], "-g N"),
    "one rank in a log": ([nccl_log(gpus=[0])], ["single-rank"], "launcher"),
    "retries": (
        [nccl_log("WARN NET/IB : Got completion with error 12, opcode 0")],
        ["fabric-unreachable"],
        "ibstat",
    ),
    "memlock": (
        [nccl_log("WARN Call to ibv_reg_mr failed with error Cannot allocate memory")],
        ["memlock"],
        "unlimited",
    ),
    "shm": (
        [nccl_log("WARN Error while creating shared memory segment")],
        ["shm-too-small"],
        "--shm-size",
    ),
    "unknown": (
        ["gpu-0:1:1 [0] init.cc:9 NCCL WARN Cuda failure 'x'\n"],
        ["nccl-failure"],
        "Cuda failure",
    ),
    "wrong values": ([nccl_table(360, wrong=3)], ["wrong-results"], "line 12"),
    "ACS": (["41:08.0 PCI bridge: x\n" + ACS], ["acs-enabled"], "on at 41:08.0"),
    "ACS by grep": ([ACS], ["acs-enabled"], "setpci"),
    "narrow by lspci": (
        ["41:00.0 3D controller: NVIDIA\n\tLnkCap: Width x16,\n\tLnkSta: Width x4 (downgraded)\n"],
        ["pcie-downgraded"],
        "41:00.0 runs at x4",
    ),
    "another rank's failure": (
        ["gpu-9:9:9 [1] a.cc:9 NCCL WARN Cuda failure 1\n" + nccl_log()],
        ["nccl-failure"],
        "Cuda failure",
    ),
    "watchdog": (
        [nccl_log(P2P) + "[Rank 0] Watchdog caught collective operation timeout\n"],
        ["nccl-failure"],
        "Watchdog",
    ),
    "no route": (
        ["h:1:1 [0] NCCL INFO connect returned No route to host, retrying\n"],
        ["fabric-unreachable"],
        "NCCL_SOCKET_IFNAME",
    ),
    "one host without GDR": (
        [
            nccl_log(NET + "IB/0/GDRDMA", nodes=2)
            + "gpu-1:9:9 [0] NCCL INFO [receive] via NET/IB/0\n"
        ],
        ["no-gpudirect-rdma"],
        "that machine",
    ),
    "a module with no link": (
        [
            gpu_list(
                "NVIDIA H200", 4, lambda gpu: links(18) if gpu else ["NVML: all links are inActive"]
            )
        ],
        ["nvlink-down"],
        "GPU 0 has 0 of 18",
    ),
    "a board with no link": (
        [matrix(4, lambda a, b: "SYS"), gpu_list("NVIDIA H200", 4)],
        ["nvlink-down"],
        "fabricmanager",
    ),
    "a slow link": (
        [gpu_list("NVIDIA H200", 2, lambda gpu: links(18)).replace("26.562", "13.2", 1)],
        ["nvlink-down"],
        "a link at 13.2",
    ),
    "narrow slot": ([FILES / "nccl.xml"], ["pcie-downgraded"], "GPU 2 runs at PCIe 4 x8"),
    "link down": (
        [gpu_list("NVIDIA H200 NVL", 4, lambda gpu: links(17, 1) if gpu == 2 else links(18))],
        ["nvlink-down"],
        "GPU 2 has 17 of 18",
    ),
    "no bridge": ([bridges("aaaabcde"), "--expect", "2x4"], ["missing-bridge"], "0-3 | 4 | 5"),
    "no GPU": (
        [board(18, 7), "--expect", "1x8"],
        ["missing-gpu", "unbalanced-sockets"],
        "there are 7",
    ),
    "another make": ([board(18), "--expect", "2x4"], ["not-as-ordered"], "0-7"),
    "crossed bridges": (
        [bridges("aabbaabb"), "--expect", "2x4"],
        ["bridge-across-sockets"],
        "GPUs 6-7 on",
    ),
    "lopsided": (
        [matrix(3, lambda a, b: "SYS", numa=lambda gpu: gpu // 2), "--expect", "3x1"],
        ["unbalanced-sockets"],
        "GPU 2 on",
    ),
}


@pytest.mark.parametrize("case", SICK)
def test_a_fault_is_named_with_its_evidence_and_fix(cli, case):
    inputs, codes, words = SICK[case]
    found = cli.findings(*inputs)
    assert list(found) == codes
    assert words in found[codes[0]]["evidence"] + found[codes[0]]["fix"]


def test_a_slow_run_points_to_the_cause_that_its_log_shows(cli):
    found = cli.findings(nccl_table(9, 16, 2), nccl_log(NET + "Socket/0", gpus=range(8), nodes=2))
    assert found["below-expected"]["fix"].startswith("Fix socket-fallback first")


@pytest.mark.parametrize(
    ("inputs", "command"),
    [
        ([nccl_table(50, name="NVIDIA Z9000")], "--gpu-type"),
        ([nccl_table(300, 16, 2)], "--nic-gbit"),
        ([nccl_table(45, 16, 2), "--nic-gbit", 400], "nvidia-smi topo -m"),
        ([nccl_table(170, 16, 2), board(18)], "ibstat"),
        ([nccl_table(30, **NVL)], "nvidia-smi topo -m"),
        (["h:1:1 [0] NCCL INFO comm 0x1 rank 0 nranks 2 - Init START\n"], "every rank"),
        ([matrix(4, lambda a, b: "NV18" if a else "SYS")], "nvlink -s"),
        ([nccl_table(3, sizes=(10, 12))], "-e 8G"),
        ([nccl_table(15, name="NVIDIA L40S"), board(18)], "where the job ran"),
        (["gpu-0:1:1 [0] NCCL INFO " + SOCKETS + "\n"], "the whole log"),
    ],
    ids=[
        "GPU",
        "network",
        "NIC count",
        "NIC speed",
        "bridges",
        "hang",
        "stray GPU",
        "sizes",
        "another machine",
        "part of a log",
    ],
)
def test_where_the_evidence_cannot_tell_it_says_what_to_run(cli, inputs, command):
    assert any(command in each["fix"] for each in cli.json("doctor", *inputs)["findings"])


def test_the_report_has_the_table_and_the_findings(cli):
    report = cli.text("doctor", "-", stdin=nccl_table(120), status=1)
    assert re.search(r"all_reduce +8 +1 +3 +120 GB/s +352 GB/s", report)
    assert "warning: below-expected\n  Cause:" in report
    assert cli.text("doctor", two_bridges()) == "No problem found.\n"


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        (["Dear support,\nit is slow.\n"], "line 1: found nothing to check"),
        ([nccl_table(360).partition(" 360.00")[0]], "line 14: this row of the table is cut off"),
        ([nccl_table(360), "--expect", "1x8"], "there is no topology"),
        ([gpu_list("NVIDIA H100", 8), "--expect", "1x8"], "would not show NVLinks"),
        ([two_bridges(), "--expect", "two by four"], "such as 2x4"),
        ([two_bridges(), "--measure"], "only this machine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused(cli, inputs, complaint):
    assert complaint in cli.refusal("doctor", *inputs)


def test_the_manual_lists_exactly_the_codes_in_use():
    source = "".join(path.read_text() for path in (ROOT / "src" / "advice").glob("*.cpp"))
    table = (ROOT / "docs" / "doctor.md").read_text().partition("## Codes")[2].partition("##")[0]
    listed = set(re.findall(r"^\| `([a-z0-9-]+)` \|", table, re.MULTILINE))
    in_use = set(re.findall(r'"([a-z0-9-]+)",\s+(?:[^,{}]*Severity::|severity)', source))
    assert len(in_use) > 15 and in_use <= listed
    assert all(f'"{code}"' in source for code in listed)
