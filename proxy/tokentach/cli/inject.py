"""`tokentach inject`"""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import click

from tokentach.config.builtin import BUILTIN_ROUTES
from tokentach.errors import UserError
from tokentach.kubernetes import injection
from tokentach.kubernetes import options as defaults
from tokentach.kubernetes.base_urls import parse_base_url
from tokentach.kubernetes.manifest import read_manifest
from tokentach.kubernetes.options import Options

_ROUTE: Final = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
_VARIABLE: Final = r"[A-Za-z_][\w.-]*"
_OBJECT_NAME: Final = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?"
_CPU: Final = r"\d+m|\d*\.?\d+"
_MEMORY: Final = r"\d*\.?\d+[MG]i?"
_UNITS: Final = {"m": 1e-3, "": 1, "M": 1e6, "G": 1e9, "Mi": 2**20, "Gi": 2**30}
_SET_BY_FLAGS: Final = {
    "TOKENTACH_LISTEN": "--port",
    "TOKENTACH_ADMIN_LISTEN": "--admin-port",
    "TOKENTACH_ROUTES": "--route",
    "TOKENTACH_UPSTREAM": "--route",
    "TOKENTACH_CONFIG": "--config-map",
}


def _shaped(pattern: str, example: str) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """A click callback that holds each value of an option to a pattern."""

    def check(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        for each in value if isinstance(value, tuple) else [value]:
            if each is not None and not re.fullmatch(pattern, each, re.ASCII | re.DOTALL):
                raise click.BadParameter(f"write it like {example}")
        return value

    return check


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@click.option(
    "--image",
    metavar="IMAGE",
    callback=_shaped(r"\w[\w./:@-]*", "registry.example.com/tokentach:0.1.0"),
    help="The tokentach image that you built and pushed. Required, except with --remove.",
)
@click.option(
    "--provider",
    "providers",
    multiple=True,
    metavar="NAME",
    type=click.Choice(list(BUILTIN_ROUTES), case_sensitive=False),
    help=f"The application calls this public API: {', '.join(BUILTIN_ROUTES)}.",
)
@click.option(
    "--route",
    "routes",
    multiple=True,
    metavar="NAME=URL",
    callback=_shaped(f"{_ROUTE}=.+", "vllm=http://vllm.ml.svc:8000/v1"),
    help="Add a route, or name the one that a base URL in the manifest becomes.",
)
@click.option(
    "--env",
    "variables",
    multiple=True,
    metavar="VAR[=ROUTE[/PATH]]",
    callback=_shaped(rf"{_VARIABLE}(={_ROUTE}(/[^\s?#$]*)?)?", "OPENAI_BASE_URL=vllm, with a route's name"),
    help="Point a variable at a route. With VAR alone, route the URL that it holds.",
)
@click.option("--workload", "workloads", multiple=True, metavar="NAME", help="Change only this workload.")
@click.option("--container", "containers", multiple=True, metavar="NAME", help="Route only this container.")
@click.option(
    "--config-map",
    metavar="NAME",
    callback=_shaped(_OBJECT_NAME, "tokentach-config"),
    help="A ConfigMap whose key config.yaml is the sidecar's configuration.",
)
@click.option(
    "--otlp-endpoint",
    metavar="URL",
    callback=_shaped(
        r"https?://[^\s/\[\]]+(/\S*)?|https?://\[[\da-fA-F:]+\]\S*", "http://collector.otel:4318"
    ),
    help="Send spans here. Port 4317 means gRPC, and $(NODE_IP) is the pod's node.",
)
@click.option(
    "--sidecar-env",
    multiple=True,
    metavar="VAR=VALUE",
    callback=_shaped(f"{_VARIABLE}=.*", "OTEL_SERVICE_NAME=chat"),
    help="Give the sidecar a variable.",
)
@click.option(
    "--sidecar-secret",
    "secret",
    metavar="NAME",
    callback=_shaped(_OBJECT_NAME, "otlp-headers"),
    help="Give the sidecar a Secret's keys as variables.",
)
@click.option(
    "--egress-from",
    metavar="KIND/NAME",
    callback=_shaped(f"(?i:configmap|secret)/{_OBJECT_NAME}", "configmap/proxy or secret/proxy"),
    help="The envFrom source that holds the pod's HTTPS_PROXY, if it is not in FILE.",
)
@click.option(
    "--scrape-annotations/--no-scrape-annotations",
    default=True,
    help="Add prometheus.io annotations, unless the pod has its own. On by default.",
)
@click.option(
    "--cpu",
    metavar="REQUEST[:LIMIT]",
    default=f"{defaults.CPU_REQUEST}:{defaults.CPU_LIMIT}",
    show_default=True,
    callback=_shaped(f"({_CPU})(:({_CPU}))?", "250m:1"),
    help="The sidecar's CPU. One value is both.",
)
@click.option(
    "--memory",
    metavar="REQUEST[:LIMIT]",
    default=f"{defaults.MEMORY_REQUEST}:{defaults.MEMORY_LIMIT}",
    show_default=True,
    callback=_shaped(f"{_MEMORY}(:{_MEMORY})?", "256Mi:1Gi"),
    help="The sidecar's memory. One value is both.",
)
@click.option(
    "--port",
    type=click.IntRange(1024, 65535),
    default=defaults.TRAFFIC_PORT,
    show_default=True,
    help="The traffic port, on loopback.",
)
@click.option(
    "--admin-port",
    type=click.IntRange(1024, 65535),
    default=defaults.ADMIN_PORT,
    show_default=True,
    help="The port for metrics and probes, on the pod's address.",
)
@click.option("--remove", is_flag=True, help="Take the sidecar out, and put every variable back.")
def inject(file: Path, remove: bool, **flags: Any) -> None:
    """Add the sidecar to Kubernetes manifests.

    Reads FILE, or standard input for -, and writes the result to standard output. A base URL that the
    manifest spells out goes through the sidecar to the same server; any other needs a flag. Flags that name
    a provider, route, variable, workload or container can be repeated.

    \b
      tokentach inject app.yaml --image IMAGE | kubectl apply -f -
    """
    if not remove and not flags["image"]:
        raise click.UsageError("--image is required. No image is published: build one from the Dockerfile.")
    options = _options(flags)
    name = "standard input" if str(file) == "-" else str(file)
    manifest = read_manifest(_read(file), name)
    result = (injection.remove if remove else injection.inject)(manifest, options)
    click.echo("\n".join(result.report), err=True)
    click.echo(result.text.encode(errors="backslashreplace"), nl=False)


def _read(file: Path) -> bytes:
    try:
        return sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    except OSError as error:
        advice = " For a folder: kubectl kustomize DIR | tokentach inject - ..." if file.is_dir() else ""
        raise UserError(f"Cannot read {file}: {error.strerror}.{advice}") from None


def _options(flags: dict[str, Any]) -> Options:
    for name, flag in (("routes", "--route"), ("variables", "--env"), ("sidecar_env", "--sidecar-env")):
        flags[name] = _pairs(flag, flags[name])
    for name, url in flags["routes"].items():
        try:
            flags["routes"][name] = str(parse_base_url(url)).rstrip("/")
        except ValueError as problem:
            raise UserError(f"--route {name}: the URL {problem}.") from None
    for name in flags["sidecar_env"].keys() & _SET_BY_FLAGS:
        raise UserError(f"--sidecar-env {name}: use {_SET_BY_FLAGS[name]} for that.")
    flags["providers"] = tuple(dict.fromkeys(flags["providers"]))
    _check_providers(flags["providers"])
    if flags["port"] == flags["admin_port"]:
        raise UserError("--port and --admin-port must differ.")
    if flags["egress_from"]:
        kind, _, name = flags["egress_from"].partition("/")
        flags["egress_from"] = ("secret" if kind.lower() == "secret" else "configMap", name)
    for resource in ("cpu", "memory"):
        request, _, limit = flags.pop(resource).partition(":")
        if not 0 < _amount(request) <= _amount(limit or request):
            raise UserError(f"--{resource}: the request must be above 0, and no more than the limit.")
        flags |= {f"{resource}_request": request, f"{resource}_limit": limit or request}
    return Options(**flags)


def _pairs(flag: str, values: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name, _, value in (each.partition("=") for each in values):
        if pairs.setdefault(name, value) != value:
            raise UserError(f"{flag} {name} is given twice, with different values.")
    return pairs


def _check_providers(providers: tuple[str, ...]) -> None:
    owners: dict[str, str] = {}
    for provider in providers:
        variable = BUILTIN_ROUTES[provider].variable
        if owners.setdefault(variable, provider) != provider:
            raise UserError(
                f"--provider {owners[variable]} and --provider {provider} both need {variable}. "
                f"Name the variable that the application reads for one of them: --env VAR={provider}."
            )


def _amount(quantity: str) -> float:
    number = quantity.rstrip("mMGi")
    return float(number) * _UNITS[quantity.removeprefix(number)]
