"""Decides which variables of a pod go through the sidecar, and where to.

The rule: traffic goes where it went. A variable is set only if the manifest spells out its value, or a
flag asks. Anything else could hide a private server, whose prompts must not end up at a public one.
"""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

from tokentach.config.builtin import BUILTIN_ROUTES
from tokentach.errors import UserError
from tokentach.kubernetes.base_urls import (
    ANTHROPIC_VARIABLES,
    BASE_URL_VARIABLES,
    OPENAI_VARIABLES,
    SIGNED_VARIABLES,
    BaseUrl,
    parse_base_url,
)
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.workloads import Object, Workload, env_sources, literal_value

_PUBLIC_ORIGINS: Final = {route.upstream for route in BUILTIN_ROUTES.values()}


class Assignment(NamedTuple):
    container: Object
    variable: str
    value: str
    destination: str


@dataclass
class Routing:
    routes: dict[str, str] = field(default_factory=dict)  # name to upstream
    assignments: list[Assignment] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan_routing(workload: Workload, containers: list[Object], options: Options) -> Routing:
    planner = _Planner(workload, options)
    for container in containers:
        planner.add_literals(container)
    for container in containers:
        # Init containers seldom call a model, so flags reach them only by name.
        if options.containers or container in workload.spec["containers"]:
            planner.add_requested(container)
    return planner.routing


