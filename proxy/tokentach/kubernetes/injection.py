"""Adds the sidecar to every chosen workload of a manifest, or removes it, and says what was done."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Final, NamedTuple

from tokentach.errors import UserError
from tokentach.kubernetes import sidecar
from tokentach.kubernetes.changes import Changes, undo
from tokentach.kubernetes.egress import carry_egress
from tokentach.kubernetes.manifest import Manifest
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.routing import Routing, plan_routing
from tokentach.kubernetes.workloads import KINDS, Object, Workload, env_sources, find_workloads, literal_value

_DEFAULT_GRACE_SECONDS: Final = 30
_HOW_TO_ROUTE: Final = """\
A base URL can hide in a Secret, the image or a .env file, so none is guessed. Say where traffic goes:
  --provider openai                   the application calls this provider's public API
  --route NAME=URL --env VAR=NAME     it calls URL, and reads that from the variable VAR"""


class Result(NamedTuple):
    text: str
    report: list[str]


def inject(manifest: Manifest, options: Options) -> Result:
    documents, workloads = _choose(manifest, options)
    # Routes with no variable anywhere are for an application that takes its URL from somewhere else.
    by_routes_alone = bool(options.routes) and not _sets_any_variable(manifest, options)
    report, injected = [], 0
    for workload in workloads:
        done, lines = _inject_into(workload, options, by_routes_alone)
        injected += done
        report += [f"{workload}: {lines[0]}", *(f"  {line}" for line in lines[1:])]
    if not injected:
        raise UserError("\n".join([f"{manifest.name}: nothing to route.", *report, _HOW_TO_ROUTE]))
    return Result(manifest.rewritten(documents), report)


def remove(manifest: Manifest, options: Options) -> Result:
    documents, workloads = _choose(manifest, options)
    report = []
    for workload in workloads:
        if workload.owner:
            report.append(f"{workload}: unchanged, since {workload.owner} manages it")
        elif undo(workload):
            report += [f"{workload}: sidecar removed", *_stranded_variables(workload, options)]
        elif _named(workload.containers, sidecar.NAME):
            report.append(f"{workload}: unchanged, since its sidecar was not added by `inject`")
        else:
            report.append(f"{workload}: has no sidecar")
    return Result(manifest.rewritten(documents), report)


def _choose(manifest: Manifest, options: Options) -> tuple[list[Object], list[Workload]]:
    try:
        documents, workloads = find_workloads(manifest.documents)
    except RecursionError:
        raise UserError(f"{manifest.name}: a YAML alias refers to a value that holds it.") from None
    if not workloads:
        objects = (each for each in documents if isinstance(each, dict) and "kind" in each)
        found = dict.fromkeys(f"`{each['kind']}` ({each.get('apiVersion')})" for each in objects)
        raise UserError(
            f"{manifest.name} holds no workload{', only ' if found else ''}{', '.join(found)}. "
            f"These kinds of Kubernetes' own take the sidecar: {', '.join(KINDS)}."
        )
    if options.workloads:
        _require_known("--workload", options.workloads, [each.name for each in workloads])
        workloads = [each for each in workloads if each.name in options.workloads]
    containers = [container for each in workloads for container in each.containers]
    _require_known("--container", options.containers, [each["name"] for each in containers])
    for name, target in options.variables.items():
        if not target and not any(w.variable(each, name) for w in workloads for each in w.containers):
            raise UserError(f"--env {name}: no container has this variable. To add it: --env {name}=ROUTE.")
    if options.egress_from:
        sources = [f"{kind.lower()}/{name}" for each in containers for kind, name, _ in env_sources(each)]
        _require_known("--egress-from", ("/".join(options.egress_from).lower(),), sources)
    if options.containers:
        workloads = [w for w in workloads if any(_named(w.containers, name) for name in options.containers)]
    return documents, workloads


def _require_known(flag: str, wanted: tuple[str, ...], known: list[str]) -> None:
    for name in wanted:
        if name not in known:
            choices = ", ".join(dict.fromkeys(known)) or "none"
            raise UserError(f"{flag} {name} matches nothing. The manifest has: {choices}.")


def _named(items: list[Object] | None, name: str) -> Object | None:
    return next((item for item in items or () if item["name"] == name), None)


def _chosen_containers(workload: Workload, options: Options) -> list[Object]:
    return [
        each for each in workload.containers if each["name"] in options.containers or not options.containers
    ]


def _sets_any_variable(manifest: Manifest, options: Options) -> bool:
    for workload in _choose(manifest, options)[1]:  # on a copy of its own
        undo(workload)
        containers = [] if workload.owner or _obstacle(workload) else _chosen_containers(workload, options)
        if plan_routing(workload, containers, options).assignments:
            return True
    return False


def _inject_into(workload: Workload, options: Options, by_routes_alone: bool) -> tuple[bool, list[str]]:
    """Whether the workload now has the sidecar, and a headline followed by details."""
    if workload.owner:
        return False, [f"unchanged, since {workload.owner} manages it"]
    old_sidecar = _named(workload.containers, sidecar.NAME)
    old_volume = _named(workload.spec.get("volumes"), sidecar.CONFIG_VOLUME)
    old_variables = {each["name"]: deepcopy(each.get("env") or []) for each in workload.containers}
    # Starting from the original makes a second run equal the first, and lets new flags replace old ones.
    was_injected = undo(workload)
    chosen = _chosen_containers(workload, options)
    obstacle = _obstacle(workload)
    routing = Routing() if obstacle else plan_routing(workload, chosen, options)
    notes = routing.notes
    if obstacle or not (routing.assignments or by_routes_alone):
        if was_injected:
            cause = obstacle or "the flags that routed it are missing"
            raise UserError(f"{workload} has the sidecar, but {cause}. Put that right, or use --remove.")
        return False, [f"unchanged, since {obstacle or 'it has no base URL to route'}", *_as_notes(notes)]
    _check_ports(workload, options)

    changes = Changes(workload)
    routed = [c for c in chosen if any(each.container is c for each in routing.assignments)]
    egress = carry_egress(workload, routed or chosen, routing.assignments, options, changes)
    for each in routing.assignments:
        changes.set_variable(each.container, each.variable, each.value)
    _drop_spent_nulls(workload, old_variables)
    container = sidecar.sidecar_container(workload, options, routing.routes, egress)
    changes.add_item("initContainers", _keep_defaults(old_sidecar, container), first=True)
    if options.config_map:
        volume = {"name": sidecar.CONFIG_VOLUME, "configMap": {"name": options.config_map}}
        changes.add_item("volumes", _keep_defaults(old_volume, volume))
    changes.add_metadata("labels", sidecar.labels(workload))
    notes += [*egress.notes, *_announce(workload, options, changes), *_extend_grace(workload, changes)]
    if _is_guaranteed(workload.containers[1:]) and not _is_guaranteed([container]):
        notes.append("the pod loses its Guaranteed QoS class, unless --cpu and --memory each give one value.")
    changes.finish()
    headline = "sidecar updated" if was_injected else "sidecar added"
    return True, [headline, *_describe_routes(routing, options), *_as_notes(notes)]


def _obstacle(workload: Workload) -> str | None:
    spec = workload.spec
    if _named(workload.containers, sidecar.NAME):
        return f"it has a container named {sidecar.NAME} that `inject` did not add"
    if _named(spec.get("volumes"), sidecar.CONFIG_VOLUME):
        return f"it has a volume named {sidecar.CONFIG_VOLUME} that `inject` did not add"
    if spec.get("hostNetwork"):
        return "it uses hostNetwork, where loopback is shared with the whole node"
    systems = (spec.get("os") or {}).get("name"), (spec.get("nodeSelector") or {}).get("kubernetes.io/os")
    return "it runs on Windows, and the image is for Linux" if "windows" in systems else None


def _check_ports(workload: Workload, options: Options) -> None:
    flags = {options.port: "--port", options.admin_port: "--admin-port"}
    for container in workload.containers:
        for port in container.get("ports") or ():
            for number, flag in flags.items():
                if port.get("containerPort") == number:
                    where = f"{workload}, container {container['name']}"
                    raise UserError(f"{where} uses port {number}. Move the sidecar's with {flag}.")


def _keep_defaults(old: Object | None, new: Object) -> Object:
    """The old object if it differs only by what the API server filled in."""
    if old is None or not sidecar.includes(old, new) or ("envFrom" in old) != ("envFrom" in new):
        return new
    return old


def _drop_spent_nulls(workload: Workload, old_variables: dict[str, list[Object]]) -> None:
    """The API server drops `valueFrom: null` once it has done its work, and a second run leaves it so."""
    for container in workload.containers:
        for entry in container.get("env") or ():
            bare = {"name": entry["name"], "value": entry.get("value")}
            if entry == bare | {"valueFrom": None} and bare in old_variables[container["name"]]:
                del entry["valueFrom"]


def _announce(workload: Workload, options: Options, changes: Changes) -> Iterator[str]:
    if not options.scrape_annotations:
        return
    # Even a port added beside the application's `scrape: "true"` would take its scrapes away.
    if any(key.startswith("prometheus.io/") for key in workload.pod["metadata"].get("annotations") or ()):
        yield "the pod's own prometheus.io annotations are kept, so scrape the sidecar with the PodMonitor."
    else:
        changes.add_metadata("annotations", sidecar.scrape_annotations(options))


def _extend_grace(workload: Workload, changes: Changes) -> Iterator[str]:
    """A sidecar is signalled when the application has exited, and gets what is left of the grace period."""
    seconds = workload.spec.get("terminationGracePeriodSeconds")
    if seconds == 0:
        yield "terminationGracePeriodSeconds is 0, so the last spans are lost when the pod stops."
    else:
        changes.set_grace_period((seconds or _DEFAULT_GRACE_SECONDS) + sidecar.SHUTDOWN_SECONDS)


def _is_guaranteed(containers: list[Object]) -> bool:
    for container in containers:
        resources = container.get("resources") or {}
        limits, requests = dict(resources.get("limits") or {}), dict(resources.get("requests") or {})
        if any(
            key not in limits or requests.get(key, limits[key]) != limits[key] for key in ("cpu", "memory")
        ):
            return False
    return True


def _describe_routes(routing: Routing, options: Options) -> Iterator[str]:
    for each in routing.assignments:
        yield f"{each.container['name']}: {each.variable}={each.value} -> {each.destination}"
    for name, upstream in routing.routes.items():
        url = f"{options.sidecar_url}/{name}"
        if not any(f"{each.value}/".startswith(f"{url}/") for each in routing.assignments):
            yield f"{url} -> {upstream} (no variable points here; --env VAR={name} sets one)"


def _stranded_variables(workload: Workload, options: Options) -> list[str]:
    return _as_notes(
        [
            f"{container['name']}: {entry['name']} was set by hand and still leads to the sidecar."
            for container in workload.containers
            for entry in container.get("env") or ()
            if (literal_value(entry) or "").startswith(f"{options.sidecar_url}/")
        ]
    )


def _as_notes(notes: list[str]) -> list[str]:
    return [f"note: {note}" for note in notes]
