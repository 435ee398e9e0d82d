"""The Helm chart on the real control plane. The pods that it makes then run as plain processes."""

import base64
import itertools
import json
import os
import re
import subprocess
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest
from kubelet import Pod, free_port

INTEGRATIONS = Path(__file__).parents[2] / "integrations"
CHART = INTEGRATIONS / "helm" / "farspan"
NAMESPACES = itertools.count()
SECRET = "thirty-two bytes, or a few more than that\n"
LEAST = {"image": {"repository": "farspan"}, "etcd": {"endpoints": ["http://127.0.0.1:1"]}}
RDMA = "rdma/hca_shared_devices_a"
ZONE = "topology.kubernetes.io/zone"


class Site:
    """A namespace, and made-up hosts to which only its pods go."""

    def __init__(self, api, folder):
        self.api, self.folder, self.name = api, folder, f"site-{next(NAMESPACES)}"
        self.objects = f"/api/v1/namespaces/{self.name}"
        api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        self.add_secret("farspan-secret", {"secret": SECRET})

    def add_secret(self, name, texts):
        data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        self.api.call("POST", f"{self.objects}/secrets", {"metadata": {"name": name}, "data": data})

    def add_host(self, name, labels=(), taints=(), resources=()):
        room = {"cpu": "64", "memory": "250Gi", "pods": "100", **dict(resources)}
        metadata = {"name": f"{self.name}-{name}", "labels": {"site": self.name, **dict(labels)}}
        status = {"capacity": room, "allocatable": room}
        host = {"metadata": metadata, "spec": {"taints": list(taints)}, "status": status}
        self.api.call("POST", "/api/v1/nodes", host)

    def helm(self, *arguments, values):
        (self.folder / "values.json").write_text(json.dumps(values))
        command = [self.api.programs / "helm", *arguments, "--values", "values.json"]
        command += ["--kubeconfig", self.api.folder / "config", "--namespace", self.name]
        home = {"HOME": str(self.folder)}
        return subprocess.run(
            command, cwd=self.folder, env=home, capture_output=True, text=True, check=False
        )

    def install(self, values, *files, release="farspan"):
        flags = [f"--values={CHART / file}" for file in files]
        values = LEAST | {"nodeSelector": {"site": self.name}} | values
        done = self.helm("upgrade", "--install", release, CHART, *flags, values=values)
        assert done.returncode == 0, done.stderr

    def pods(self):
        return self.api.call("GET", f"{self.objects}/pods")["items"]

    def await_pods(self, count, condition=lambda pod: "nodeName" in pod["spec"]):
        limit = time.monotonic() + 60
        while len(found := list(filter(condition, self.pods()))) < count:
            assert time.monotonic() < limit, self.pods()
            time.sleep(0.05)
        assert len(found) == count
        return found

    def mark_ready(self, pod):
        """Since long ago, so that minReadySeconds has passed."""
        path = f"{self.objects}/pods/{pod['metadata']['name']}"
        since = datetime.fromtimestamp(time.time() - 600, timezone.utc).isoformat()
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": since}
        status = {"phase": "Running", "conditions": [ready]}
        self.api.call("PUT", f"{path}/status", self.api.call("GET", path) | {"status": status})


@pytest.fixture
def site(api, tmp_path):
    return Site(api, tmp_path)


@pytest.fixture
def place(api, site, cli, start, tmp_path):
    numbers = itertools.count()
    return lambda spec: Pod(
        api, site.name, spec, tmp_path / f"pod-{next(numbers)}", start, cli.environment
    )