class _Planner:
    def __init__(self, workload: Workload, options: Options) -> None:
        self._workload = workload
        self._options = options
        self.routing = Routing(dict(options.routes))

    def add_literals(self, container: Object) -> None:
        asked = self._options.variables
        for name in self._variable_names(container):
            if asked.get(name):
                continue
            entry = self._workload.variable(container, name)
            value = literal_value(entry)
            if name in BASE_URL_VARIABLES or name in asked:
                self._add_literal(container, name, entry, value)
            elif name in SIGNED_VARIABLES:
                self._note(container, f"{name} is left alone: Bedrock needs a route with `aws_sign`.")
            elif value and any(f"{value}/".startswith(f"{origin}/") for origin in _PUBLIC_ORIGINS):
                self._note(container, f"{name} names a provider. If it is a base URL, add --env {name}.")

    def add_requested(self, container: Object) -> None:
        for name, target in self._options.variables.items():
            if target:
                self._add_target(container, name, target)
        for provider in self._options.providers:
            name = BUILTIN_ROUTES[provider].variable
            if name in self._options.variables:
                continue
            # A library that reads several names for one URL could be led away from any of them.
            rivals = next((each for each in (OPENAI_VARIABLES, ANTHROPIC_VARIABLES) if name in each), (name,))
            held = self._held(container, rivals)
            if not held:
                self._check_meaning(container, name, provider)
                self._add_target(container, name, provider)
            elif any(self._is_assigned(container, each) for each in held):
                self._note(container, f"{held[0]} keeps its own server; --provider {provider} is not needed.")
            else:
                raise UserError(
                    f"{self._workload}, container {container['name']}: {held[0]} is already set, perhaps to "
                    f"a private server, so --provider {provider} will not replace it. Say where it leads: "
                    f"--route NAME=URL --env {held[0]}=NAME, or --env {held[0]}={provider}."
                )

    def _held(self, container: Object, names: tuple[str, ...]) -> list[str]:
        entries = filter(None, (self._workload.variable(container, each) for each in names))
        return [entry["name"] for entry in entries if literal_value(entry) != ""]

    def _check_meaning(self, container: Object, name: str, provider: str) -> None:
        """OPENAI_BASE_URL is also obeyed by clients that call someone other than `provider` today."""
        if name != "OPENAI_BASE_URL":
            return
        if self._held(container, ("AZURE_OPENAI_ENDPOINT",)):
            raise UserError(
                f"{self._workload}, container {container['name']}: AZURE_OPENAI_ENDPOINT is set, and "
                f"OpenAI's JavaScript SDK prefers {name} to it, so --provider {provider} could send Azure's "
                f"requests elsewhere. If the application is safe from that: --env {name}={provider}."
            )
        if provider != "openai":
            self._note(container, f"every OpenAI SDK client with no URL in its code now calls {provider}.")

    def _variable_names(self, container: Object) -> list[str]:
        names = [entry["name"] for entry in container.get("env") or ()]
        for kind, source, prefix in env_sources(container):
            names += [f"{prefix}{key}" for key in self._workload.sources.get((kind, source), ())]
        return list(dict.fromkeys(names))

    def _add_literal(self, container: Object, name: str, entry: Object | None, value: str | None) -> None:
        if value == "":
            return
        remedy = f"To measure it: --route NAME=URL --env {name}=NAME."
        if entry is None or value is None:
            self._note(container, f"{name} is left alone: it {_describe_source(entry or {})}. {remedy}")
            return
        try:
            url = parse_base_url(value, name)
        except ValueError as problem:
            self._note(container, f"{name} is left alone: it {problem}.")
            return
        is_local = url.host in ("127.0.0.1", "localhost", "::1")
        if is_local and url.port == self._options.port:
            self._note(container, f"{name} is left alone: it already leads to port {url.port} of the pod.")
        elif is_local and name == "OLLAMA_HOST" and name not in self._options.variables:
            flags = f"--container {container['name']} --env {name}"
            self._note(container, f"{name} is left alone: Ollama may listen there. For a client: {flags}.")
        else:
            self._assign(container, name, *self._route_for(url), str(url))

    def _route_for(self, url: BaseUrl) -> tuple[str, str]:
        """The route that leads to `url`, and the rest of the path."""
        routes = self.routing.routes
        for name in sorted(routes, key=lambda name: -len(routes[name])):
            if (path := url.path_below(routes[name])) is not None:
                return name, path
        # A route that a flag names may be defined in the ConfigMap, and must not be taken over.
        named = {target.partition("/")[0] for target in self._options.variables.values()}
        taken = routes.keys() | (named - BUILTIN_ROUTES.keys())
        if self._options.config_map:
            taken |= named | set(self._options.providers)
        name, count = url.route_name(), 1
        while name in taken:
            count += 1
            name = f"{url.route_name()}-{count}"
        # Written out even for a built-in route, so that no configuration file can send it elsewhere.
        routes[name] = url.origin
        return name, url.path

    def _add_target(self, container: Object, name: str, target: str) -> None:
        route, slash, rest = target.partition("/")
        builtin, path = BUILTIN_ROUTES.get(route), slash + rest
        upstream = self.routing.routes.get(route)
        entry = self._workload.variable(container, name)
        before = _parse_or_none(literal_value(entry), name)
        is_known = upstream is not None or not self._options.config_map
        if upstream is None and builtin:
            upstream = builtin.upstream
        if upstream is None and is_known:
            raise UserError(
                f"--env {name}={target}: there is no route `{route}`. Add --route {route}=URL, define it in "
                f"a --config-map, or use a built-in one: {', '.join(BUILTIN_ROUTES)}."
            )
        if not slash and upstream:
            kept = before.path_below(upstream) if before else None
            usual = builtin.sdk_path if builtin and not parse_base_url(upstream).path else ""
            path = usual if kept is None else kept
        destination = f"{upstream}{path}"
        if not is_known:
            defined = f"route {route} of ConfigMap {self._options.config_map}"
            destination = f"{defined}, or else {destination}" if upstream else defined
        self._assign(container, name, route, path, destination)

        if entry is None and (unseen := self._workload.unseen_sources(container)):
            self._note(container, f"{name} now overrides any value that {' or '.join(unseen)} gives it.")
        elif entry and literal_value(entry) != "" and str(before).rstrip("/") != destination.rstrip("/"):
            self._note(container, f"{name} is replaced as asked. It was {before or 'set another way'}.")
        if name in OPENAI_VARIABLES and is_known and not before and not parse_base_url(destination).path:
            self._note(container, f"most servers expect /v1 in {name}. If so: --env {name}={route}/v1.")

    def _assign(self, container: Object, name: str, route: str, path: str, destination: str) -> None:
        value = f"{self._options.sidecar_url}/{route}{path}"
        self.routing.assignments.append(Assignment(container, name, value, destination))

    def _is_assigned(self, container: Object, name: str) -> bool:
        return any(each.container is container and each.variable == name for each in self.routing.assignments)

    def _note(self, container: Object, text: str) -> None:
        self.routing.notes.append(f"{container['name']}: {text}")


def _parse_or_none(value: str | None, variable: str) -> BaseUrl | None:
    try:
        return parse_base_url(value or "", variable)
    except ValueError:
        return None


def _describe_source(entry: Object) -> str:
    source = entry.get("valueFrom") or {}
    for key, kind in (("secretKeyRef", "Secret"), ("configMapKeyRef", "ConfigMap")):
        if isinstance(source.get(key), dict):
            return f"comes from {kind} {source[key].get('name')}"
    return "is worked out when the pod starts"
