"""Each block of commands runs as it stands, but smaller, and with stage.sh's stand-ins."""

import re
import subprocess

import manual
import pytest

# tests/guest/swap.sh follows this page in a machine that has the kernel's block device.
ELSEWHERE = "docs/block.md"
GPU_PAGES = ("README.md", "docs/doctor.md", "docs/plan.md", "docs/topology.md")

ADAPTATIONS = {
    r" (/etc|/mnt|/var/lib)/": r" root/\1/",
    r"root//etc/farspan/secret/secret|(?<=--secret-file )/secret": "secret",
    r"--pool farspan ": "--pool ram-1 ",
    r"10\.0\.0\.": "ram-",
    r"--numa 2": "--numa 0",
    r"\[--device cuda:0\]|\[(--[^]]*)\]": r"\1",
    r"--seconds \d+": "--seconds 0.1",
    r"(?<=farspan bench collective)(.*) -e \w+": r"\1 -e 1M",
    r"farspan demo(?= +#| --transport)": "farspan demo --size 16MiB",
    r"farspan demo": "farspan demo --passes 1",
    r"farspan top": "timeout --preserve-status -s INT 2 farspan top",
    r" --measure": "",
    # These take minutes, or the emulator. Their words are parsed, and `make test-all` runs them.
    r"^(bench/\w+)([^#>\n]*)": r"$CHECKOUT/\1\2 --help >/dev/null ",
    r"^tests/guest/run tests/guest/with-rdma build/bin/": "",
    r"^build/bin/farspan-faults.*?(?= +#)": r"\g<0> --help",
    r"^gpu-bundle/run results(.*?)(?= +#)": r'grep -q "\1" $CHECKOUT/scripts/gpu-bundle-run',
}


def setting_for(block):
    code, secret = block.code, "--secret-file secret"
    if "calls/" in code:
        return "python $CHECKOUT/tests/docs/profiled_job.py && cp -r farspan-calls calls"
    if "--etcd" in code:
        return "start_etcd " + ("https" if "https://" in code else "http")
    if "farspan serve" in code:
        return "start_guarded_pool" if "--join farspan://" not in code else "start_pool 1"
    if re.search("token|secret", code):
        return f"start_pool 2 {secret}; add_tenant a >token"
    return "start_pool 7" if "4+2" in code else "start_pool 2"


@pytest.mark.parametrize(
    "block", [each for each in manual.blocks("sh", "console") if each.page != ELSEWHERE], ids=str
)
def test_commands(block, stage, gpu_server, build):
    code = block.code
    if block.language == "console":
        code = "\n".join(re.findall(r"^\$ (.*)", code, re.MULTILINE))
    code = manual.shrink(code)
    for pattern, replacement in ADAPTATIONS.items():
        code = re.sub(pattern, replacement, code, flags=re.MULTILINE)
    variables = {"plugins": str(build / "lib"), "SLURM_JOB_ID": "1"}
    if block.page in GPU_PAGES and "serve --" not in code:
        variables |= gpu_server
    stage(f"{setting_for(block)}\n{code}", **variables)


@pytest.mark.parametrize("block", manual.blocks("yaml"), ids=str)
def test_prometheus_takes_its_configuration(block, tmp_path):
    (tmp_path / "alerts.yml").symlink_to(manual.ROOT / "integrations/monitoring/alerts.yml")
    (tmp_path / "prometheus.yml").write_text(block.code)
    subprocess.run(["promtool", "check", "config", tmp_path / "prometheus.yml"], check=True)


def test_every_block_is_output_or_in_a_language_that_is_run():
    languages = {"sh", "console", "yaml", "python", "cpp", "cmake", "text"}
    assert [str(block) for block in manual.blocks() if block.language not in languages] == []
