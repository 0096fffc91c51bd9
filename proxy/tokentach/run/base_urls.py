"""Decides which of a command's base URLs lead through the proxy. Traffic goes where it went before."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Final
from urllib.parse import urlsplit

import msgspec

from tokentach.config.base_url import LIST_SEPARATOR, BaseUrl, parse_base_url
from tokentach.config.load import Config
from tokentach.config.route_names import name_for_url
from tokentach.config.routes import DEFAULT_ROUTE, resolve_routes
from tokentach.config.schema import RouteSettings
from tokentach.config.sdks import AZURE_OPENAI, BASE_URL_VARIABLES, OPENAI, SIGNED_VARIABLES
from tokentach.errors import UserError

_PROXY: Final = "\0"  # stands for the proxy's URL until its port is known. No variable can hold this


class BaseUrls:
    """`config` gains a route for each server that the variables name and that has none yet."""

    def __init__(self, config: Config, environment: Mapping[str, str], providers: Iterable[str]) -> None:
        self.config = config
        self.notes: list[str] = []
        self._environment = environment
        self._values: dict[str, str] = {}
        for name in sorted(BASE_URL_VARIABLES):
            if environment.get(name, "").strip():
                self._follow(name)
        for provider in dict.fromkeys(providers):
            self._add_provider(provider)
        for name in sorted(SIGNED_VARIABLES & environment.keys() - self._values.keys()):
            self.notes.append(f"{name} is left alone: Bedrock needs a route with `aws_sign`.")
        if not self._values:
            example = DEFAULT_ROUTE if config.settings.upstream else "openai"
            raise UserError(
                "".join(f"{note}\n" for note in self.notes)
                + f"Nothing would be measured. Name the provider, as in `--provider {example}`, or export "
                f"the command's base URL, as in {OPENAI.variable}=http://localhost:8000/v1. No variable is "
                "set unasked, because that could override a private URL in a .env file."
            )

    def environment(self, proxy_url: str) -> dict[str, str]:
        """The command's own, with its base URLs at the proxy."""
        values = {name: value.replace(_PROXY, proxy_url) for name, value in self._values.items()}
        environment = {**self._environment, **values}
        if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
            # The egress proxy cannot reach us. We use it ourselves, for the way onwards.
            for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
                exempt = self._environment.get(name) or self._environment.get(other)
                environment[name] = (
                    exempt
                    if exempt == "*"
                    else ",".join(filter(None, (exempt, urlsplit(proxy_url).hostname)))
                )
        return environment

    def _follow(self, name: str) -> None:
        pieces = LIST_SEPARATOR.split(self._environment[name].strip())  # URLs and separators take turns
        try:
            pieces[::2] = [
                piece and self._through_proxy(parse_base_url(piece, name)) for piece in pieces[::2]
            ]
        except ValueError as problem:
            self.notes.append(f"{name} is left alone: it {problem}.")
        else:
            self._values[name] = "".join(pieces)

    def _through_proxy(self, url: BaseUrl) -> str:
        routes = self.config.routes
        for route in sorted(routes.values(), key=lambda route: -len(route.base_path)):
            if (path := url.path_below(str(route.upstream).rstrip("/"))) is not None:
                return self._prefix(route.name) + path
        if self.config.settings.upstream:
            raise ValueError("leads to another server than `upstream`")
        name = name_for_url(url)
        while name in routes:
            name += "-2"
        settings = self.config.settings
        added = msgspec.structs.replace(settings, routes=settings.routes | {name: RouteSettings(url.origin)})
        self.config = replace(self.config, settings=added, routes=resolve_routes(added, self._environment))
        return self._prefix(name) + url.path

    def _add_provider(self, name: str) -> None:
        route = self.config.routes.get(name)
        if route is None:
            raise UserError(f"--provider {name}: expected one of {', '.join(self.config.routes)}")
        variable = route.sdk.variable
        # OpenAI's JavaScript SDK prefers its own variable to Azure's.
        rivals = (*route.sdk.variables, *[AZURE_OPENAI.variable] * (variable == OPENAI.variable))
        if present := [each for each in rivals if self._environment.get(each, "").strip()]:
            self.notes.append(f"{present[0]} keeps its own server. Unset it for --provider {name} to apply.")
        elif variable in self._values:
            raise UserError(f"--provider {name}: another provider already takes its variable, {variable}")
        else:
            self._values[variable] = self._prefix(name) + route.sdk.path

    def _prefix(self, route: str) -> str:
        return _PROXY if self.config.settings.upstream else f"{_PROXY}/{route}"
