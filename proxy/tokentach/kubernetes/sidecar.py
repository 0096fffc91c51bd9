"""The sidecar container."""

import json
import math
import re
import zlib
from typing import Any, Final

from tokentach.config.otlp import read_otlp
from tokentach.config.schema import Limits
from tokentach.config.yaml_text import parse_yaml
from tokentach.errors import UserError
from tokentach.kubernetes.egress import Egress
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.routing import Routing
from tokentach.kubernetes.workloads import Object, Workload, declared_variable, named

NAME: Final = "tokentach"  # of the container, and of the port that Prometheus looks for
CONFIG_VOLUME: Final = "tokentach-config"
CONFIG_KEY: Final = "config.yaml"
TLS_VOLUME: Final = "tokentach-tls"
TLS_FOLDER: Final = "/etc/tokentach-tls"
TRUST: Final = "tokentach-trust"  # the init container that writes CA bundles, and their volume
WORKLOAD_LABEL: Final = "tokentach/workload"
PROBES: Final = ("startupProbe", "livenessProbe")
POD_FIELDS: Final = {
    "POD_IP": "status.podIP",
    "POD_NAME": "metadata.name",
    "POD_NAMESPACE": "metadata.namespace",
    "NODE_IP": "status.hostIP",
}

_EXIT_MARGIN_SECONDS: Final = 2
SHUTDOWN_SECONDS: Final = math.ceil(Limits().drain_seconds + Limits().flush_seconds) + _EXIT_MARGIN_SECONDS

_FINAL_SCRAPE: Final = {
    "TOKENTACH_METRICS_FINAL_SCRAPE_SECONDS": str(SHUTDOWN_SECONDS - _EXIT_MARGIN_SECONDS)
}
_CONFIG_FOLDER: Final = "/etc/tokentach"
_UNSCRAPED_PORT: Final = "tokentach-admin"
_IMAGE_USER: Final = 65532
_MAX_LABEL_LENGTH: Final = 63
_OTLP_GRPC_PORT: Final = ":4317"
_PUSH_INTERVAL_MS: Final = "15000"  # as often as the chart scrapes
# Istio sends HTTP, TCP and gRPC probes through its own proxy, which may start only after this container has
# passed them. It leaves a command alone. This one needs nothing from the image but Python.
_PROBE_SCRIPT: Final = (
    "import os, socket; s = socket.create_connection((os.getenv('POD_IP'), {port})); "
    r"s.sendall(b'GET {path} HTTP/1.0\r\n\r\n'); assert b' 200 ' in s.recv(999)"
)


def sidecar_container(workload: Workload, options: Options, routing: Routing, egress: Egress) -> Object:
    # Scrape jobs find the port by its name. Under another name, a pod that pushes is not counted twice.
    port_name = _UNSCRAPED_PORT if pushes_metrics(options) else NAME
    container: Object = {
        "name": NAME,
        "image": options.image,
        "args": ["serve"],
        "restartPolicy": "Always",
        "env": _environment(workload, options, routing, egress),
        "ports": [{"name": port_name, "containerPort": options.admin_port}],
        # The application starts when this passes.
        "startupProbe": _probe("/readyz", options.admin_port, period=1, failures=120),
        # Slow to fail, because a restart cuts every stream. A readiness probe would let us unready the pod.
        "livenessProbe": _probe("/healthz", options.admin_port, period=20, failures=3),
        "resources": {
            "requests": {"cpu": options.cpu[0], "memory": options.memory[0]},
            "limits": {"cpu": options.cpu[1], "memory": options.memory[1]},
        },
        "securityContext": security_context(workload),
    }
    if options.sidecar_secret:
        container["envFrom"] = [{"secretRef": {"name": options.sidecar_secret}}]
    # As a folder: the kubelet never updates a file that is mounted by its subPath, so it would not reload.
    config_mount = {"name": CONFIG_VOLUME, "mountPath": _CONFIG_FOLDER, "readOnly": True}
    mounts = [*([config_mount] if options.config_map else []), *([tls_mount()] if options.tls_secret else [])]
    if mounts or egress.mounts:
        container["volumeMounts"] = [*mounts, *egress.mounts]
    return container


