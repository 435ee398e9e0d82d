"""Whole jobs: under the real mpirun, and on hosts that are network namespaces."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def programs(request):
    return request.config.rootpath / request.config.getoption("--build") / "bin"


def alone(*command, **variables):
    return subprocess.run(
        [ROOT / "scripts/alone", *command],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("ranks", range(2, 9))
def test_every_collective_agrees_with_open_mpi(programs, ranks, transport):
    done = alone(
        *["mpirun", "-n", str(ranks), "--oversubscribe", "--mca", "mpi_yield_when_idle", "1"],
        *["--mca", "btl", "self,vader", programs / "mpi_agreement"],
        FARSPAN_TRANSPORT=transport,
    )
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(rf"{ranks} ranks compared \d{{4,}} results, and 0 differed\n", done.stdout)


# Ranks 0 and 2 are on 10.9.0.1, and the others across a cable on 10.9.0.2.
TWO_HOSTS = """
    unshare --net sleep 600 >/dev/null 2>&1 & far=$!
    trap 'kill $far' EXIT
    until [[ $(readlink /proc/$far/ns/net) != $(readlink /proc/$$/ns/net) ]]; do sleep 0.01; done
    ip link add near type veth peer name far netns $far
    ip address add 10.9.0.1/24 dev near && ip link set near up
    nsenter -t $far -n sh -ec 'ip link set lo up; ip address add 10.9.0.2/24 dev far; ip link set far up'
    for rank in 0 1 2 3; do
      nsenter -t $((rank % 2 ? far : $$)) -n env "$1=$rank" "${@:2}" & ranks+=($!)
    done
    for each in "${ranks[@]}"; do wait $each || status=$?; done
    exit ${status:-0}
"""  # noqa: E501

TORCHRUN = {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "10.9.0.1"}
MPIRUN = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_SIZE": "2", "PMIX_NAMESPACE": "7"}
SRUN = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2", "SLURM_JOB_ID": "7"}


def on_two_hosts(rank_variable, variables, *command):
    return alone("bash", "-ec", TWO_HOSTS, "-", rank_variable, *command, **variables)


@pytest.mark.parametrize(
    ("rank_variable", "variables"),
    [
        ("RANK", TORCHRUN),
        ("OMPI_COMM_WORLD_RANK", MPIRUN | {"MASTER_ADDR": "10.9.0.1"}),
        ("SLURM_PROCID", SRUN | {"SLURM_STEP_NODELIST": "10.9.0.[1-2]"}),
    ],
)
def test_ranks_on_two_hosts_find_each_other_and_their_boundary(programs, rank_variable, variables):
    bench = [programs / "farspan", "bench", "collective", "-b", "8", "-e", "4M", "-f", "724"]
    done = on_two_hosts(rank_variable, variables, *bench, "-n", "2", "--json", "--explain")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["ranks"], report["transport"]) == (4, "shm+tcp")
    assert [row["in_place"]["wrong"] for row in report["rows"]] == [0, 0, 0]
    assert "all_reduce of 4 MiB among 4 ranks takes hierarchical" in done.stderr


@pytest.mark.parametrize(
    ("rank_variable", "variables", "cause"),
    [
        ("OMPI_COMM_WORLD_RANK", MPIRUN, "set MASTER_ADDR to its machine"),
        ("RANK", TORCHRUN | {"FARSPAN_TRANSPORT": "shm"}, "is on another machine"),
    ],
)
def test_what_cannot_work_across_hosts_is_refused_on_every_rank(
    programs, rank_variable, variables, cause
):
    done = on_two_hosts(rank_variable, variables, programs / "farspan", "bench", "collective")
    assert done.returncode != 0 and done.stderr.count(cause) == 4, done.stderr


def test_ranks_on_two_hosts_meet_in_a_pool(programs):
    program = """if True:
        import array, os, subprocess, sys, time, farspan
        rank, url = int(os.environ["R"]), "farspan://10.9.0.1:7411"
        node = farspan.serve("16MiB", listen="10.9.0.1:7411", insecure=True) if rank == 2 else None
        while subprocess.run([sys.argv[1], "ls", "--pool", url], capture_output=True).returncode:
            time.sleep(0.05)
        with farspan.connect(url).join("all", rank, 4) as group:
            group.all_reduce(numbers := array.array("i", [rank]))
            os.write(1, f"{numbers[0]} {sorted(p.transport for p in group.paths())}\\n".encode())
        time.sleep(0.3 if node else 0)
    """
    done = on_two_hosts("R", {}, sys.executable, "-c", program, programs / "farspan")
    assert done.returncode == 0, done.stderr
    assert all(re.fullmatch(r"6 \['shm'(, 'tcp')+\]", line) for line in done.stdout.splitlines())
    assert len(done.stdout.splitlines()) == 4
