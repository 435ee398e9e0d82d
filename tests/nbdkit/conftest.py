"""Real nbdkit processes with the plug-in of a build folder."""

import ctypes
import itertools
import signal
import subprocess
from pathlib import Path

import pytest
from nbd_client import Client

PR_SET_PDEATHSIG, PR_CAPBSET_DROP, CAP_SYS_RESOURCE = 1, 24, 24
LIBC = ctypes.CDLL(None)


def confine():
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # So that swap=true is refused for root too. It is for the guest alone.
    LIBC.prctl(PR_CAPBSET_DROP, ctypes.c_ulong(CAP_SYS_RESOURCE))


class Export:
    """One run of nbdkit. Its files are in `folder`."""

    def __init__(self, plugin, folder, parameters, background):
        folder.mkdir()
        self.socket, self.pidfile, self._log = folder / "s", folder / "pid", folder / "log"
        self._clients = []
        command = ["nbdkit", "--unix", self.socket, "--pidfile", self.pidfile, "--threads", "8"]
        command += [] if background else ["--foreground"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, plugin, *parameters],
                stderr=log,
                preexec_fn=confine,  # noqa: PLW1509
            )

    def log(self):
        return self._log.read_text()

    def pid(self):
        """None until it listens."""
        text = self.pidfile.read_text() if self.pidfile.exists() else ""
        return int(text) if text else None

    def is_running(self):
        try:
            return bytes(self.socket) in Path(f"/proc/{self.pid()}/cmdline").read_bytes()
        except OSError:
            return False

    def connect(self):
        self._clients.append(Client(self.socket))
        return self._clients[-1]

    def send_signal(self, number):
        LIBC.kill(self.pid(), number)

    def stop(self, number=signal.SIGTERM):
        while self._clients:
            self._clients.pop().close()
        if self.is_running():
            self.send_signal(number)
        return self.process.wait(60)


@pytest.fixture
def plugin(request):
    build = request.config.rootpath / request.config.getoption("--build")
    return build / "lib" / "nbdkit-farspan-plugin.so"


@pytest.fixture
def launch(plugin, tmp_path_factory):
    exports, numbers = [], itertools.count()
    folder = tmp_path_factory.mktemp("nbd")  # Short enough for a socket's path.

    def start(parameters, background):
        parameters = ["timeout=60", "spin=0", *parameters]
        exports.append(Export(plugin, folder / str(next(numbers)), parameters, background))
        return exports[-1]

    yield start
    for each in exports:
        each.stop(signal.SIGKILL)


@pytest.fixture
def export(launch, eventually):
    """Starts nbdkit on a cluster, and returns once it serves."""

    def start(cluster, *parameters, background=False):
        started = launch([f"pool={cluster.url}", *parameters], background)
        eventually(lambda: started.pid() or started.process.poll())
        assert started.pid(), started.log()
        started.connect()
        return started

    return start


@pytest.fixture
def refusal(launch):
    """What the person who starts nbdkit in the background is told."""

    def start(*parameters):
        started = launch(parameters, background=True)
        assert started.process.wait(60) == 1
        assert not started.socket.exists()
        return started.log()

    return start