def tls_mount() -> Object:
    return {"name": TLS_VOLUME, "mountPath": TLS_FOLDER, "readOnly": True}


def upgrade(workload: Workload, container: Object, image: str) -> None:
    """Changes the image, and adds what sidecars of earlier releases lack. Every setting stays."""
    container["image"] = image
    if trust := named(workload.containers, TRUST):
        trust["image"] = image
    before = {name: dict(container.get(name) or {}) for name in PROBES}
    port = next((each for each in container.get("ports") or () if each.get("name") == NAME), None)
    for name in PROBES:
        request = before[name].get("httpGet") or {}
        if port and request.get("port") == NAME and request.get("path") in ("/readyz", "/healthz"):
            del container[name]["httpGet"]
            container[name]["exec"] = _probe_command(request["path"], port.get("containerPort"))
    if workload.is_live:
        null_http_probes(before, container)
    if_scraped = [{"name": name, "value": value} for name, value in _FINAL_SCRAPE.items() if port]
    for entry in (*_identity(workload), *if_scraped):
        if not declared_variable(container, entry["name"]):
            container["env"] = [*(container.get("env") or ()), entry]


def null_http_probes(old: Object, new: Object) -> None:
    """Without the null, `kubectl apply` may keep the old handler beside the new one, which is refused."""
    for name in PROBES:
        if (old.get(name) or {}).get("httpGet") and "exec" in (new.get(name) or {}):
            new[name]["httpGet"] = None


def pushes_metrics(options: Options) -> bool:
    variables = _otlp_variables(options) | options.sidecar_env
    # The kubelet fills in each $(NAME), which may stand where only an address is valid.
    return bool(read_otlp({k: re.sub(r"\[?\$\(\w+\)]?", "host", v) for k, v in variables.items()}).metrics)


def read_routes(container: Object) -> dict[str, Object]:
    """The routes in a sidecar's TOKENTACH_ROUTES, which the user may have edited."""
    entry = declared_variable(container, "TOKENTACH_ROUTES") or {}
    routes = parse_yaml(entry.get("value") or "", "TOKENTACH_ROUTES") or {}
    if not isinstance(routes, dict) or not all(isinstance(each, dict) for each in routes.values()):
        raise UserError(
            'TOKENTACH_ROUTES: expected a mapping such as {"vllm": {"upstream": "http://vllm:8000"}}'
        )
    return routes


def planned_routes(routing: Routing) -> dict[str, Object]:
    """The routes that go into TOKENTACH_ROUTES."""
    routes = {name: {"upstream": upstream} for name, upstream in routing.routes.items()}
    for name, entries in routing.followed.items():
        routes[name] = {"upstream_env": ",".join(entry["name"] for entry in entries)}
    return dict(sorted(routes.items()))


def route_fingerprints(container: Object, routes: dict[str, Object]) -> dict[str, str]:
    """For each of the container's routes, a short text that changes when its destination does."""
    fingerprints = {}
    for name, route in routes.items():
        sources = [declared_variable(container, each) for each in str(route.get("upstream_env")).split(",")]
        destination = json.dumps([route.get("upstream"), sources], sort_keys=True, default=str)
        fingerprints[name] = f"{zlib.crc32(destination.encode()):08x}"
    return fingerprints


def labels(workload: Workload) -> dict[str, str]:
    """The chart's PodMonitor selects on the first, and makes the dashboards' `workload` of the second."""
    name = re.sub(r"[^A-Za-z0-9.-]", "", workload.name)[:_MAX_LABEL_LENGTH].strip(".-")
    return {"tokentach/proxy": "sidecar", WORKLOAD_LABEL: str(workload.labels.get(WORKLOAD_LABEL, name))}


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


