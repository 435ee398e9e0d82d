"""The real etcd and Kubernetes' control plane on loopback. With no kubelet, no pod starts."""

import contextlib
import json
import ssl
import subprocess
import time
import urllib.error
import urllib.request

import pytest
from kubelet import free_port

TOKEN = "test"


class Api:
    def __init__(self, port, folder, programs):
        self.url, self.port, self.folder = f"https://127.0.0.1:{port}", port, folder
        self.programs = programs
        context = ssl.create_default_context(cafile=folder / "server.crt")
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        self._opener = urllib.request.build_opener(*handlers)

    def call(self, method, path, body=None):
        """A body is a dictionary or YAML. A field that the server does not know is an error."""
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/yaml"}
        query = "?fieldValidation=Strict" if text else ""
        request = urllib.request.Request(
            self.url + path + query, text and text.encode(), headers, method=method
        )
        try:
            with self._opener.open(request, timeout=30) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise OSError(f"{method} {path}: {error.read().decode()}") from None

    def await_ready(self):
        limit = time.monotonic() + 90
        while True:
            try:
                return self.call("GET", "/api/v1/namespaces/default")
            except OSError:
                assert time.monotonic() < limit, (self.folder / "log").read_text()[-3000:]
                time.sleep(0.2)


@pytest.fixture(scope="session")
def api(request, tmp_path_factory):
    programs = request.config.rootpath / "build" / "kubernetes" / "bin"
    folder = tmp_path_factory.mktemp("kubernetes")
    port, etcd, peer = free_port(), *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
    key = "req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt -subj /CN=test"
    subprocess.run(
        ["openssl", *key.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=folder,
        capture_output=True,
        check=True,
    )
    (folder / "tokens").write_text(f"{TOKEN},admin,admin,system:masters\n")
    server = Api(port, folder, programs)
    config = {
        "clusters": [
            {"name": "c", "cluster": {"server": server.url, "certificate-authority": "server.crt"}}
        ],
        "users": [{"name": "u", "user": {"token": TOKEN}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (folder / "config").write_text(json.dumps(config))

    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "log", "w"))

        def start(program, flags):
            command = ["setpriv", "--pdeathsig", "KILL", program, *flags.split()]
            stack.callback(
                stack.enter_context(
                    subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
                ).kill
            )

        start(
            "etcd",
            f"--listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}",
        )
        start(
            programs / "kube-apiserver",
            f"""--etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1
            --secure-port {port} --tls-cert-file server.crt --tls-private-key-file server.key
            --token-auth-file tokens --service-account-issuer {server.url}
            --service-account-key-file server.key --service-account-signing-key-file server.key
            --authorization-mode RBAC --endpoint-reconciler-type none
            --service-cluster-ip-range 10.77.0.0/24
            --disable-admission-plugins ServiceAccount,TaintNodesByCondition""",
        )
        server.await_ready()
        start(
            programs / "kube-scheduler", "--kubeconfig config --leader-elect=false --secure-port 0"
        )
        start(
            programs / "kube-controller-manager",
            """--kubeconfig config --leader-elect=false --secure-port 0 --root-ca-file server.crt
            --controllers daemonset,root-ca-cert-publisher""",
        )
        yield server


@pytest.fixture
def start():
    """Starts a process that ends with the test."""
    with contextlib.ExitStack() as stack:

        def start_process(command, **options):
            command = ["/usr/bin/setpriv", "--pdeathsig", "KILL", *map(str, command)]
            process = stack.enter_context(subprocess.Popen(command, text=True, **options))
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.fixture
def start_etcd(start, eventually, tmp_path):
    """An etcd for a pool's catalog. With a certificate and its key, it demands the same one."""

    def start_member(cert=None, key=None):
        url = f"{'https' if cert else 'http'}://127.0.0.1:{free_port()}"
        flags = ["--listen-client-urls", url, "--advertise-client-urls", url]
        flags += ["--listen-peer-urls", f"http://127.0.0.1:{free_port()}"]
        flags += ["--heartbeat-interval", "20", "--election-timeout", "200"]
        if cert:
            flags += ["--cert-file", cert, "--key-file", key]
            flags += ["--client-cert-auth", "--trusted-ca-file", cert]
        log = tmp_path / "etcd.log"
        with log.open("w") as output:
            start(["etcd", *flags], cwd=tmp_path, stderr=output)
        eventually(lambda: "ready to serve client requests" in log.read_text())
        return url

    return start_member
