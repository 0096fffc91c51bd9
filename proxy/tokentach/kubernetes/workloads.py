"""A workload's pod, and what its containers' variables are known to be."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Final, NamedTuple

Object = dict[str, Any]

REFERENCE: Final = re.compile(r"\$\(([^)]+)\)")  # to another variable, which the kubelet expands
_KUSTOMIZE_HASH: Final = re.compile(r"-[2456789bcdfghkmt]{10}$")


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
        return as_mapping(as_mapping(self.pod.get("metadata")).get("labels"))

    @property
    def annotations(self) -> Object:
        return as_mapping(as_mapping(self.pod.get("metadata")).get("annotations"))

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
        reference = as_mapping((entry.get("valueFrom") or {}).get(f"{kind}KeyRef"))
        if reference.get("name") and reference.get("key"):
            # The kubelet skips an optional entry whose key is missing, which leaves what `envFrom` gave.
            own = KeyReference(kind, str(reference["name"]), str(reference["key"]))
            return [own, *inherited] if is_optional_reference(entry) else [own]
    return []


def is_optional_reference(entry: Object | None) -> bool:
    return any(
        as_mapping(each).get("optional") for each in as_mapping((entry or {}).get("valueFrom")).values()
    )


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


def as_mapping(value: Any) -> Object:
    return value if isinstance(value, dict) else {}
