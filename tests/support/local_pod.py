"""Runs an injected pod's tokentach containers as local processes, the way the kubelet would."""

import json
import re
import subprocess
from contextlib import contextmanager

import trustme

from tests.support.pods import environment
from tests.support.process import TOKENTACH, clean_environment, wait_for
from tests.support.programs import background


def tls_secret(host="127.0.0.1"):
    """The data of a TLS Secret, as cert-manager would write it."""
    authority = trustme.CA()
    certificate = authority.issue_cert(host)
    files = {
        "ca.crt": authority.cert_pem,
        "tls.crt": certificate.cert_chain_pems[0],
        "tls.key": certificate.private_key_pem,
    }
    return {name: blob.bytes().decode() for name, blob in files.items()}


class LocalPod:
    """`sources` holds the data of ConfigMaps and Secrets, by name. Each volume becomes a folder."""

    def __init__(self, spec, folder, sources=None):
        self._containers = {each["name"]: each for each in spec["initContainers"] + spec["containers"]}
        self._folder, self._sources = folder, sources or {}
        self.log_path = folder / "sidecar.log"
        for volume in spec.get("volumes", []):
            (folder / volume["name"]).mkdir()
            source = volume.get("secret", {}).get("secretName") or volume.get("configMap", {}).get("name")
            for key, text in self._sources.get(source, {}).items():
                (folder / volume["name"] / key).write_text(text)

    def env(self, name="app"):
        """The container's variables, with paths on its volumes turned into local ones."""
        values = environment(self._containers[name], self._sources)
        return {key: self._local(name, value) for key, value in values.items()}

    def records(self, count):
        def found():
            lines = self.log_path.read_text().split("\n")[:-1]
            records = [json.loads(line) for line in lines if line.startswith("{")]
            return len(records) >= count and records

        return wait_for(found, what=f"{count} record(s)")

    def passes(self, probe):
        command = self._containers["tokentach"][probe]["exec"]["command"]
        env = clean_environment(**self.env("tokentach"))
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    @contextmanager
    def running(self):
        """Starts the sidecar, waits for its startup probe, and runs the init container of --tls-secret."""
        env = clean_environment(**self.env("tokentach"))
        with background(self._command("tokentach"), self.log_path, env=env) as process:

            def started():
                assert process.poll() is None, self.log_path.read_text()
                return self.passes("startupProbe")

            wait_for(started, 60, "the startup probe")
            if "tokentach-trust" in self._containers:
                subprocess.run(self._command("tokentach-trust"), check=True)
            yield self
            process.kill()  # it would wait for a scrape

    def _command(self, name):
        return [*TOKENTACH, *(self._local(name, each) for each in self._containers[name]["args"])]

    def _local(self, name, text):
        for mount in self._containers[name].get("volumeMounts", []):
            place = self._folder / mount["name"] / mount.get("subPath", "")
            text = re.sub(rf"(?<![^=]){re.escape(mount['mountPath'])}(?![^/=])", str(place), text)
        return text
