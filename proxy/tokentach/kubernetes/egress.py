"""Keeps the pod's way out working: the sidecar now makes the calls that the application made."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from yarl import URL

from tokentach.config.base_url import LIST_SEPARATOR
from tokentach.config.egress import INHERITED, egress_proxy
from tokentach.errors import UserError
from tokentach.kubernetes.changes import Changes
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.routing import Assignment
from tokentach.kubernetes.workloads import (
    REFERENCE,
    KeyReference,
    Object,
    Workload,
    declared_variable,
    inherited_references,
    literal_value,
)

_PLAIN_HTTP_PROXIES: Final = ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")
_PROXIES: Final = ("HTTPS_PROXY", "https_proxy", *_PLAIN_HTTP_PROXIES)
_EXEMPTIONS: Final = ("NO_PROXY", "no_proxy")
_LOOPBACK: Final = ("127.0.0.1", "localhost")
_CA_BUNDLES: Final = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# Elsewhere than in the application, so that it hides none of the image's own certificates.
_CA_FOLDER: Final = "/etc/tokentach-ca"


@dataclass
class Egress:
    """What the sidecar takes over from the application."""

    env: list[Object] = field(default_factory=list)
    mounts: list[Object] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def carry_egress(
    workload: Workload,
    containers: list[Object],
    assignments: list[Assignment],
    options: Options,
    changes: Changes,
) -> Egress:
    """Copies proxy and CA settings for the sidecar, and exempts loopback in the given containers."""
    egress = Egress()
    inherited = _inherited_settings(workload, containers, options)
    settings = [_proxy_settings(workload, container, options) for container in containers]
    for container, own in zip(containers, settings, strict=True):
        if own:
            if egress.env and _by_name(own) != _by_name(egress.env):
                raise UserError(
                    f"{workload}: container {container['name']} has other egress proxy settings than the "
                    "rest, and the sidecar can follow only one. Make them agree, or choose with --container."
                )
            egress.env = own
            _exempt_loopback(workload, container, changes)
        elif unseen := workload.unseen_sources(container, *_PLAIN_HTTP_PROXIES):
            egress.notes.append(
                f"{container['name']}: if {' or '.join(unseen)} sets HTTP_PROXY or ALL_PROXY, add "
                f"--egress-from {unseen[0]}, which keeps calls to the sidecar away from that proxy."
            )
    if egress.env:
        egress.notes.append("the sidecar uses the pod's egress proxy; loopback is exempt from it.")
        direct = [container for container, own in zip(containers, settings, strict=True) if not own]
        for each in assignments:
            if each.container in direct:
                _check_stays_direct(workload, each, egress)
    egress.env += inherited
    _carry_ca_bundle(workload, containers, egress)
    return egress


def _check_stays_direct(workload: Workload, assignment: Assignment, egress: Egress) -> None:
    """A container that had no proxy must not be sent through its neighbour's."""
    container, variable, destination = assignment.container, assignment.variable, assignment.destination
    environment = {entry["name"]: "proxy" for entry in egress.env if literal_value(entry) != ""}
    environment |= {"NO_PROXY": _by_name(egress.env)["NO_PROXY"]["value"], "no_proxy": ""}
    urls = LIST_SEPARATOR.split(destination)[::2]
    if destination.startswith("http") and not any(egress_proxy(URL(url), environment) for url in urls if url):
        return
    # One that only a flag reaches may call no model at all, and `envFrom` may hide a proxy.
    if not workload.variable(container, variable) or workload.unseen_sources(container):
        egress.notes.append(f"{container['name']}: calls to {variable} now pass the pod's egress proxy too.")
        return
    raise UserError(
        f"{workload}: container {container['name']} reaches {destination} directly, but the sidecar would "
        "use another container's egress proxy. Add the host to that container's NO_PROXY, or choose with "
        "--container."
    )


def _by_name(entries: list[Object]) -> dict[str, Object]:
    return {entry["name"]: entry for entry in entries}


