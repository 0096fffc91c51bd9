"""Finds the pods in a manifest, and what their containers' variables are known to be."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Annotated, Any, Final, NamedTuple

import msgspec
from msgspec import Meta, Struct

from tokentach.errors import UserError

Object = dict[str, Any]

_TEMPLATE: Final = ("spec", "template")
_OWN_POD_PATHS: Final[dict[tuple[str, str], tuple[str, ...]]] = {
    ("", "Pod"): (),
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}
_CUSTOM_POD_PATHS: Final[dict[tuple[str, str], tuple[str, ...]]] = {
    ("argoproj.io", "Rollout"): _TEMPLATE,
    ("apps.kruise.io", "CloneSet"): _TEMPLATE,
    ("apps.openshift.io", "DeploymentConfig"): _TEMPLATE,
    ("keda.sh", "ScaledJob"): ("spec", "jobTargetRef", "template"),
}
_POD_PATHS: Final = _OWN_POD_PATHS | _CUSTOM_POD_PATHS
KINDS: Final = tuple(kind for _, kind in _OWN_POD_PATHS)
CUSTOM_KINDS: Final = tuple(kind for _, kind in _CUSTOM_POD_PATHS)

REFERENCE: Final = re.compile(r"\$\(([^)]+)\)")  # to another variable, which the kubelet expands
_KUSTOMIZE_HASH: Final = re.compile(r"-[2456789bcdfghkmt]{10}$")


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


class _Probe(Struct, rename="camel"):
    http_get: Object | None = None


class _Container(_Named, rename="camel"):
    env: list[_Variable] | None = None
    env_from: list[_EnvSource] | None = None
    ports: list[Object] | None = None
    volume_mounts: list[_Mount] | None = None
    resources: dict[str, Object | list[Any] | None] | None = None
    security_context: Object | None = None
    startup_probe: _Probe | None = None
    liveness_probe: _Probe | None = None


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


class KeyReference(NamedTuple):
    kind: str  # `configMap` or `secret`
    source: str
    key: str

    def as_entry(self, name: str) -> Object:
        """Optional, so that a missing value fails at most one route, and not the whole pod."""
        reference = {"name": self.source, "key": self.key, "optional": True}
        return {"name": name, "valueFrom": {f"{self.kind}KeyRef": reference}}


@dataclass(frozen=True)
class Workload:
    kind: str
    name: str
    pod: Object  # a Pod or a pod template: `metadata` and `spec`
    owner: str | None  # the controller that made it
    is_live: bool  # read from a cluster
    sources: dict[tuple[str, str], Object]  # the data of its namespace's ConfigMaps and Secrets in this input
    outer_annotations: Object = field(default_factory=dict)  # those of the object around the pod template

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def spec(self) -> Object:
        spec: Object = self.pod["spec"]
        return spec

    @property
    def labels(self) -> Object:
        return _mapping(_mapping(self.pod.get("metadata")).get("labels"))

    @property
    def annotations(self) -> Object:
        return _mapping(_mapping(self.pod.get("metadata")).get("annotations"))

    @property
    def containers(self) -> list[Object]:
        return [*(self.spec.get("initContainers") or ()), *self.spec["containers"]]

    def variable(self, container: Object, name: str) -> Object | None:
        """The `env` entry that sets `name`, or one that says the same as the `envFrom` that is known to."""
        return declared_variable(container, name) or self.inherited_variable(container, name)

    def inherited_variable(self, container: Object, name: str) -> Object | None:
        keys = inherited_references(container, name)
        return next(
            (each.as_entry(name) for each in keys if each.key in self.sources.get(each[:2], ())), None
        )

    def unseen_sources(self, container: Object, *variables: str) -> list[str]:
        """The container's `envFrom` sources that are not in this input, as kubectl names them.

        Given variables, only those sources that could set one of them.
        """
        places: list[tuple[str, str, str]]
        if variables:
            places = [each for name in variables for each in reversed(key_references(container, name))]
        else:
            places = [*env_sources(container)]
        unseen = (f"{kind.lower()}/{name}" for kind, name, _ in places if (kind, name) not in self.sources)
        return list(dict.fromkeys(unseen))

    def mounted_file(self, container: Object, file: str, place: str) -> tuple[Object, str] | None:
        """The mount at `place` that gives this file to a container which starts first, and its path there."""
        path = PurePosixPath(file)
        mounts = [
            each for each in container.get("volumeMounts") or () if path.is_relative_to(each["mountPath"])
        ]
        mount = max(mounts, key=lambda each: len(each["mountPath"]), default=None)
        volume = named(self.spec.get("volumes"), mount["name"]) if mount else None
        # An emptyDir is not filled yet, and a subPathExpr needs this container's variables.
        if not mount or not volume or "emptyDir" in volume or mount.get("subPathExpr"):
            return None
        kept = {key: mount[key] for key in ("name", "subPath") if key in mount}
        inside = path.relative_to(mount["mountPath"])
        return kept | {"mountPath": place, "readOnly": True}, str(place / inside)


@dataclass(frozen=True)
class Contents:
    documents: list[Any]  # a copy to make changes in
    workloads: list[Workload]  # in that copy
    unsupported: list[str]  # objects of other kinds that describe containers


def named(items: list[Object] | None, name: str) -> Object | None:
    return next((item for item in items or () if item["name"] == name), None)


def without_kustomize_hash(name: str) -> str:
    return _KUSTOMIZE_HASH.sub("", name)


def inherited_references(container: Object, name: str) -> list[KeyReference]:
    """The keys through which `envFrom` may set the variable, strongest first."""
    return [
        KeyReference(kind, source, name.removeprefix(prefix))
        for kind, source, prefix in reversed([*env_sources(container)])
        if name.startswith(prefix) and name != prefix
    ]


def key_references(container: Object, name: str) -> list[KeyReference]:
    """The same for `env` and `envFrom` together."""
    inherited = inherited_references(container, name)
    if (entry := declared_variable(container, name)) is None:
        return inherited
    for kind in ("configMap", "secret"):
        reference = _mapping((entry.get("valueFrom") or {}).get(f"{kind}KeyRef"))
        if reference.get("name") and reference.get("key"):
            # The kubelet skips an optional entry whose key is missing, which leaves what `envFrom` gave.
            own = KeyReference(kind, str(reference["name"]), str(reference["key"]))
            return [own, *inherited] if is_optional_reference(entry) else [own]
    return []


def is_optional_reference(entry: Object | None) -> bool:
    return any(_mapping(each).get("optional") for each in _mapping((entry or {}).get("valueFrom")).values())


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


def find_workloads(documents: list[Any]) -> Contents:
    objects: list[tuple[str, str, Object]] = []
    copies = [_collect(document, objects) for document in documents]
    sources: list[tuple[str, tuple[str, str], Object]] = []
    nearby: dict[str, dict[tuple[str, str], Object]] = {}
    workloads, unsupported = [], []
    for group, kind, item in objects:
        metadata = _mapping(item.get("metadata"))
        name = str(metadata.get("name") or metadata.get("generateName") or "(unnamed)")
        namespace = str(metadata.get("namespace") or "")
        spec = _mapping(item.get("spec"))
        if kind == "Rollout" and "workloadRef" in spec and not _describes_containers(spec):
            unsupported.append(f"{kind}/{name}")  # it borrows the pod template of a Deployment
        elif (group, kind) in _POD_PATHS:
            pod = _pod_of(item, _POD_PATHS[group, kind], f"{kind}/{name}")
            annotations = _mapping(metadata.get("annotations"))
            found = nearby.setdefault(namespace, {})
            workloads.append(
                Workload(kind, name, pod, _controller(metadata), "uid" in metadata, found, annotations)
            )
        elif not group and kind in ("ConfigMap", "Secret"):
            data = _mapping(item.get("data")) | _mapping(item.get("stringData"))
            # A Secret with no keys is a placeholder that something else fills, so it counts as unseen.
            if data or kind == "ConfigMap":
                sources.append((namespace, ("secret" if kind == "Secret" else "configMap", name), data))
        elif _describes_containers(spec) or _describes_containers(item.get("template")):
            unsupported.append(f"{kind}/{name}")
    for namespace, found in nearby.items():
        # An object that names no namespace lands in the one that kubectl is given, which may be any.
        for where, key, data in sources:
            if not (where and namespace):
                found[key] = found.get(key, {}) | data
        found |= {key: data for where, key, data in sources if where == namespace}
    return Contents(copies, workloads, unsupported)


def _describes_containers(value: Any) -> bool:
    if isinstance(value, dict):
        has_image = isinstance(value.get("image"), str) and ("name" in value or "env" in value)
        return has_image or any(map(_describes_containers, value.values()))
    return isinstance(value, list) and any(map(_describes_containers, value))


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
