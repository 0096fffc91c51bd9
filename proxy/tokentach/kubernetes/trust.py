"""Serves https on loopback, and makes the application trust it as well as all that it trusted before.

Most programs read one file of authorities, which a variable replaces. So an init container writes files that
hold the old authorities and the sidecar's, into a volume that the application mounts.
"""

from typing import Final

from tokentach.errors import UserError
from tokentach.kubernetes import sidecar
from tokentach.kubernetes.changes import Changes
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.workloads import Object, Workload, literal_value

_BUNDLES: Final = "/etc/tokentach-trust"
_ORIGINALS: Final = "/etc/tokentach-originals"
# Each variable that is always set, and those whose file a program reads when that one is unset.
_ALWAYS_SET: Final = {
    "SSL_CERT_FILE": (),
    "REQUESTS_CA_BUNDLE": ("CURL_CA_BUNDLE",),
    "NODE_EXTRA_CA_CERTS": (),
}
_SET_IF_PRESENT: Final = ("AWS_CA_BUNDLE", "CURL_CA_BUNDLE")
_RESOURCES: Final = {"cpu": "250m", "memory": "64Mi"}


def add_trust(workload: Workload, containers: list[Object], options: Options, changes: Changes) -> Object:
    """Changes the containers and adds the volumes. Returns the init container that writes the files."""
    mounts: list[Object] = []
    bundles: dict[str, str] = {}  # each file to write, and the file that it extends
    for container in containers:
        present = [name for name in _SET_IF_PRESENT if workload.variable(container, name)]
        originals = {name: _original(workload, container, name, mounts) for name in (*_ALWAYS_SET, *present)}
        for name, original in originals.items():
            fallbacks = (originals.get(other) for other in _ALWAYS_SET.get(name, ()))
            original = original or next(filter(None, fallbacks), "")
            if original:
                file = f"{container['name']}-{name}.pem"
            elif name == "NODE_EXTRA_CA_CERTS":  # Node adds this file to its own authorities
                file, original = "sidecar.pem", "none"
            else:
                file, original = "public.pem", "public"
            bundles[f"{_BUNDLES}/{file}"] = original
            changes.set_variable(container, name, f"{_BUNDLES}/{file}")
        changes.add_mount(container, {"name": sidecar.TRUST, "mountPath": _BUNDLES, "readOnly": True})
    changes.add_item("volumes", {"name": sidecar.TLS_VOLUME, "secret": {"secretName": options.tls_secret}})
    changes.add_item("volumes", {"name": sidecar.TRUST, "emptyDir": {}})
    return {
        "name": sidecar.TRUST,
        "image": options.image,
        "args": ["trust", sidecar.TLS_FOLDER, *(f"{file}={original}" for file, original in bundles.items())],
        # Equal, so that a Guaranteed pod stays one.
        "resources": {"requests": dict(_RESOURCES), "limits": dict(_RESOURCES)},
        "securityContext": sidecar.security_context(workload),
        "volumeMounts": [sidecar.tls_mount(), {"name": sidecar.TRUST, "mountPath": _BUNDLES}, *mounts],
    }


def _original(workload: Workload, container: Object, name: str, mounts: list[Object]) -> str:
    """Where the init container finds the file that the variable names today. Adds the mount for it."""
    entry = workload.variable(container, name)
    if entry is None or literal_value(entry) == "":
        return ""
    found = workload.mounted_file(container, literal_value(entry) or "", f"{_ORIGINALS}/{len(mounts)}")
    if found is None:
        raise UserError(
            f"{workload}, container {container['name']}: --tls-secret must add to the authorities in {name}, "
            "but can read that file only from a volume other than an emptyDir. Mount it from a ConfigMap, "
            "and spell out its path."
        )
    mount, path = found
    mounts.append(mount)
    return path