def test_two_releases_make_one_working_pool(
    api, site, place, cli, start_etcd, eventually, tmp_path
):
    cert, key = api.folder / "server.crt", api.folder / "server.key"
    files = {"ca.crt": cert, "tls.crt": cert, "tls.key": key}
    site.add_secret("etcd", {name: path.read_text() for name, path in files.items()})
    etcd = {"endpoints": [start_etcd(cert, key)], "tls": {"secretName": "etcd"}}
    site.add_host("ram", {"farspan/host": "memory", ZONE: "z1", "rack": "r7"}, resources={RDMA: 1})
    taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    site.add_host("gpu", {"nvidia.com/gpu.present": "true"}, [taint])
    site.add_host("other")
    (tmp_path / "disk").mkdir()

    def small():
        ports = {"port": free_port(), "metricsPort": free_port()}
        return ports | {"etcd": etcd, "memory": "512Mi", "threads": 1}

    topology = {"zoneFrom": ZONE, "labelsFrom": ["rack", "absent"]}
    site.install(small() | {"topology": topology}, "values-memory-hosts.yaml")
    spill = {"hostPath": str(tmp_path / "disk"), "size": "64Mi"}
    site.install(small() | {"spill": spill}, "values-gpu-hosts.yaml", release="farspan-gpu")
    gpu, ram = sorted(site.await_pods(2), key=lambda pod: pod["spec"]["nodeName"])
    pods = [place(ram["spec"]), place(gpu["spec"])]
    nodes = []
    for pod in pods:
        assert pod.initialize() is None
        nodes.append(pod.start())
        assert nodes[-1].stdout.readline() == f"ready farspan://127.0.0.1:{pod.port('farspan')}\n"
        assert pod.probe("livenessProbe") == 200
        eventually(lambda pod=pod: pod.probe("readinessProbe") == 200)

    service = api.call("GET", f"{site.objects}/services/farspan")["spec"]
    assert service["selector"].items() <= ram["metadata"]["labels"].items()
    assert not service["selector"].items() <= gpu["metadata"]["labels"].items()
    (port,) = service["ports"]
    url = f"farspan://127.0.0.1:{pods[0].port(port['targetPort'])}"
    (tmp_path / "secret").write_text(SECRET)
    token = cli.text("tenant", "add", "team", "--pool", url, "--secret-file", "secret")
    (tmp_path / "token").write_text(token)
    tenant = {"FARSPAN_POOL": url, "FARSPAN_TOKEN_FILE": "token"}
    assert "token" in cli.refusal("ls", "--pool", url, status=1)
    found = {tuple(node["labels"]): node for node in cli.json("status", **tenant)["nodes"]}
    assert found["memory", "r7"]["zone"] == "z1"
    assert found["gpu",]["spill_bytes"] == 64 << 20

    site.add_secret("farspan-token", {"token": token})
    jobs = f"/apis/batch/v1/namespaces/{site.name}/jobs"
    job = api.call("POST", jobs, (INTEGRATIONS / "kubernetes" / "client-job.yaml").read_text())
    client = place(job["spec"]["template"]["spec"])
    (pool,) = (each for each in client.container["env"] if each["name"] == "FARSPAN_POOL")
    assert pool["value"] == f"farspan://farspan:{port['port']}"
    pool["value"] = url
    assert json.loads(client.start().communicate()[0])["gb_per_s"] > 0

    data = os.urandom(4 << 20)
    cli.run("put", "weights", data, **tenant)
    nodes[1].terminate()
    assert nodes[1].wait() == 0
    cli.run("get", "weights", "copy", **tenant)
    assert (tmp_path / "copy").read_bytes() == data


def test_another_rdma_resource_replaces_the_default(site):
    site.add_host("ram", {"farspan/host": "memory"}, resources={"rdma/ib": 1})
    site.install({"rdma": {"resource": "rdma/ib"}}, "values-memory-hosts.yaml")
    (pod,) = site.await_pods(1)
    assert set(pod["spec"]["containers"][0]["resources"]["limits"]) == {"memory", "rdma/ib"}


def test_the_values_files_fit_their_hosts_as_they_are(site):
    site.add_host("ram", {"farspan/host": "memory"}, resources={RDMA: 1})
    site.add_host("gpu", {"nvidia.com/gpu.present": "true"})
    site.install({}, "values-memory-hosts.yaml")
    site.install({}, "values-gpu-hosts.yaml", release="farspan-gpu")
    for pod in site.await_pods(2):
        spec, (node,) = pod["spec"], pod["spec"]["containers"]
        has_rdma = spec["nodeName"].endswith("ram")
        assert (RDMA in node["resources"]["requests"]) == has_rdma
        assert ("IPC_LOCK" in node["securityContext"]["capabilities"]["add"]) == has_rdma
        assert (spec["securityContext"]["runAsUser"] == 0) == has_rdma
        assert spec["hostNetwork"]
        drain = re.search(r"--drain-timeout=(\d+)s", " ".join(node["args"]))[1]
        assert spec["terminationGracePeriodSeconds"] > int(drain)


