"""The systemd unit and the Slurm script, with neither a running systemd nor Slurm."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from kubelet import free_port, http_status

INTEGRATIONS = Path(__file__).parents[2] / "integrations"
UNIT = (INTEGRATIONS / "systemd" / "farspan.service").read_text()


def installed_in(cli):
    return UNIT.replace("/usr/local/bin/", f"{cli.build}/bin/")


def test_systemd_accepts_the_unit(cli, tmp_path):
    (tmp_path / "farspan.service").write_text(installed_in(cli))
    command = ["systemd-analyze", "verify", tmp_path / "farspan.service"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "farspan" not in done.stderr  # An unknown key is only a warning.


def test_the_units_command_starts_a_node(cli, start, start_etcd, eventually, tmp_path):
    text = (INTEGRATIONS / "systemd" / "farspan.env").read_text()
    given = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    port = free_port()
    here = {"MEMORY": "64MiB", "LISTEN": "127.0.0.1:0", "METRICS": f"127.0.0.1:{port}"}
    here = {f"FARSPAN_{name}": value for name, value in (here | {"ETCD": start_etcd()}).items()}
    assert given.keys() == here.keys()
    unit = dict(re.findall(r"^(\w+)=(.*)", installed_in(cli), re.MULTILINE))
    secret = tmp_path / unit["LoadCredential"].partition(":")[0]
    secret.write_text(os.urandom(32).hex())
    command = unit["ExecStart"].replace("${CREDENTIALS_DIRECTORY}", str(tmp_path)).split()
    drain = command[command.index("--drain-timeout") + 1]
    assert int(unit["TimeoutStopSec"].removesuffix("s")) > int(drain.removesuffix("s"))

    node = start(command, env=cli.environment | here, stdout=subprocess.PIPE)
    url = node.stdout.readline().removeprefix("ready ").strip()
    eventually(lambda: http_status(port, "/readyz") == 200)
    assert len(cli.json("status", "--pool", url, "--secret-file", secret)["nodes"]) == 1
    node.terminate()
    assert node.wait() == 0
    bad = start(command, env=cli.environment | here | {"FARSPAN_MEMORY": "much"})
    assert bad.wait() == int(unit["RestartPreventExitStatus"])


@pytest.fixture
def submit(cli, tmp_path):
    """Runs the script on three addresses of loopback, and checks that it leaves nothing behind."""
    stand_ins = {
        "scontrol": 'echo "$3" | tr , "\\n"',
        "srun": 'echo $$ >>steps; while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "127.0.0.1,127.0.0.2,127.0.0.3"}
    job |= {"SLURM_SUBMIT_DIR": str(tmp_path), "PATH": f"{tmp_path}:{cli.environment['PATH']}"}

    def run(*arguments):
        command = [INTEGRATIONS / "slurm" / "with-pool.sbatch", *arguments]
        options = {"cwd": tmp_path, "env": cli.environment | job, "text": True}
        done = subprocess.run(command, **options, capture_output=True, check=False)
        assert not list(tmp_path.glob("farspan-7.*"))
        steps = (tmp_path / "steps").read_text().split()
        assert not any(Path("/proc", step).exists() for step in steps)
        return done

    return run


def test_a_slurm_job_has_a_pool_of_all_its_hosts(submit):
    program = "echo hello | farspan put a - --redundancy 3x >&2 && farspan get a - && exit 5"
    done = submit("64MiB", "sh", "-c", program)
    assert (done.returncode, done.stdout) == (5, "hello\n"), done.stderr


def test_a_slurm_job_ends_if_a_node_does_not_start(submit):
    done = submit("much", "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert "the node on 127.0.0.1 did not start" in done.stderr
