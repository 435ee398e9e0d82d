"""The files and variables that the manual's examples take for granted."""

import json
import os
import shutil
import struct
import sys
from pathlib import Path

import machines
import manual
import numpy as np
import pytest

JOB = """\
import farspan

with farspan.connect("embedded") as pool:
    pool.create("r", "1MiB").read(0, 1 << 20)
"""


def write_inputs(folder):
    vectors = np.random.default_rng(1).standard_normal((4096, 64), "float32")
    np.save(folder / "vectors.npy", vectors)
    tensor = {"dtype": "F32", "shape": vectors.shape, "data_offsets": [0, vectors.nbytes]}
    header = json.dumps({"embeddings": tensor}).encode()
    files = {
        "model.safetensors": struct.pack("<Q", len(header)) + header + vectors.tobytes(),
        "vectors.bin": vectors.tobytes(),
        "big.txt": "b\na\n" * 10_000,
        "matrix.txt": machines.two_bridges(),
        "gpus.txt": machines.gpu_list("NVIDIA H200 NVL", 8),
        "all_reduce.log": machines.nccl_table(300, name="NVIDIA H200 NVL"),
        "config.json": (machines.FILES / "llama-70b.json").read_text(),
        "DeepSeek-V3/config.json": (machines.FILES / "deepseek-v3.json").read_text(),
        "run.json": (machines.FILES / "trace.json").read_text(),
        "train.py": JOB,
        "secret": os.urandom(32).hex(),
        "weights.key": os.urandom(32).hex(),
        "bin/torchrun": "#!/bin/sh\n",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        (folder / name).chmod(0o700)


@pytest.fixture
def build(request):
    return request.config.rootpath / request.config.getoption("--build")


@pytest.fixture
def gpu_server(tmp_path, build):
    """The variables by which eight made-up GPUs are this machine's."""
    server = machines.Server(*[[["gpu", "gpu", "nic"]] * 2] * 2)
    (tmp_path / "machine.xml").write_text(server.xml)
    card = {"name": "NVIDIA H200 NVL", "major": 9, "memory": 141 << 30}
    card |= {"width": 16, "generation": 5, "links": []}
    buses = enumerate(gpu["bus"] for gpu in server.of("gpu"))
    gpus = [card | {"uuid": machines.uuid(number), "bus": bus} for number, bus in buses]
    return {
        "HWLOC_COMPONENTS": "xml,stop",
        "HWLOC_XMLFILE": str(tmp_path / "machine.xml"),
        "NVML_DOUBLE": json.dumps({"gpus": gpus}),
        "LD_LIBRARY_PATH": f"{build}/nvml_double",
    }


@pytest.fixture
def stage(tmp_path, build):
    """Runs a script among those files, and gives its output."""
    write_inputs(tmp_path)
    (tmp_path / "build").symlink_to(build)
    (tmp_path / "integrations").symlink_to(manual.ROOT / "integrations")
    path = [tmp_path / "bin", build / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    environment = os.environ | {
        "PATH": ":".join(map(str, path)),
        "CHECKOUT": str(manual.ROOT),
        "HF_HUB_OFFLINE": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    yield lambda script, **more: manual.run_on_stage(script, tmp_path, environment | more)
    shutil.rmtree(tmp_path)
