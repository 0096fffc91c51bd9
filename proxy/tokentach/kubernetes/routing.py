"""Decides which variables of a pod go through the sidecar, and where to.

The rule: traffic goes where it went. A variable is set only if the manifest spells out its value, or the
sidecar can read that value from the same place, or a flag asks. Anything else could hide a private server,
whose prompts must not end up at a public one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from tokentach.config.base_url import LIST_SEPARATOR, BaseUrl, base_url_or_none, parse_base_url
from tokentach.config.builtin import BUILTIN_ROUTES
from tokentach.config.route_names import name_for_reference, name_for_url
from tokentach.config.sdks import AZURE_OPENAI, BASE_URL_VARIABLES, OLLAMA, OPENAI, SIGNED_VARIABLES, sdk_of
from tokentach.errors import UserError
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.workloads import (
    Object,
    Workload,
    declared_variable,
    env_sources,
    is_optional_reference,
    key_references,
    literal_value,
    without_kustomize_hash,
)

_PUBLIC_ORIGINS: Final = tuple(f"{route.upstream}/" for route in BUILTIN_ROUTES.values())
_KIND_NAMES: Final = {"secret": "Secret", "configMap": "ConfigMap"}
_PROVIDER_OF_KEY: Final = {f"{name.upper()}_API_KEY": name for name in BUILTIN_ROUTES} | {
    "ANTHROPIC_AUTH_TOKEN": "anthropic",
    "CO_API_KEY": "cohere",
    "GOOGLE_API_KEY": "gemini",
    "GOOGLE_GENERATIVE_AI_API_KEY": "gemini",
}


class Assignment(NamedTuple):
    container: Object
    variable: str
    value: str
    destination: str  # a URL, or where one is found
    routes: tuple[str, ...]  # several if the variable holds a list


@dataclass
class Routing:
    routes: dict[str, str] = field(default_factory=dict)  # name to upstream
    # For each route whose URL the sidecar reads when it starts: the `env` entries that may hold it.
    followed: dict[str, list[Object]] = field(default_factory=dict)
    assignments: list[Assignment] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def describe(self, sidecar_url: str) -> Iterator[str]:
        for each in self.assignments:
            yield f"{each.container['name']}: {each.variable}={each.value} -> {each.destination}"
        for name, upstream in self.routes.items():
            if not any(name in each.routes for each in self.assignments):
                advice = f"no variable points here; --env VAR={name} sets one"
                yield f"{sidecar_url}/{name} -> {upstream} ({advice})"


def plan_routing(workload: Workload, containers: list[Object], options: Options) -> Routing:
    planner = _Planner(workload, options)
    for container in containers:
        planner.add_present(container)
    for container in containers:
        # Init containers seldom call a model, so flags reach them only by name.
        if options.containers or container in workload.spec["containers"]:
            planner.add_requested(container)
            planner.note_unmeasured(container)
    return planner.routing


class _Planner:
    def __init__(self, workload: Workload, options: Options) -> None:
        self._workload = workload
        self._options = options
        self.routing = Routing(dict(options.routes))

    def add_present(self, container: Object) -> None:
        asked = self._options.variables
        for name in self._variable_names(container):
            if asked.get(name):
                continue
            entry = self._workload.variable(container, name)
            value = literal_value(entry)
            if name in BASE_URL_VARIABLES or name in asked:
                self._add_present(container, name, entry, value)
            elif name in SIGNED_VARIABLES:
                self._note(container, f"{name} is left alone: Bedrock needs a route with `aws_sign`.")
            elif f"{value}/".startswith(_PUBLIC_ORIGINS):
                self._note(container, f"{name} names a provider. If it is a base URL, add --env {name}.")

    def add_requested(self, container: Object) -> None:
        for name, target in self._options.variables.items():
            if target:
                self._add_target(container, name, target)
            elif not self._workload.variable(container, name) and self._workload.unseen_sources(
                container, name
            ):
                self._add_unseen(container, name)
        for provider in self._options.providers:
            if BUILTIN_ROUTES[provider].variable not in self._options.variables:
                self._add_provider(container, provider)

    def note_unmeasured(self, container: Object) -> None:
        """Points out a provider for which the container has a key, but nothing that leads to the sidecar."""
        routes = {route for each in self.routing.assignments for route in each.routes}
        for key in self._variable_names(container):
            provider = _PROVIDER_OF_KEY.get(key)
            if not provider or provider in routes or provider in self._options.providers:
                continue
            name = BUILTIN_ROUTES[provider].variable
            # A provider that only borrows OpenAI's variable is not covered by where that variable leads.
            is_borrowed = name == OPENAI.variable and provider != "openai"
            if is_borrowed or not self._already_set(container, _rivals(provider)):
                remedy = f"--env VAR={provider}" if is_borrowed else f"--provider {provider}"
                self._note(container, f"{key} is set, but {provider} is not routed. To measure it: {remedy}.")

    def _add_provider(self, container: Object, provider: str) -> None:
        name, rivals = BUILTIN_ROUTES[provider].variable, _rivals(provider)
        present = self._already_set(
            container, tuple(each for each in rivals if each != AZURE_OPENAI.variable)
        )
        if any(self._is_assigned(container, each) for each in present):
            self._note(container, f"{present[0]} keeps its own server; --provider {provider} is not needed.")
        elif present:
            raise UserError(
                f"{self._workload}, container {container['name']}: {present[0]} is already set, perhaps "
                f"to a private server, so --provider {provider} will not replace it. Use "
                f"--env {present[0]} to follow its value, or --env {present[0]}={provider} to replace it."
            )
        elif sources := self._workload.unseen_sources(container, *rivals):
            self._note(
                container,
                f"not routed to {provider}: {' or '.join(sources)} may hold a private base URL. If it does, "
                f"use --env {name}. If not, use --env {name}={provider}.",
            )
        else:
            self._check_meaning(container, name, provider)
            self._add_target(container, name, provider)

    def _already_set(self, container: Object, names: tuple[str, ...]) -> list[str]:
        entries = filter(None, (self._workload.variable(container, each) for each in names))
        present = [entry["name"] for entry in entries if literal_value(entry) != ""]
        return present or [name for name in names if self._is_assigned(container, name)]

    def _check_meaning(self, container: Object, name: str, provider: str) -> None:
        """OPENAI_BASE_URL is also obeyed by clients that call someone other than `provider` today."""
        if name != OPENAI.variable:
            return
        if self._already_set(container, (AZURE_OPENAI.variable,)):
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

    def _add_present(self, container: Object, name: str, entry: Object | None, value: str | None) -> None:
        if value is not None:
            if value:
                self._add_literal(container, name, value)
            return
        options = self._options
        # Without a value the SDK would call its default address, where a followed route answers 502.
        is_optional = is_optional_reference(declared_variable(container, name))
        # OLLAMA_HOST may be where Ollama listens, and a list cannot be split unseen.
        by_default = options.follows_references and name != OLLAMA.variable and not is_optional
        can_follow = bool(key_references(container, name)) and not _holds_list(name)
        if can_follow and (name in options.variables or by_default):
            self._follow(container, name)
            if is_optional:
                self._note(container, f"{name} is optional. While it has no value, calls to it get 502.")
        else:
            remedy = f"--env {name}" if can_follow else f"--route NAME=URL --env {name}=NAME"
            source = _describe_source(entry or {}) + (", and may be absent" if is_optional else "")
            self._note(container, f"{name} is left alone: it {source}. To measure it: {remedy}.")

    def _add_unseen(self, container: Object, name: str) -> None:
        sources = " or ".join(self._workload.unseen_sources(container, name))
        if name in self._options.unseen_variables:
            self._follow(container, name)
            self._note(container, f"{name} is taken to come from {sources}. If not, calls to it get 502.")
        else:
            self._note(
                container, f"{name} is left alone. If {sources} sets it, choose this container by name."
            )

    def _follow(self, container: Object, name: str) -> None:
        """Gives the sidecar the one key that holds the URL, and a route that reads it at start."""
        places = key_references(container, name)
        for kind, source, key in places:
            if (text := self._workload.sources.get((kind, source), {}).get(key)) is None:
                continue
            try:
                if kind == "configMap":  # a Secret's values are not looked at
                    parse_base_url(str(text), name)
            except ValueError as problem:
                raise UserError(
                    f"{self._workload}: {name} cannot be followed: {key} of ConfigMap {source} {problem}."
                ) from None
            break
        sources = [each.as_entry(name)["valueFrom"] for each in places]
        followed = self.routing.followed
        route = next((each for each in followed if [e["valueFrom"] for e in followed[each]] == sources), None)
        if route is None:
            route = self._free_name(
                name_for_reference(without_kustomize_hash(places[0].source), places[0].key)
            )
            first = 1 + sum(map(len, followed.values()))
            suffix = name.replace(".", "_").replace("-", "_")
            followed[route] = [
                each.as_entry(f"UPSTREAM_{n}_{suffix}") for n, each in enumerate(places, first)
            ]
        where = ", or else ".join(f"{key} of {_KIND_NAMES[kind]} {source}" for kind, source, key in places)
        self._assign(container, name, route, "", f"the URL in {where}")

    def _add_literal(self, container: Object, name: str, value: str) -> None:
        pieces = LIST_SEPARATOR.split(value.strip())  # URLs and separators alternate
        try:
            urls = {i: parse_base_url(piece, name) for i, piece in enumerate(pieces) if i % 2 == 0 and piece}
        except ValueError as problem:
            self._note(
                container, f"{name} is left alone: {'a part of it' if pieces[1:] else 'it'} {problem}."
            )
            return
        local_ports = [url.port for url in urls.values() if url.is_loopback]
        if self._options.port in local_ports:
            self._note(
                container, f"{name} is left alone: it already leads to port {self._options.port} of the pod."
            )
        elif local_ports and name == OLLAMA.variable and name not in self._options.variables:
            flags = f"--container {container['name']} --env {name}"
            self._note(container, f"{name} is left alone: Ollama may listen there. For a client: {flags}.")
        elif urls:
            routed, direct, routes = [*pieces], [*pieces], []
            for index, url in urls.items():
                route, path = self._route_for(url)
                routed[index], direct[index] = f"{self._options.sidecar_url}/{route}{path}", str(url)
                routes.append(route)
            assignment = Assignment(container, name, "".join(routed), "".join(direct), tuple(routes))
            self.routing.assignments.append(assignment)

    def _route_for(self, url: BaseUrl) -> tuple[str, str]:
        """The route that leads to `url`, and the rest of the path."""
        routes = self.routing.routes
        for name in sorted(routes, key=lambda name: -len(routes[name])):
            if (path := url.path_below(routes[name])) is not None:
                return name, path
        name = self._free_name(name_for_url(url))
        # Written out even for a built-in route, so that no configuration file can send it elsewhere.
        routes[name] = url.origin
        return name, url.path

    def _free_name(self, wanted: str) -> str:
        # A route that a flag names may be defined in the ConfigMap, and must not be taken over.
        named = {target.partition("/")[0] for target in self._options.variables.values()}
        taken = self.routing.routes.keys() | self.routing.followed.keys() | (named - BUILTIN_ROUTES.keys())
        if self._options.config_map:
            taken |= named | set(self._options.providers)
        name, count = wanted, 1
        while name in taken:
            count += 1
            name = f"{wanted}-{count}"
        return name

    def _add_target(self, container: Object, name: str, target: str) -> None:
        route, slash, rest = target.partition("/")
        builtin, path = BUILTIN_ROUTES.get(route), slash + rest
        upstream = self.routing.routes.get(route)
        entry = self._workload.variable(container, name)
        before = base_url_or_none(literal_value(entry), name)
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
            usual = sdk_of(builtin.provider).path if builtin and not parse_base_url(upstream).path else ""
            path = usual if kept is None else kept
        destination = f"{upstream}{path}"
        if not is_known:
            defined = f"route {route} of ConfigMap {self._options.config_map}"
            destination = f"{defined}, or else {destination}" if upstream else defined
        self._assign(container, name, route, path, destination)

        if entry is None and (unseen := self._workload.unseen_sources(container, name)):
            self._note(container, f"{name} now overrides any value that {' or '.join(unseen)} gives it.")
        elif entry and literal_value(entry) != "" and str(before).rstrip("/") != destination.rstrip("/"):
            self._note(container, f"{name} is replaced as asked. It was {before or 'set another way'}.")
        if name in OPENAI.variables and is_known and not before and not parse_base_url(destination).path:
            self._note(container, f"most servers expect /v1 in {name}. If so: --env {name}={route}/v1.")

    def _assign(self, container: Object, name: str, route: str, path: str, destination: str) -> None:
        value = f"{self._options.sidecar_url}/{route}{path}"
        self.routing.assignments.append(Assignment(container, name, value, destination, (route,)))

    def _is_assigned(self, container: Object, name: str) -> bool:
        return any(each.container is container and each.variable == name for each in self.routing.assignments)

    def _note(self, container: Object, text: str) -> None:
        self.routing.notes.append(f"{container['name']}: {text}")


def _rivals(provider: str) -> tuple[str, ...]:
    """The variables whose URL some library would stop using once the provider's own variable is set."""
    sdk = sdk_of(BUILTIN_ROUTES[provider].provider)
    # Lists are Open WebUI's own variables, which the SDK's variable does not override.
    names = tuple(each for each in sdk.variables if not _holds_list(each))
    return (*names, AZURE_OPENAI.variable) if sdk.variable == OPENAI.variable else names


def _holds_list(variable: str) -> bool:
    return variable.endswith("URLS")


def _describe_source(entry: Object) -> str:
    source = entry.get("valueFrom") or {}
    for kind, kind_name in _KIND_NAMES.items():
        if isinstance(reference := source.get(f"{kind}KeyRef"), dict):
            return f"comes from {kind_name} {reference.get('name')}"
    return "is worked out when the pod starts"
