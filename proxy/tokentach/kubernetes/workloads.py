"""Finds the pods in a manifest, and what their containers' variables are known to be."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct

from tokentach.errors import UserError

Object = dict[str, Any]

_TEMPLATE: Final = ("spec", "template")
_POD_PATHS: Final[dict[tuple[str, str], tuple[str, ...]]] = {
    ("", "Pod"): (),
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}
KINDS: Final = tuple(kind for _, kind in _POD_PATHS)


# The parts of a pod that are read here, checked once so that no other module meets a wrong type.
class _Named(Struct):
    name: str


class _Variable(_Named, rename="camel"):
    value: str | None = None
    value_from: Object | None = None


class _EnvSource(Struct, rename="camel"):
    prefix: str | None = None
    config_map_ref: _Named | None = None
    secret_ref: _Named | None = None


class _Mount(_Named, rename="camel"):
    mount_path: str


class _Container(_Named, rename="camel"):
    env: list[_Variable] | None = None
    env_from: list[_EnvSource] | None = None
    ports: list[Object] | None = None
    volume_mounts: list[_Mount] | None = None
    resources: dict[str, Object | list[Any] | None] | None = None


class _PodSpec(Struct, rename="camel"):
    containers: Annotated[list[_Container], Meta(min_length=1)]
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    security_context: Object | None = None
    node_selector: Object | None = None
    os: Object | None = None
    termination_grace_period_seconds: int | None = None


class _Metadata(Struct):
    labels: Object | None = None
    annotations: Object | None = None


class _Pod(Struct):
    spec: _PodSpec
    metadata: _Metadata | None = None


@dataclass(frozen=True)
class Workload:
    kind: str
    name: str
    pod: Object  # a Pod or a pod template: `metadata` and `spec`
    owner: str | None  # the controller that made it
    is_live: bool  # read from a cluster
    sources: dict[tuple[str, str], Object]  # the data of its namespace's ConfigMaps and Secrets in this input

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def spec(self) -> Object:
        spec: Object = self.pod["spec"]
        return spec

    @property
    def containers(self) -> list[Object]:
        return [*(self.spec.get("initContainers") or ()), *self.spec["containers"]]

    def variable(self, container: Object, name: str) -> Object | None:
        """The `env` entry that sets `name`, or one that says the same as the `envFrom` that is known to."""
        if entry := declared_variable(container, name):
            return entry
        for kind, source, prefix in reversed([*env_sources(container)]):
            key = name.removeprefix(prefix)
            if name.startswith(prefix) and key in self.sources.get((kind, source), ()):
                reference = {"name": source, "key": key, "optional": True}
                return {"name": name, "valueFrom": {f"{kind}KeyRef": reference}}
        return None

    def unseen_sources(self, container: Object) -> list[str]:
        """The container's `envFrom` sources that are not in this input, as kubectl names them."""
        return [
            f"{kind.lower()}/{name}"
            for kind, name, _ in env_sources(container)
            if (kind, name) not in self.sources
        ]


def declared_variable(container: Object, name: str) -> Object | None:
    return next((entry for entry in reversed(container.get("env") or []) if entry["name"] == name), None)


def literal_value(entry: Object | None) -> str | None:
    """The variable's value, if the entry itself spells all of it out."""
    if entry is None or entry.get("valueFrom"):
        return None
    value: str = entry.get("value") or ""
    return None if "$(" in value else value


def env_sources(container: Object) -> Iterator[tuple[str, str, str]]:
    """(`configMap` or `secret`, its name, the prefix of its variables) for each `envFrom` entry."""
    for source in container.get("envFrom") or ():
        for kind in ("configMap", "secret"):
            if reference := source.get(f"{kind}Ref"):
                yield kind, reference["name"], source.get("prefix") or ""


def find_workloads(documents: list[Any]) -> tuple[list[Any], list[Workload]]:
    """A copy of the documents to make changes in, and the workloads in that copy."""
    copies: list[Any] = []
    objects: list[tuple[str, str, Object]] = []
    for document in documents:
        copies.append(_collect(document, objects))
    sources: list[tuple[str, tuple[str, str], Object]] = []
    nearby: dict[str, dict[tuple[str, str], Object]] = {}
    workloads = []
    for group, kind, item in objects:
        metadata = _mapping(item.get("metadata"))
        name = str(metadata.get("name") or metadata.get("generateName") or "(unnamed)")
        namespace = str(metadata.get("namespace") or "")
        if (group, kind) in _POD_PATHS:
            pod = _pod_of(item, _POD_PATHS[group, kind], f"{kind}/{name}")
            found = nearby.setdefault(namespace, {})
            workloads.append(Workload(kind, name, pod, _controller(metadata), "uid" in metadata, found))
        elif not group and kind in ("ConfigMap", "Secret"):
            data = _mapping(item.get("data")) | _mapping(item.get("stringData"))
            sources.append((namespace, ("secret" if kind == "Secret" else "configMap", name), data))
    for namespace, found in nearby.items():
        # An object that names no namespace lands in the one that kubectl is given, which may be any.
        for where, key, data in sources:
            if not (where and namespace):
                found[key] = found.get(key, {}) | data
        found |= {key: data for where, key, data in sources if where == namespace}
    return copies, workloads


def _collect(item: Any, objects: list[tuple[str, str, Object]], group: str = "", kind: str = "") -> Any:
    """Copies what may change. The items of a typed list, such as a PodList, leave out their own kind."""
    if not isinstance(item, dict):
        return item
    kind = str(item.get("kind", kind))
    if "apiVersion" in item:
        group = str(item["apiVersion"]).rpartition("/")[0]
    if kind.endswith("List") and isinstance(item.get("items"), list):
        items = [_collect(each, objects, group, kind.removesuffix("List")) for each in item["items"]]
        return item | {"items": items}
    if (group, kind) in _POD_PATHS:
        item = _unshared(item)
    objects.append((group, kind, item))
    return item


def _unshared(value: Any) -> Any:
    """Unlike `deepcopy`, this gives each YAML alias a copy of its own."""
    if isinstance(value, dict):
        return {key: _unshared(each) for key, each in value.items()}
    return [*map(_unshared, value)] if isinstance(value, list) else value


def _mapping(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def _controller(metadata: Object) -> str | None:
    references = metadata.get("ownerReferences")
    for owner in map(_mapping, references if isinstance(references, list) else ()):
        if owner.get("controller"):
            return f"{owner.get('kind')}/{owner.get('name')}"
    return None


def _pod_of(item: Object, path: tuple[str, ...], label: str) -> Object:
    for depth, key in enumerate(path, 1):
        if not isinstance(item.get(key), dict):
            raise UserError(f"{label} has no `{'.'.join(path[:depth])}` mapping. Check its indentation.")
        item = item[key]
    try:
        msgspec.convert(item, _Pod)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        where = ".".join(filter(None, (*path, place.rstrip("`"))))
        advice = " Put the value in quotes." if where.endswith(".value") else ""
        raise UserError(f"{label}{', at ' + where if where else ''}: {problem}.{advice}") from None
    return item