def test_an_update_waits_for_each_node_to_be_ready(api, site):
    for name in "abc":
        site.add_host(name)
    site.install({"memory": "1Gi"})
    old = site.await_pods(3)
    for pod in old:
        site.mark_ready(pod)
    daemons = f"/apis/apps/v1/namespaces/{site.name}/daemonsets/farspan"
    site.await_pods(3, lambda _: api.call("GET", daemons)["status"].get("numberAvailable") == 3)
    site.install({"memory": "2Gi"})

    def is_stopping(pod):
        return "deletionTimestamp" in pod["metadata"]

    def is_new(pod):
        is_waiting = pod["status"]["phase"] == "Pending" and "nodeName" in pod["spec"]
        return is_waiting and "--memory=2Gi" in pod["spec"]["containers"][0]["args"]

    for _ in old:
        (stopping,) = site.await_pods(1, is_stopping)
        path = f"{site.objects}/pods/{stopping['metadata']['name']}"
        api.call("DELETE", f"{path}?gracePeriodSeconds=0")
        (new,) = site.await_pods(1, is_new)
        time.sleep(0.3)
        assert not any(map(is_stopping, site.pods()))
        site.mark_ready(new)


@pytest.mark.parametrize("spills", [False, True])
def test_the_memory_limit_covers_what_a_node_needs_for_itself(site, cli, tmp_path, spills):
    flags = ["--spill", tmp_path] if spills else []
    refusal = cli.refusal("serve", "--memory", "1000TiB", *flags, status=1)
    sizes = re.search(r"([\d.]+) ([MGT])iB, and the node needs ([\d.]+) ([MG])iB", refusal).groups()
    lent, own = (float(sizes[i]) * 1024 ** "MGT".index(sizes[i + 1]) for i in (0, 2))
    values = {"memory": f"{int(lent)}Mi", "memoryMargin": "100Mi"}
    values |= {"spill": {"hostPath": "/disk" if spills else ""}}
    rendered = site.helm("template", CHART, values=LEAST | values).stdout
    request, limit = map(int, re.findall(r"memory: (\d+)Mi", rendered))
    assert request == limit
    assert limit - int(lent) - 100 == pytest.approx(own, rel=0.02)


def test_a_host_without_the_zones_label_is_named(site, place):
    site.add_host("bare")
    site.install({"memory": "1Gi", "topology": {"zoneFrom": ZONE}})
    (pod,) = site.await_pods(1)
    assert f"host {site.name}-bare has no label {ZONE}" in place(pod["spec"]).initialize()


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"memory": ""}, "set memory"),
        ({"memory": "64"}, "/memory"),
        ({"memroy": "1Gi"}, "memroy"),
        ({"image": {}}, "set image.repository"),
        ({"etcd": {}}, "set etcd.endpoints"),
        ({"etcd": {"endpoints": "e1,e2"}}, "/etcd/endpoints"),
        ({"etcd": LEAST["etcd"] | {"tls": {"key": ""}}}, "both etcd.tls.cert and"),
        ({"secret": {"name": ""}}, "/secret/name"),
        ({"bandwidth": "100Gbit"}, "/bandwidth"),
        ({"metricsPort": 7411}, "must differ"),
        ({"topology": {"zone": "a", "zoneFrom": ZONE}}, "not both"),
        ({"spill": {"size": "1Ti"}}, "needs spill.hostPath"),
        ({"settings": {"drain-timeout": "1h"}}, "settings.drain-timeout: the chart sets"),
    ],
)
def test_bad_values_are_refused(site, values, complaint):
    done = site.helm("install", "farspan", CHART, values=LEAST | {"memory": "1Gi"} | values)
    assert done.returncode != 0
    assert complaint in done.stderr
