"""Runs a pod's containers as plain processes on loopback, with folders in place of their volumes.

It applies no image, user, capability or limit.
"""

import base64
import re
import socket
import subprocess
import urllib.error
import urllib.request

ADDRESS = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((ADDRESS, 0))
        return probe.getsockname()[1]


def http_status(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{ADDRESS}:{port}{path}", timeout=30) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


class Pod:
    def __init__(self, api, namespace, spec, folder, start, environment):
        self.api, self.spec, self._start = api, spec, start
        self._objects = f"/api/v1/namespaces/{namespace}"
        self._environment = environment | {
            "KUBERNETES_SERVICE_HOST": ADDRESS,
            "KUBERNETES_SERVICE_PORT": str(api.port),
        }
        self._volumes = {each["name"]: self._make(each, folder) for each in spec["volumes"]}
        (self.container,) = spec["containers"]

    def _make(self, volume, parent):
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        folder = parent / volume["name"]
        folder.mkdir(parents=True)
        for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
            for path, content in self._files(source).items():
                (folder / path).write_bytes(content)
        return str(folder)

    def _files(self, source):
        if wanted := source.get("serviceAccountToken"):
            path = f"{self._objects}/serviceaccounts/{self.spec['serviceAccountName']}/token"
            token = self.api.call("POST", path, {"spec": {}})["status"]["token"]
            return {wanted["path"]: token.encode()}
        if wanted := source.get("secret"):
            data = self.api.call("GET", f"{self._objects}/secrets/{wanted['secretName']}")["data"]
            data = {key: base64.b64decode(value) for key, value in data.items()}
        elif wanted := source.get("configMap"):
            data = self.api.call("GET", f"{self._objects}/configmaps/{wanted['name']}")["data"]
            data = {key: value.encode() for key, value in data.items()}
        else:
            assert "emptyDir" in source
            return {}
        if "items" not in wanted:
            return data
        return {item["path"]: data[item["key"]] for item in wanted["items"]}

    def start(self, container=None, **options):
        container = container or self.container
        mounts = {
            each["mountPath"]: self._volumes[each["name"]] for each in container["volumeMounts"]
        }
        fields = {"status.podIP": ADDRESS, "spec.nodeName": self.spec.get("nodeName")}
        variables = {}

        def expand(text):
            text = re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)
            return re.sub("|".join(map(re.escape, mounts)), lambda found: mounts[found[0]], text)

        for each in container["env"]:
            variables[each["name"]] = (
                fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
                if "valueFrom" in each
                else expand(each.get("value", ""))
            )
        words = container["command"] + container.get("args", [])
        environment = self._environment | variables
        return self._start(map(expand, words), env=environment, stdout=subprocess.PIPE, **options)

    def initialize(self):
        """Runs the first steps, and returns what the one that failed has said, if any."""
        for container in self.spec.get("initContainers", []):
            step = self.start(container, stderr=subprocess.PIPE)
            complaint = step.communicate()[1]
            if step.returncode != 0:
                return complaint or "nothing"
        return None

    def port(self, name):
        (port,) = (each for each in self.container["ports"] if each["name"] == name)
        return port["containerPort"]

    def probe(self, kind):
        request = self.container[kind]["httpGet"]
        return http_status(self.port(request["port"]), request["path"])