def _environment(workload: Workload, options: Options, routing: Routing, egress: Egress) -> list[Object]:
    values = {
        # Set even to the defaults: variables beat a configuration file, and the probes depend on them.
        "TOKENTACH_LISTEN": f"127.0.0.1:{options.port}",
        "TOKENTACH_ADMIN_LISTEN": f"[$(POD_IP)]:{options.admin_port}",
    }
    if routes := planned_routes(routing):
        values["TOKENTACH_ROUTES"] = json.dumps(routes)
    if options.config_map:
        values["TOKENTACH_CONFIG"] = f"{_CONFIG_FOLDER}/{CONFIG_KEY}"
    if options.config_map or options.sidecar_secret:
        values["TOKENTACH_ROUTES_ONLY"] = "true"
    if options.tls_secret:
        values["TOKENTACH_TLS_CERT_FILE"] = f"{TLS_FOLDER}/tls.crt"
        values["TOKENTACH_TLS_KEY_FILE"] = f"{TLS_FOLDER}/tls.key"
    if not pushes_metrics(options):
        values |= _FINAL_SCRAPE
    values |= _otlp_variables(options) | options.sidecar_env
    entries = [
        *(
            _from_pod(name, path)
            for name, path in POD_FIELDS.items()
            if f"$({name})" in "".join(values.values())
        ),
        *_identity(workload),
        _from_pod("TOKENTACH_INSTANCE", POD_FIELDS["POD_NAME"]),
        *egress.env,
        *(entry for entries in routing.followed.values() for entry in entries),
        *({"name": name, "value": value} for name, value in values.items()),
    ]
    return list({entry["name"]: entry for entry in entries}.values())


def _identity(workload: Workload) -> list[Object]:
    return [
        {"name": "TOKENTACH_WORKLOAD", "value": labels(workload)[WORKLOAD_LABEL]},
        _from_pod("TOKENTACH_NAMESPACE", POD_FIELDS["POD_NAMESPACE"]),
    ]


def _from_pod(name: str, path: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _otlp_variables(options: Options) -> dict[str, str]:
    values = {}
    if options.otlp_endpoint:
        values["OTEL_EXPORTER_OTLP_ENDPOINT"] = options.otlp_endpoint
        if options.otlp_endpoint.split("/")[2].endswith(_OTLP_GRPC_PORT):
            values["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
        values["OTEL_RESOURCE_ATTRIBUTES"] = "k8s.pod.name=$(POD_NAME),k8s.namespace.name=$(POD_NAMESPACE)"
    elif (options.otlp_metrics or options.otlp_logs) and not (
        options.sidecar_secret
        or any(re.fullmatch(r"OTEL_\w+_ENDPOINT", each) for each in options.sidecar_env)
    ):
        raise UserError("--otlp-metrics and --otlp-logs need --otlp-endpoint.")
    if options.otlp_metrics:
        values |= {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_METRIC_EXPORT_INTERVAL": _PUSH_INTERVAL_MS}
    if options.otlp_logs:
        values["OTEL_LOGS_EXPORTER"] = "otlp"
    return values


def _probe(path: str, port: int, period: int, failures: int) -> Object:
    return {
        "exec": _probe_command(path, port),
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _probe_command(path: str, port: int) -> Object:
    return {"command": ["python3", "-I", "-S", "-c", _PROBE_SCRIPT.format(port=port, path=path)]}


def security_context(workload: Workload) -> Object:
    # The user is left to the image or the pod, since OpenShift refuses a fixed one.
    pod_is_root = (workload.spec.get("securityContext") or {}).get("runAsUser") == 0
    # `restricted` demands a profile, and OpenShift's `anyuid` refuses one. The pod shows which applies.
    parts = (workload.spec, *workload.containers)
    has_profile = any("seccompProfile" in (each.get("securityContext") or {}) for each in parts)
    return {
        "runAsNonRoot": True,
        **({"runAsUser": _IMAGE_USER} if pod_is_root else {}),
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        **({"seccompProfile": {"type": "RuntimeDefault"}} if has_profile else {}),
    }
