"""Adds the sidecar to one pod. `inject` and the webhook both come here."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Final

from tokentach.errors import UserError
from tokentach.kubernetes import sidecar
from tokentach.kubernetes.changes import Changes
from tokentach.kubernetes.egress import carry_egress
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.routing import Routing, plan_routing
from tokentach.kubernetes.settings import apply_settings, read_annotations
from tokentach.kubernetes.sidecar_config import check_sidecar_config
from tokentach.kubernetes.trust import add_trust
from tokentach.kubernetes.workloads import Object, Workload, env_sources, named

INJECT_LABEL: Final = "tokentach/inject"
NOTHING_TO_ROUTE: Final = "it has no base URL to route"

_DEFAULT_GRACE_SECONDS: Final = 30
# A service mesh's own containers. They call no model, and must run before and stop after the sidecar.
_MESH_CONTAINERS: Final = frozenset(
    {
        "istio-init",
        "istio-validation",
        "istio-proxy",
        "linkerd-init",
        "linkerd-network-validator",
        "linkerd-proxy",
    }
)


@dataclass
class Plan:
    workload: Workload
    options: Options  # with the pod's annotations applied
    obstacle: str | None  # why the pod cannot take the sidecar
    routing: Routing = field(default_factory=Routing)
    has_own_routes: bool = False  # its annotations name routes, so it wants the sidecar even with no variable

    @property
    def wants_sidecar(self) -> bool:
        return not self.obstacle and bool(self.routing.assignments or self.has_own_routes)


def plan_pod(workload: Workload, defaults: Options) -> Plan:
    """Changes nothing."""
    if obstacle := _obstacle(workload):
        return Plan(workload, defaults, obstacle)
    try:
        annotated = read_annotations(workload.annotations)
        options, own = apply_settings(defaults, annotated), apply_settings(Options(), _names_in(annotated))
        check_names([workload], own)
        unseen = unseen_variables([workload], replace(own, containers=options.containers))
    except UserError as error:
        raise UserError(f"{workload}: {error}") from None
    options = replace(options, unseen_variables=options.unseen_variables | unseen)
    routing = plan_routing(workload, chosen_containers(workload, options), options)
    return Plan(workload, options, None, routing, bool(annotated.get("route")))


def add_sidecar(plan: Plan) -> list[str]:
    """Changes the plan's pod. Returns notes for the user."""
    workload, options, routing = plan.workload, plan.options, plan.routing
    if not options.image:
        raise UserError("--image is required: the tokentach image that the cluster can pull.")
    _check_ports(workload, options)
    changes = Changes(workload)
    chosen = chosen_containers(workload, options)
    routed = [c for c in chosen if any(each.container is c for each in routing.assignments)] or chosen
    egress = carry_egress(workload, routed, routing.assignments, options, changes)
    for each in routing.assignments:
        changes.set_variable(each.container, each.variable, each.value)
    container = sidecar.sidecar_container(workload, options, routing, egress)
    check_sidecar_config(workload, options, container, routing)
    if options.config_map:
        changes.add_item(
            "volumes", {"name": sidecar.CONFIG_VOLUME, "configMap": {"name": options.config_map}}
        )
    added = [container, *([add_trust(workload, routed, options, changes)] if options.tls_secret else [])]
    for index, item in enumerate(added, _place_after_mesh(workload)):
        changes.add_item("initContainers", item, index)
    changes.add_metadata("labels", sidecar.labels(workload))
    notes = [*egress.notes, *_announce(workload, options, changes), *_extend_grace(workload, changes)]
    if workload.spec.get("resources"):
        notes.append("the pod has `resources` of its own, which must now cover the sidecar's too.")
    others = [each for each in workload.containers if each is not container]
    if _is_guaranteed(others) and not _is_guaranteed([container]):
        notes.append("the pod loses its Guaranteed QoS class, unless --cpu and --memory each give one value.")
    changes.finish(sidecar.route_fingerprints(container, sidecar.planned_routes(routing)))
    return notes


def chosen_containers(workload: Workload, options: Options) -> list[Object]:
    if options.containers:
        return [each for each in workload.containers if each["name"] in options.containers]
    return [each for each in workload.containers if each["name"] not in _MESH_CONTAINERS]


def check_names(workloads: list[Workload], options: Options) -> None:
    """Refuses a container or an `envFrom` source that none of these workloads has."""
    containers = [container for each in workloads for container in each.containers]
    require_known("--container", options.containers, [each["name"] for each in containers])
    if options.egress_from:
        sources = [f"{kind.lower()}/{name}" for each in containers for kind, name, _ in env_sources(each)]
        require_known("--egress-from", ("/".join(options.egress_from).lower(),), sources)


def require_known(flag: str, wanted: tuple[str, ...], known: list[str]) -> None:
    for name in wanted:
        if name not in known:
            choices = ", ".join(dict.fromkeys(known)) or "none"
            raise UserError(f"{flag} {name} matches nothing. The manifest has: {choices}.")


def unseen_variables(workloads: list[Workload], options: Options, *, required: bool = True) -> frozenset[str]:
    """The variables named with `--env VAR` that only an `envFrom` source outside the input can set."""
    containers = [(each, container) for each in workloads for container in chosen_containers(each, options)]
    unseen = set()
    for name, target in options.variables.items():
        if target or any(each.variable(container, name) for each, container in containers):
            continue
        if any(each.unseen_sources(container, name) for each, container in containers):
            unseen.add(name)
        elif required:
            raise UserError(f"--env {name}: no container has this variable. To add it: --env {name}=ROUTE.")
    return frozenset(unseen)


def _names_in(values: dict[str, list[str]]) -> dict[str, list[str]]:
    """The settings that name a part of the pod."""
    return {name: values[name] for name in ("env", "container", "egress-from") if name in values}


def _obstacle(workload: Workload) -> str | None:
    spec = workload.spec
    if str(workload.labels.get(INJECT_LABEL)).lower() == "false":
        return f'it is labelled {INJECT_LABEL}: "false"'
    for what, items, names in (
        ("container", workload.containers, (sidecar.NAME, sidecar.TRUST)),
        ("volume", spec.get("volumes"), (sidecar.CONFIG_VOLUME, sidecar.TLS_VOLUME, sidecar.TRUST)),
    ):
        for name in names:
            if named(items, name):
                return f"it has a {what} named {name} that `inject` did not add"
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


def _place_after_mesh(workload: Workload) -> int:
    names = [each["name"] for each in workload.spec.get("initContainers") or ()]
    return next((index for index, name in enumerate(names) if name not in _MESH_CONTAINERS), len(names))


def _announce(workload: Workload, options: Options, changes: Changes) -> Iterator[str]:
    if not options.scrape_annotations or sidecar.pushes_metrics(options):
        return
    # Even a port added beside the application's `scrape: "true"` would take its scrapes away.
    if any(str(key).startswith("prometheus.io/") for key in workload.annotations):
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
