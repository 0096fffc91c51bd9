"""The whole configuration, read and checked before anything starts."""

import socket
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec.structs import astuple, replace

from tokentach.config.address import Address
from tokentach.config.convert import BOOLEANS, BadSetting, KeyPath, convert
from tokentach.config.labels import resolve_labels
from tokentach.config.otlp import Otlp, read_otlp
from tokentach.config.routes import DEFAULT_ROUTE, Route, resolve_routes
from tokentach.config.schema import ModelSettings, Objectives, Settings, TlsSettings
from tokentach.config.sources import Layer, Origin, Sources
from tokentach.config.trust import server_context
from tokentach.errors import UserError

# The key that a flag sets, its value, and the flag as typed.
Flag = tuple[KeyPath, Any, str]


@dataclass(frozen=True, slots=True)
class Config:
    settings: Settings
    routes: dict[str, Route]
    listen: Address
    admin_listen: Address
    listener_tls: ssl.SSLContext | None
    instance: str
    otlp: Otlp

    def objectives(self, route: Route, model: str | None) -> Objectives:
        of_model = self.settings.models.get(model or "", ModelSettings()).objectives
        layers = (of_model, route.settings.objectives, self.settings.objectives)
        return Objectives(
            *(first or second or third for first, second, third in zip(*map(astuple, layers), strict=True))
        )

    def traffic_url(self, address: Address) -> str:
        return address.url("https" if self.listener_tls else "http")


def load_config(file: Path | None, environment: Mapping[str, str], flags: Iterable[Flag] = ()) -> Config:
    sources = Sources()
    if file:
        sources.add_file(file)
    sources.add_environment(environment)
    for path, value, flag in flags:
        sources.add(path, value, Origin(Layer.FLAG, flag))
    return _load(sources, environment, runs_here=True)


def preview_config(file: tuple[str, str] | None, environment: Mapping[str, str]) -> Config:
    """Checks a configuration that will run elsewhere, so it opens no file. `file` is a name and its text."""
    sources = Sources()
    if file:
        sources.add_text(*file)
    sources.add_environment(environment)
    return _load(sources, environment, runs_here=False)


def _load(sources: Sources, environment: Mapping[str, str], *, runs_here: bool) -> Config:
    try:
        settings = convert(sources.values, Settings)
        _refuse_hidden_routes(settings, sources)
        return _resolve(_with_one_upstream_each(settings, sources), environment, runs_here)
    except BadSetting as error:
        raise sources.explain(error) from None


def _with_one_upstream_each(settings: Settings, sources: Sources) -> Settings:
    """Of a route's `upstream` and `upstream_env`, the one from the stronger source stays."""
    routes = dict(settings.routes)
    for name, route in routes.items():
        if route.upstream and route.upstream_env:
            fixed, variable = (sources.layer(("routes", name, key)) for key in ("upstream", "upstream_env"))
            if fixed == variable:
                raise BadSetting(("routes", name, "upstream_env"), "expected this or `upstream`, not both")
            routes[name] = (
                replace(route, upstream_env=None) if fixed > variable else replace(route, upstream="")
            )
    return replace(settings, routes=routes)


def _refuse_hidden_routes(settings: Settings, sources: Sources) -> None:
    """A file's `upstream` would silently take the traffic of routes that a variable or a flag asks for."""
    if settings.routes_only and settings.upstream is not None:
        problem = "expected none in a sidecar or with `routes_only`, as it would take every route's traffic"
        raise BadSetting(("upstream",), problem)
    for name in settings.routes if settings.upstream is not None else ():
        if name != DEFAULT_ROUTE and sources.layer(("routes", name)) > sources.layer(("upstream",)):
            raise BadSetting(
                ("upstream",), f"expected none beside the route {name}, whose traffic it would take"
            )


def _request_log(text: str) -> str:
    """Tools that rewrite YAML turn `off` into `false`, which must not become the name of a file."""
    switch = BOOLEANS.get(text.lower())
    if switch or not text:
        raise BadSetting(("request_log",), f"expected a file, '-' for standard output, or off, got {text!r}")
    return text if switch is None else "off"


def _resolve(settings: Settings, environment: Mapping[str, str], runs_here: bool) -> Config:
    settings = replace(
        settings, request_log=_request_log(settings.request_log), labels=resolve_labels(settings.labels)
    )
    listen = Address.parse(settings.listen, "listen")
    admin_listen = Address.parse(settings.admin_listen, "admin_listen")
    if listen.port and listen == admin_listen:
        raise BadSetting(("admin_listen",), "expected another address than `listen`")
    for key in ("time_buckets", "speed_buckets"):
        bounds = getattr(settings.metrics, key)
        if not bounds or any(low >= high for low, high in pairwise(bounds)):
            raise BadSetting(("metrics", key), "expected numbers in rising order")
    if not runs_here:
        settings = replace(settings, routes={k: replace(v, ca_file=None) for k, v in settings.routes.items()})
    routes = resolve_routes(settings, environment)
    for route in routes.values():
        if route.settings.aws_sign:
            _check_signing(route, listen, runs_here)
    instance = settings.instance or socket.gethostname()
    tls = _listener_tls(settings.tls) if runs_here else None
    return Config(settings, routes, listen, admin_listen, tls, instance, read_otlp(environment))


def _check_signing(route: Route, listen: Address, runs_here: bool) -> None:
    path = ("routes", route.name, "aws_sign")
    if not (listen.is_loopback or route.settings.aws_sign_allow_remote):
        raise BadSetting(
            path,
            f"expected a loopback `listen`, as anyone who reaches {listen} could spend this process's "
            "AWS credentials; set `aws_sign_allow_remote: true` on the route to accept that",
        )
    if runs_here and not find_spec("botocore"):
        raise BadSetting(path, "needs botocore; install tokentach with its `aws` extra")


def _listener_tls(settings: TlsSettings) -> ssl.SSLContext | None:
    if not settings.cert_file:
        if settings.key_file:
            raise BadSetting(("tls", "cert_file"), "missing; `key_file` needs it")
        return None
    try:
        return server_context(settings.cert_file, settings.key_file, "`cert_file` and `key_file`")
    except UserError as error:
        raise BadSetting(("tls",), str(error)) from None
