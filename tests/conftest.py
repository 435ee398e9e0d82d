"""Real node processes for the tests of the Python package."""

import ctypes
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import farspan
import pytest

COMMAND = Path(farspan._native.__file__).parent / "bin" / "farspan"
PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


def die_with_parent():
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Cluster:
    """The first node hosts the catalog."""

    def __init__(self, nodes, memory, *flags):
        self.nodes, self.addresses, self.url = [], [], None
        for _ in range(nodes):
            command = [COMMAND, "serve", "--memory", memory, "--listen", "127.0.0.1:0", *flags]
            command += ["--log-level", "error", *(["--join", self.url] if self.url else [])]
            node = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                text=True,
                preexec_fn=die_with_parent,  # noqa: PLW1509
            )
            self.nodes.append(node)
            word, url = node.stdout.readline().split()
            assert word == "ready"
            self.addresses.append(url.removeprefix("farspan://"))
            self.url = self.url or url

    def connect(self, transport="tcp", **settings):
        return farspan.connect(self.url, transport=transport, **{"timeout": 60, **settings})

    def freeze(self, index):
        self.nodes[index].send_signal(signal.SIGSTOP)
        os.waitpid(self.nodes[index].pid, os.WUNTRACED)

    def resume(self, index):
        self.nodes[index].send_signal(signal.SIGCONT)

    def kill(self, index):
        self.nodes[index].kill()
        self.nodes[index].communicate()

    def stop(self):
        for index, node in enumerate(self.nodes):
            if node.returncode is None:
                self.kill(index)


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in os.environ:
        if name.startswith("FARSPAN_") and name != "FARSPAN_REQUIRE_GPU":
            monkeypatch.delenv(name)


@pytest.fixture
def start_cluster():
    clusters = []

    def start(nodes=2, memory="256MiB", *flags):
        clusters.append(Cluster(nodes, memory, *flags))
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.stop()


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()


@pytest.fixture
def pool(cluster):
    with cluster.connect() as connected:
        yield connected


@pytest.fixture(params=["tcp", "shm", "embedded"])
def any_pool(request):
    if request.param == "embedded":
        connected = farspan.connect("embedded", embedded_memory="256MiB")
    else:
        connected = request.getfixturevalue("cluster").connect(request.param)
    with connected:
        yield connected


@pytest.fixture
def start_python():
    """Runs code in a new interpreter, with pipes for its standard input and output."""
    children = []

    def start(code, *arguments):
        command = [sys.executable, "-u", "-c", textwrap.dedent(code), *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        children.append(subprocess.Popen(command, **pipes, preexec_fn=die_with_parent))  # noqa: PLW1509
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def eventually():
    def wait(condition):
        limit = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < limit, "it never came true"
            time.sleep(0.01)

    return wait


@pytest.fixture
def cli(request, tmp_path):
    """The command of a build folder, which also has the doubles of CUDA and NVML."""
    from command import Command  # The GPU bundle has no such folder.

    return Command(request.config.rootpath / request.config.getoption("--build"), tmp_path)


def pytest_configure():
    # A background job ignores Ctrl-C, and so would the tests and their children.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the build folder for tests of the command")
    parser.addoption("--whole", action="store_true", help="where a share of a suite is the default")
    parser.addoption("--may-skip", metavar="MARKER", help="fail if any other test skips")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--whole") and not config.getoption("keyword"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("whole")])
        items[:] = [item for item in items if not item.get_closest_marker("whole")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    marker = item.config.getoption("--may-skip")
    if marker and report.skipped and not item.get_closest_marker(marker):
        report.outcome, report.longrepr = "failed", f"it may not skip: {report.longrepr}"
    return report
