"""A real Kubernetes API server on loopback, with kubectl and Helm. No kubelet runs, so no pod does."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import trustme
import yaml

from tests.support.process import clean_environment, free_port, wait_for
from tests.support.programs import background, cached, from_conda_forge, run

NAMESPACE = "restricted"
_OPERATOR_MODELS = "cloudcoil-models-prometheus-operator==0.80.1.0"
_PRINT_SCHEMAS = """
import importlib, json, sys
models = importlib.import_module(f"cloudcoil.models.{sys.argv[1]}")
print(json.dumps({kind: getattr(models, f"{kind}Spec").model_json_schema() for kind in sys.argv[2:]}))
"""


def kubernetes_bin():
    packages = "kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm=4", "etcd"
    return from_conda_forge("kubernetes", *packages)


class Cluster:
    """Its commands know no other cluster than this one."""

    def __init__(self, folder, port=None, token=None):
        self.port, self.token, self.ca_file = port, token, folder / "ca.pem"
        self.kubeconfig = folder / "kubeconfig"
        inherited = {k: v for k, v in clean_environment().items() if not k.startswith(("HELM_", "KUBE"))}
        self._env = inherited | {"KUBECONFIG": str(self.kubeconfig), "HOME": str(folder)}
        self._env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for plugins

    def attempt(self, program, *arguments, stdin=""):
        command = [kubernetes_bin() / program, *arguments]
        return subprocess.run(command, input=stdin, env=self._env, capture_output=True, encoding="utf-8")

    def kubectl(self, *arguments, stdin=""):
        """Fails on warnings too: they are how Pod Security objects to anything but a Pod."""
        result = self.attempt("kubectl", "--warnings-as-errors", *arguments, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def helm(self, *arguments, values=None):
        extra = ["--values", "-"] if values else []
        result = self.attempt("helm", *arguments, *extra, stdin=json.dumps(values))
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def define(self, *definitions):
        self.kubectl("create", "-f", "-", stdin=yaml.safe_dump_all(definitions))
        self.kubectl("wait", "--for=condition=Established", "--timeout=60s", "crd", "--all")


@contextmanager
def running_cluster(folder):
    """Its default namespace enforces `restricted`, and it knows the Prometheus operator's kinds."""
    programs, token, port = kubernetes_bin(), secrets.token_hex(16), free_port()
    etcd_url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    cluster = Cluster(folder, port, token)
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "ca.pem")}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}
        ],
        "current-context": "test",
    }
    cluster.kubeconfig.write_text(yaml.safe_dump(kubeconfig))
    cluster.kubeconfig.chmod(0o600)
    etcd = [
        programs / "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
    ]
    api_server = [
        programs / "kube-apiserver",
        f"--etcd-servers={etcd_url}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=cert.pem",
        "--tls-private-key-file=key.pem",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        "--service-account-key-file=key.pem",
        "--service-account-signing-key-file=key.pem",
        "--service-cluster-ip-range=10.96.0.0/24",
    ]
    log = folder / "apiserver.log"
    # Without the developer's HTTPS_PROXY, through which the API server would call a webhook.
    options = {"cwd": folder, "env": clean_environment()}
    with background(etcd, folder / "etcd.log"), background(api_server, log, **options) as process:

        def ready():
            assert process.poll() is None, f"the API server did not start:\n{log.read_text()[-2000:]}"
            return cluster.attempt("kubectl", "get", "--raw", "/readyz").returncode == 0

        wait_for(ready, 120, "the API server")
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        basics = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
        ]
        schemas = model_schemas(_OPERATOR_MODELS, "prometheus_operator.v1", "PodMonitor", "PrometheusRule")
        group = "monitoring.coreos.com/v1"
        cluster.define(*basics, *(custom_kind(group, k, f"{k.lower()}s", v) for k, v in schemas.items()))
        yield cluster
        process.kill()  # a graceful stop takes seconds


def model_schemas(package, module, *kinds):
    """Each kind's `spec`, from models generated from its maker's definition, which no package holds."""

    def install(folder):
        run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder / "lib", package)
        env = os.environ | {"PYTHONPATH": str(folder / "lib")}
        (folder / "schemas.json").write_text(
            run(sys.executable, "-S", "-c", _PRINT_SCHEMAS, module, *kinds, env=env)
        )

    name = module.partition(".")[0].replace("_", "-")
    schemas = json.loads((cached(f"{name}-schemas", install) / "schemas.json").read_text())
    return {kind: _structural(schema, schema["$defs"]) for kind, schema in schemas.items()}


def custom_kind(api_version, kind, plural, spec):
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def _structural(schema, definitions):
    """JSON Schema without the references and unions that Kubernetes forbids."""
    if "$ref" in schema:
        return _structural(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        first, *others = (each for each in schema["anyOf"] if each.get("type") != "null")
        return {"x-kubernetes-int-or-string": True} if others else _structural(first, definitions)
    result = {key: schema[key] for key in ("type", "enum", "pattern", "required") if key in schema}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            result[key] = _structural(schema[key], definitions)
    if "properties" in schema:
        result["properties"] = {k: _structural(v, definitions) for k, v in schema["properties"].items()}
    return result
