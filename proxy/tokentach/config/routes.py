"""Routes as the relay uses them: checked, with every default filled in."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace
from yarl import URL

from tokentach.config.base_url import parse_base_url
from tokentach.config.builtin import BUILTIN_ROUTES, recognise_host
from tokentach.config.convert import BadSetting, KeyPath
from tokentach.config.egress import egress_proxy
from tokentach.config.labels import check_recorded_name
from tokentach.config.schema import RouteSettings, Settings
from tokentach.config.sdks import Sdk, sdk_for_upstream
from tokentach.config.trust import client_context, system_trust

DEFAULT_ROUTE: Final = "default"

_NAME: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_PATH: Final = re.compile(r"/(?!/)[A-Za-z0-9._~!$&'()*+,;=:@%/-]*")
_VARIABLES: Final = re.compile(r"[A-Za-z_][\w.-]*(,[A-Za-z_][\w.-]*)*", re.ASCII)
_NOWHERE: Final = URL("http://upstream.invalid")  # of a route with a problem. This name can never resolve.
_ANTHROPIC_HOST: Final = URL(BUILTIN_ROUTES["anthropic"].upstream).host
# An alias that ends in a slash covers every path below it.
_ANTHROPIC_ALIASES: Final = {
    f"/{name}{end}": f"/v1/{name}{end}" for name in ("messages", "files", "skills") for end in ("", "/")
}


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    upstream: URL
    base_path: str  # raw, and without a trailing slash
    provider: str
    region: str | None
    settings: RouteSettings
    tls: ssl.SSLContext | None  # None for plain HTTP
    egress_proxy: URL | None
    problem: str | None = None  # why it has no usable upstream; each request is then answered with this

    @property
    def sdk(self) -> Sdk:
        """The variable that points an SDK at this route, and the path to put after the route's prefix."""
        # A route to an unknown host has its own name as its provider, and that may be a built-in route's.
        builtin = BUILTIN_ROUTES.get(self.provider)
        provider = builtin.provider if builtin else self.provider
        return sdk_for_upstream(provider, self.upstream.host or "", self.base_path)


def resolve_routes(settings: Settings, environment: Mapping[str, str]) -> dict[str, Route]:
    if settings.upstream is not None:
        options = replace(
            settings.routes.get(DEFAULT_ROUTE, RouteSettings()), upstream=settings.upstream, upstream_env=None
        )
        _parse_upstream(settings.upstream, ("upstream",))
        return {DEFAULT_ROUTE: _resolve(DEFAULT_ROUTE, options, environment, settings.listen)}
    builtin = {name: RouteSettings(route.upstream) for name, route in BUILTIN_ROUTES.items()}
    wanted = (builtin if settings.builtin_routes else {}) | settings.routes
    if not wanted:
        raise BadSetting(("builtin_routes",), "expected `routes` or `upstream` when this is false")
    return {name: _resolve(name, options, environment, settings.listen) for name, options in wanted.items()}


def _resolve(name: str, options: RouteSettings, environment: Mapping[str, str], listen: str) -> Route:
    path = ("routes", name)
    if not _NAME.fullmatch(name):
        raise BadSetting(path, "expected a name of letters, digits, '-', '_' and '.', as it is part of a URL")
    problem = None
    if options.upstream_env:
        if not _VARIABLES.fullmatch(options.upstream_env):
            raise BadSetting((*path, "upstream_env"), "expected a variable's name, or several with commas")
        try:
            upstream = _read_upstream(options.upstream_env.split(","), environment, listen)
        except ValueError as cause:
            upstream, problem = _NOWHERE, f"The route {name} has no upstream: {cause}."
    elif options.upstream:
        upstream = _parse_upstream(options.upstream, (*path, "upstream"))
    else:
        raise BadSetting((*path, "upstream"), "missing; this key or `upstream_env` is required")
    provider, region = recognise_host(upstream.host or "")
    region = options.region or region
    if options.aws_sign and not (region or problem):
        raise BadSetting((*path, "region"), "missing; `aws_sign` needs it, such as us-east-1")
    if options.backend_header:
        check_recorded_name(options.backend_header, (*path, "backend_header"))
    aliases = _path_aliases(options.path_aliases, upstream, (*path, "path_aliases"))
    trust = _trust(options.ca_file, (*path, "ca_file")) if options.ca_file else None
    return Route(
        name=name,
        upstream=upstream,
        base_path=upstream.raw_path.rstrip("/"),
        provider=options.provider or ("aws.bedrock" if options.aws_sign else provider) or name,
        region=region,
        settings=replace(options, path_aliases=aliases),
        tls=(trust or system_trust()) if upstream.scheme == "https" else None,
        egress_proxy=None if problem else egress_proxy(upstream, environment),
        problem=problem,
    )


def _read_upstream(variables: list[str], environment: Mapping[str, str], listen: str) -> URL:
    """Raises ValueError with a cause that never quotes the value, which may come from a Secret."""
    variable = next((name for name in variables if name in environment), None)
    if variable is None:
        raise ValueError(f"the proxy's variable {' or '.join(variables)} is not set")
    try:
        if not environment[variable].strip():
            raise ValueError("is empty")
        url = parse_base_url(environment[variable], variable)
        if url.is_loopback and str(url.port) == listen.rpartition(":")[2]:
            raise ValueError("leads back to the proxy")
        return _parse_upstream(str(url), ())
    except (ValueError, BadSetting) as error:
        cause = error if isinstance(error, ValueError) else "is not a usable URL"
        raise ValueError(f"the proxy's variable {variable} {cause}") from None


def _parse_upstream(text: str, path: KeyPath) -> URL:
    text = text.strip()
    if any(mark in text for mark in "@?#"):
        raise BadSetting(
            path, "expected a URL with no credentials, query or fragment; clients send their own"
        )
    if not text.lower().startswith(("http://", "https://")):
        raise BadSetting(
            path, f"expected a URL that starts with the scheme http:// or https://, got {text!r}"
        )
    try:
        url = URL(text)
        # The resolver encodes the host like this, and refuses an empty or overlong label.
        if url.host and url.port and " " not in text and (url.raw_host or "").encode("idna"):
            return url
    except ValueError:
        pass
    raise BadSetting(path, f"expected a URL such as https://host:8443/base, got {text!r}")


def _path_aliases(aliases: dict[str, str], upstream: URL, path: KeyPath) -> dict[str, str]:
    for alias, target in aliases.items():
        for text in (alias, target):
            if not _PATH.fullmatch(text) or {".", ".."} & set(text.split("/")):
                problem = f"expected a path that starts with / and has no query or dot segment, got {text!r}"
                raise BadSetting((*path, alias), problem)
    # Vercel's AI SDK adds /v1 only to Anthropic's exact public URL, so through a proxy it sends /messages.
    if upstream.host == _ANTHROPIC_HOST and not upstream.raw_path.rstrip("/").endswith("/v1"):
        return _ANTHROPIC_ALIASES | aliases
    return aliases


def _trust(ca_file: str, path: KeyPath) -> ssl.SSLContext:
    try:
        return client_context(ca_file)
    except OSError as error:
        cause = "it holds none" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadSetting(path, f"expected a file of PEM certificates at {ca_file}: {cause}") from None
