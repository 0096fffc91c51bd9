"""Finds the workloads among a manifest's objects, with the ConfigMaps and Secrets that they can see."""

from dataclasses import dataclass
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct

from tokentach.errors import UserError
from tokentach.kubernetes.workloads import Object, Workload, as_mapping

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


@dataclass(frozen=True)
class Contents:
    documents: list[Any]  # a copy to make changes in
    workloads: list[Workload]  # in that copy
    unsupported: list[str]  # objects of other kinds that describe containers


def find_workloads(documents: list[Any]) -> Contents:
    objects: list[tuple[str, str, Object]] = []
    copies = [_collect(document, objects) for document in documents]
    sources: list[tuple[str, tuple[str, str], Object]] = []
    nearby: dict[str, dict[tuple[str, str], Object]] = {}
    workloads, unsupported = [], []
    for group, kind, item in objects:
        metadata = as_mapping(item.get("metadata"))
        name = str(metadata.get("name") or metadata.get("generateName") or "(unnamed)")
        namespace = str(metadata.get("namespace") or "")
        spec = as_mapping(item.get("spec"))
        if kind == "Rollout" and "workloadRef" in spec and not _describes_containers(spec):
            unsupported.append(f"{kind}/{name}")  # it borrows the pod template of a Deployment
        elif (group, kind) in _POD_PATHS:
            pod = _pod_of(item, _POD_PATHS[group, kind], f"{kind}/{name}")
            annotations = as_mapping(metadata.get("annotations"))
            found = nearby.setdefault(namespace, {})
            workloads.append(
                Workload(kind, name, pod, _controller(metadata), "uid" in metadata, found, annotations)
            )
        elif not group and kind in ("ConfigMap", "Secret"):
            data = as_mapping(item.get("data")) | as_mapping(item.get("stringData"))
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


def _controller(metadata: Object) -> str | None:
    references = metadata.get("ownerReferences")
    for owner in map(as_mapping, references if isinstance(references, list) else ()):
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
