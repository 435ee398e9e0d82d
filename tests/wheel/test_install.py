"""Installs the package as a user would, into a new environment outside the checkout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUNTIME = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.whole)])
def test_pip_install_gives_the_command_and_the_package(tmp_path, source):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, **options).stdout

    [wheel] = (ROOT / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "new")
    run("new/bin/pip", "install", "--quiet", wheel if source == "wheel" else f"git+file://{ROOT}")

    assert json.loads(run("new/bin/farspan", "demo", "--size", "64MiB", "--json"))["identical"]
    example = re.search(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())[1]
    assert run("new/bin/python", "-c", example) == re.search(r"print.*# (.*)", example)[1] + "\n"

    with subprocess.Popen(
        ["new/bin/farspan", "serve", "--memory", "128MiB", "--listen", "127.0.0.1:0"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
    ) as node:
        try:
            far = ["--budget", "16MiB", "--pool", node.stdout.readline().split()[1], "--"]
            code = "print(bytearray(48 << 20).count(0), open('/proc/self/maps').read())"
            said = run("new/bin/farspan", "run", *far, "new/bin/python", "-c", code)
        finally:
            node.kill()
    assert said.startswith(f"{48 << 20} ") and "libfarspan-heap.so" in said

    [package] = tmp_path.glob("new/lib/python*/site-packages/farspan")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    for kind, symbol in ("tuner", "ncclTunerPlugin_v6"), ("profiler", "ncclProfiler_v6"):
        plugin = package / "lib" / "farspan" / f"libnccl-{kind}-farspan.so"
        run("new/bin/python", "-c", f"import ctypes; ctypes.CDLL('{plugin}').{symbol}")
    for program in (*package.glob("_native*.so"), package / "bin" / "farspan"):
        libraries = dict(re.findall(r"(\S+) => (\S+)", run("ldd", program)))
        assert libraries and not any(re.search("torch|cuda", name) for name in libraries)
        if source == "wheel":
            outside = [
                name for name, path in libraries.items() if not path.startswith(str(tmp_path))
            ]
            assert [name for name in outside if not RUNTIME.match(name)] == []
