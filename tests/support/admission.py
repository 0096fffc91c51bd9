"""Reads rendered manifests, and submits them to a real API server."""

import json

import yaml

from tests.support.pods import pod_of
from tokentach.kubernetes.discovery import KINDS


def objects_in(text):
    return [item for each in yaml.safe_load_all(text) if each for item in each.get("items", [each])]


def as_pod(workload, name="probe"):
    template = pod_of(workload)
    metadata = template.get("metadata", {}) | {"name": name}
    spec = template["spec"] | {"serviceAccountName": "default"}  # its own may exist only in a dry run
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def admit(cluster, text):
    """The standard is enforced on Pods alone, so each template is also submitted as one."""
    workloads = [each for each in objects_in(text) if each["kind"] in KINDS]
    pods = "\n---\n".join(
        json.dumps(as_pod(each, f"probe-{n}"), ensure_ascii=False) for n, each in enumerate(workloads)
    )
    accepted = cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=f"{text}\n---\n{pods}")
    assert len(accepted.splitlines()) == len(objects_in(text)) + len(workloads)


def by_kind(text):
    return {each["kind"]: each for each in objects_in(text)}