def _proxy_settings(workload: Workload, container: Object, options: Options) -> list[Object]:
    """The sidecar's proxy variables, each after those that it refers to. Empty if there is no proxy."""
    found: dict[str, Object] = {}
    unseen = workload.unseen_sources(container)

    def add(name: str, referrers: tuple[str, ...] = ()) -> None:
        entry = workload.variable(container, name) or _from_flag(container, name, options)
        if entry is None and referrers and referrers[0] in _PROXIES and unseen:
            raise UserError(
                f"{workload}, container {container['name']}: {referrers[-1]} refers to $({name}), which the "
                f"sidecar needs too. Name its source: --egress-from {unseen[0]}."
            )
        if entry is not None and name not in found and name not in referrers:
            for other in REFERENCE.findall(entry.get("value") or ""):
                add(other, (*referrers, name))
            found[name] = dict(entry)

    for name in (*_PROXIES, *_EXEMPTIONS):
        add(name)
    if all(literal_value(found[name]) == "" for name in _PROXIES if name in found):
        return []

    # Both spellings become one list, with loopback, for a model server in the same pod.
    hosts: list[str] = []
    for name in _EXEMPTIONS:
        entry = found.pop(name, {})
        value = entry.get("value") or ""
        if f"$({name})" in value:  # it extends the list that `envFrom` gives
            entry = workload.inherited_variable(container, name) or _from_flag(container, name, options) or {}
        if entry.get("valueFrom"):
            found[f"ORIGINAL_{name}"] = entry | {"name": f"ORIGINAL_{name}"}
            value = (value or f"$({name})").replace(f"$({name})", f"$(ORIGINAL_{name})")
        hosts += filter(None, map(str.strip, value.split(",")))
    return [*found.values(), {"name": "NO_PROXY", "value": ",".join(dict.fromkeys([*hosts, *_LOOPBACK]))}]


def _inherited_settings(workload: Workload, containers: list[Object], options: Options) -> list[Object]:
    """Optional references to each proxy variable that an unseen source may hold, so that none is bypassed."""
    entries: list[Object] = []
    for name in (*_PROXIES, *_EXEMPTIONS):
        places = dict.fromkeys(
            place
            for container in containers
            for place in _unseen_places(workload, container, name)
            if place[:2] != options.egress_from
        )
        entries += (each.as_entry(f"{INHERITED}{number}_{name}") for number, each in enumerate(places, 1))
    return entries


def _unseen_places(workload: Workload, container: Object, name: str) -> Iterator[KeyReference]:
    entry = declared_variable(container, name)
    if entry and f"$({name})" not in (entry.get("value") or ""):
        return  # `env` beats `envFrom`, unless it extends that value
    for each in inherited_references(container, name):
        if each[:2] not in workload.sources:
            yield each
        elif each.key in workload.sources[each[:2]]:
            return  # it hides the weaker sources


def _from_flag(container: Object, name: str, options: Options) -> Object | None:
    keys = inherited_references(container, name)
    return next((each.as_entry(name) for each in keys if each[:2] == options.egress_from), None)


def _exempt_loopback(workload: Workload, container: Object, changes: Changes) -> None:
    """Extends the lists that exist. Programs differ in which spelling wins, so a new list gets both."""
    loopback = ",".join(_LOOPBACK)
    known = [name for name in _EXEMPTIONS if workload.variable(container, name)]
    if not known:
        # Kubernetes expands $(NAME) from `envFrom` too. If NAME is unset the text stays, and matches no host.
        hidden = "$(NO_PROXY),$(no_proxy)," if workload.unseen_sources(container) else ""
        for name in _EXEMPTIONS:
            changes.set_variable(container, name, hidden + loopback)
    for name in known:
        entry = declared_variable(container, name)
        if entry is None:
            changes.set_variable(container, name, f"$({name}),{loopback}")
        elif entry.get("valueFrom"):
            changes.copy_variable(container, entry, f"ORIGINAL_{name}")
            changes.set_variable(container, name, f"$(ORIGINAL_{name}),{loopback}")
        else:
            value = entry.get("value") or ""
            listed = {host.strip() for host in value.split(",")}
            if listed != {"*"} and (missing := [host for host in _LOOPBACK if host not in listed]):
                changes.set_variable(container, name, ",".join(filter(None, (value.rstrip(", "), *missing))))


def _carry_ca_bundle(workload: Workload, containers: list[Object], egress: Egress) -> None:
    for container in containers:
        for name in _CA_BUNDLES:
            if (entry := workload.variable(container, name)) is None:
                continue
            path = literal_value(entry) or ""
            if found := workload.mounted_file(container, path, _CA_FOLDER):
                egress.mounts.append(found[0])
                egress.env.append({"name": "SSL_CERT_FILE", "value": found[1]})
                egress.notes.append(f"the sidecar trusts the certificates in {path}.")
                return
            egress.notes.append(
                f"{container['name']}: the sidecar cannot reach the file that {name} names. If the provider "
                "needs it, put it in a --config-map and give the route a `ca_file` under /etc/tokentach."
            )
