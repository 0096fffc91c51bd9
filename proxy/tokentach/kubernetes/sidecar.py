"""The sidecar container."""

import json
import math
import re
from typing import Any, Final
from urllib.parse import urlsplit

from tokentach.config.schema import Limits
from tokentach.kubernetes.egress import Egress
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.workloads import Object, Workload

NAME: Final = "tokentach"  # of the container and of its admin port
CONFIG_VOLUME: Final = "tokentach-config"

_EXIT_MARGIN_SECONDS: Final = 2
SHUTDOWN_SECONDS: Final = math.ceil(Limits().drain_seconds + Limits().flush_seconds) + _EXIT_MARGIN_SECONDS

_CONFIG_FOLDER: Final = "/etc/tokentach"
_IMAGE_USER: Final = 65532
_MAX_LABEL_LENGTH: Final = 63
_OTLP_GRPC_PORT: Final = ":4317"
_POD_FIELDS: Final = {
    "POD_IP": "status.podIP",
    "POD_NAME": "metadata.name",
    "POD_NAMESPACE": "metadata.namespace",
    "NODE_IP": "status.hostIP",
}


def sidecar_container(workload: Workload, options: Options, routes: dict[str, str], egress: Egress) -> Object:
    container: Object = {
        "name": NAME,
        "image": options.image,
        "args": ["serve"],
        "restartPolicy": "Always",
        "env": _environment(options, routes, egress),
        "ports": [{"name": NAME, "containerPort": options.admin_port}],
        # The application starts when this passes.
        "startupProbe": _probe("/readyz", period=1, failures=120),
        # Patient, because a restart cuts every stream. A readiness probe would let us unready the pod.
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "resources": {
            "requests": {"cpu": options.cpu_request, "memory": options.memory_request},
            "limits": {"cpu": options.cpu_limit, "memory": options.memory_limit},
        },
        "securityContext": _security_context(workload),
    }
    if options.secret:
        container["envFrom"] = [{"secretRef": {"name": options.secret}}]
    config_mount = {"name": CONFIG_VOLUME, "mountPath": _CONFIG_FOLDER, "readOnly": True}
    if mounts := [*([config_mount] if options.config_map else []), *egress.mounts]:
        container["volumeMounts"] = mounts
    return container


def labels(workload: Workload) -> dict[str, str]:
    """The chart's PodMonitor selects on the first, and makes the dashboards' `workload` of the second."""
    name = re.sub(r"[^A-Za-z0-9.-]", "", workload.name)[:_MAX_LABEL_LENGTH].strip(".-")
    return {"tokentach/proxy": "sidecar", "tokentach/workload": name}


def scrape_annotations(options: Options) -> dict[str, str]:
    return {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(options.admin_port),
        "prometheus.io/path": "/metrics",
    }


def includes(present: Any, wanted: Any) -> bool:
    """Whether `present` is `wanted` with nothing but fields added, as the API server adds its defaults."""
    if isinstance(wanted, dict) and isinstance(present, dict):
        return all(includes(present.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(present, list):
        return len(present) == len(wanted) and all(map(includes, present, wanted))
    return bool(present == wanted)


def _environment(options: Options, routes: dict[str, str], egress: Egress) -> list[Object]:
    values = {
        # Set even to the defaults: variables beat a configuration file, and the probes depend on them.
        "TOKENTACH_LISTEN": f"127.0.0.1:{options.port}",
        "TOKENTACH_ADMIN_LISTEN": f"[$(POD_IP)]:{options.admin_port}",
    }
    if routes:
        values["TOKENTACH_ROUTES"] = json.dumps({name: {"upstream": routes[name]} for name in sorted(routes)})
    if options.config_map:
        values["TOKENTACH_CONFIG"] = f"{_CONFIG_FOLDER}/config.yaml"
    if options.otlp_endpoint:
        values["OTEL_EXPORTER_OTLP_ENDPOINT"] = options.otlp_endpoint
        if urlsplit(options.otlp_endpoint).netloc.endswith(_OTLP_GRPC_PORT):
            values["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
        values["OTEL_RESOURCE_ATTRIBUTES"] = "k8s.pod.name=$(POD_NAME),k8s.namespace.name=$(POD_NAMESPACE)"
    values |= options.sidecar_env
    entries: list[Object] = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
        for name, path in _POD_FIELDS.items()
        if any(f"$({name})" in value for value in values.values())
    ]
    entries += [*egress.env, *({"name": name, "value": value} for name, value in values.items())]
    return list({entry["name"]: entry for entry in entries}.values())


def _probe(path: str, period: int, failures: int) -> Object:
    return {
        "httpGet": {"path": path, "port": NAME},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _security_context(workload: Workload) -> Object:
    # The user is left to the image or the pod, since OpenShift refuses a fixed one.
    pod_is_root = (workload.spec.get("securityContext") or {}).get("runAsUser") == 0
    return {
        "runAsNonRoot": True,
        **({"runAsUser": _IMAGE_USER} if pod_is_root else {}),
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
