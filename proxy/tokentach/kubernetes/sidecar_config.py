"""Checks the sidecar's configuration ahead of time. A sidecar that refuses it keeps its pod from starting."""

from dataclasses import replace
from functools import lru_cache

from tokentach.config.load import Config, preview_config
from tokentach.errors import UserError
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.routing import Routing
from tokentach.kubernetes.sidecar import CONFIG_KEY
from tokentach.kubernetes.workloads import REFERENCE, Object, Workload, without_kustomize_hash


def check_sidecar_config(workload: Workload, options: Options, container: Object, routing: Routing) -> None:
    """Does what `tokentach check` would do in the sidecar, as far as the input shows its settings."""
    source = f"ConfigMap {options.config_map}"
    data = workload.sources.get(("configMap", options.config_map or ""))
    if data is not None and not isinstance(data.get(CONFIG_KEY), str):
        keys = ", ".join(map(str, data)) or "none"
        raise UserError(f"{workload}: {source} has no text under the key {CONFIG_KEY}. Its keys: {keys}.")
    is_unseen = bool(options.config_map) and data is None
    file = (f"{source}, {CONFIG_KEY}", data[CONFIG_KEY]) if data else None
    try:
        config = _preview(file, tuple(_environment(container).items()))
    except UserError as error:
        raise UserError(f"{workload}: the sidecar would not start. {error}") from None
    if is_unseen or options.sidecar_secret:
        return  # either may define further routes
    for each in routing.assignments:
        for route in set(each.routes) - config.routes.keys():
            raise UserError(
                f"{workload}: {each.variable} would lead to the route {route}, which is not defined."
            )
    if config.settings.tls.cert_file and not options.tls_secret and routing.assignments:
        raise UserError(f"{workload}: the configuration sets `tls`, so the application needs --tls-secret.")


def with_generated_names(workload: Workload, options: Options) -> tuple[Options, list[str]]:
    """Kustomize appends a hash to the name of each object that it generates. Flags may leave the hash out."""
    notes: list[str] = []

    def actual(kind: str, name: str | None) -> str | None:
        if name is None or (kind, name) in workload.sources:
            return name
        found = [each for of, each in workload.sources if (of, without_kustomize_hash(each)) == (kind, name)]
        if len(found) > 1:
            raise UserError(f"{workload}: {name} could be {' or '.join(found)}. Give the whole name.")
        notes.extend(f"{name} is taken to be {each}, as Kustomize named it." for each in found)
        return found[0] if found else name

    options = replace(
        options,
        config_map=actual("configMap", options.config_map),
        sidecar_secret=actual("secret", options.sidecar_secret),
        tls_secret=actual("secret", options.tls_secret),
    )
    return options, notes


@lru_cache(maxsize=64)
def _preview(file: tuple[str, str] | None, environment: tuple[tuple[str, str], ...]) -> Config:
    """Cached because this is half of the webhook's work, and a workload's pods all have the same settings."""
    return preview_config(file, dict(environment))


def _environment(container: Object) -> dict[str, str]:
    """The variables that the manifest spells out, with stand-ins for the pod's own fields."""
    values: dict[str, str] = {}
    for entry in container["env"]:
        if "fieldRef" in (entry.get("valueFrom") or {}):
            values[entry["name"]] = "127.0.0.1"
        elif (text := entry.get("value")) and set(REFERENCE.findall(text)) <= values.keys():
            values[entry["name"]] = REFERENCE.sub(lambda match: values[match[1]], text)
    return values
